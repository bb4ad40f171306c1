"""The functions that workflow code and actions call."""

import logging
import sys
import uuid
from collections.abc import Callable, MutableMapping
from dataclasses import replace
from datetime import datetime
from typing import Any, NoReturn, TypeVar, cast, overload
from zoneinfo import ZoneInfo

from skipper_engine import context
from skipper_engine.client.history_entries import HistoryEntry, signal_entry
from skipper_engine.clock import Duration, after, instant, nanos, to_datetime
from skipper_engine.definitions.members import VersionGate
from skipper_engine.errors import DefinitionError
from skipper_engine.execution.execution import Execution, execution_for
from skipper_engine.history.records import FINISHED
from skipper_engine.host.action_context import InAction, Reporter
from skipper_engine.limits import checked_name
from skipper_engine.steps import marks
from skipper_engine.steps.calls import CallCheckpoint, CallEngine
from skipper_engine.steps.commands import Internal
from skipper_engine.steps.waits import WaitUntil

T = TypeVar("T")


def wait_until(
    condition: Callable[[], object], timeout: Duration | None = None, name: str | None = None
) -> bool:
    """Wait in workflow code until a condition holds. The run holds no worker meanwhile.

    Signals are applied one at a time, and the condition is checked after each.

    Args:
        condition: A function that only reads state, such as `lambda: self.paid`.
        timeout: The longest wait, in seconds or as a `timedelta`. By default there is none.
        name: Identifies the wait in the run's history, so that later code may move or remove it.

    Returns:
        True if the condition holds, and False if the timeout came first.
    """
    here = execution_for("wait_until")
    if not callable(condition):
        here.refuse(f"wait_until takes a function, such as lambda: self.done, not {condition!r}.")
    length = None if timeout is None else _checked(here, nanos, "timeout", timeout)
    deadline = lambda began: None if length is None else after(began, length)  # noqa: E731
    return bool(here.ask(WaitUntil(condition, deadline, _name(here, name))))


def sleep(duration: Duration, name: str | None = None) -> None:
    """Pause workflow code for a time. The run holds no worker, and signals are applied meanwhile.

    Args:
        duration: Seconds, or a `timedelta`. `sleep(0)` applies all the signals that have arrived.
        name: Identifies the sleep in the run's history, so that later code may move or remove it.
    """
    here = execution_for("sleep")
    length = _checked(here, nanos, "The length of a sleep", duration)
    here.ask(WaitUntil(None, lambda began: after(began, length), _name(here, name)))


def sleep_until(moment: datetime, name: str | None = None) -> None:
    """Pause workflow code until a given time, as `sleep` does for a duration.

    Args:
        moment: A `datetime` with a time zone. A naive one blocks the run.
        name: Identifies the sleep in the run's history, so that later code may move or remove it.
    """
    here = execution_for("sleep_until")
    until = _checked(here, instant, "The end of a sleep", moment)
    here.ask(WaitUntil(None, lambda began: until, _name(here, name)))


def checkpoint(name: str, fn: Callable[[], T]) -> T:
    """Call a function from workflow code and save its result, so that replay doesn't call it again.

    Its changes to state fields are saved too. Unlike an action, it has no retries and no undo.

    Args:
        name: Identifies the call in the run's history. Give each call a name of its own.
        fn: A function with no arguments. It may do I/O, but may not call actions, or change
            attributes of `self` that aren't state fields.
    """
    here = execution_for("checkpoint")
    name = _checked(here, checked_name, "A checkpoint's name", name)
    if not callable(fn):
        here.refuse(f"checkpoint takes a function, such as lambda: ..., not {fn!r}.")
    return cast(T, here.ask(CallCheckpoint(name, fn)))


def version(change_id: str, min_version: int, max_version: int) -> int:
    """Return which version of a code change this run follows, so that old runs keep the old path.

    The answer is fixed once for each run. In workflow code it is `max_version`, or 1 if the run had
    passed this point before the call was added. In a workflow's class body it is the `max_version`
    of the code that created the run, or 1 if that code had no such line.

    Args:
        change_id: A name for the change, such as `"verify-first"`.
        min_version: The oldest version that the code still supports. A run with an older one
            blocks.
        max_version: The newest version, which new runs get.
    """
    checked_name("A change's id", change_id)
    if "__qualname__" in sys._getframe(1).f_locals:
        return cast(int, VersionGate(change_id, min_version, max_version))
    here = execution_for("version")
    return cast(int, here.ask(marks.ChooseVersion(change_id, min_version, max_version)))


def clear_compensations() -> None:
    """Mark the point of no return in workflow code: no earlier action is undone after this.

    Call it right after the action that can't be taken back. No cancel can come between the two.
    """
    execution_for("clear_compensations").ask(marks.ClearCompensations())


def continue_as_new(*args: Any, **kwargs: Any) -> NoReturn:
    """Restart the run under the same id with these arguments, which keeps an endless run small.

    The state fields go back to their defaults, the history is emptied, and earlier actions can no
    longer be undone. Unapplied signals and the run's timeout carry over. Call it from workflow
    code, but not from a branch or `on_finished`. It never returns.
    """
    execution_for("continue_as_new").ask(marks.StartOver(args, kwargs))
    raise AssertionError("unreachable")


def unused_signals() -> list[HistoryEntry]:
    """Return the signals and events that the run has not applied, oldest first.

    Call it only in a workflow's `on_finished`, for example to answer those who came too late. A
    signal that arrives after this call is not in the list. Where none may be missed, have the
    sender wait for its receipt.
    """
    here = execution_for("unused_signals")
    if here.branch.scope != FINISHED:
        here.refuse("unused_signals() is only for on_finished. Until then, a wait applies them.")
    # The numbers are recorded, so that a signal that comes later doesn't change a replay.
    numbers = here.ask(CallEngine("#unused", None, lambda t: [m.seq for m in t.inbox.unused()]))
    found = here.ask(
        Internal(lambda t: [signal_entry(m, t.run) for m in t.inbox.numbered(numbers)])
    )
    return [replace(entry, outcome="unused", result=None) for entry in found]


def now() -> datetime:
    """Return the time in UTC. Use it in workflow code in place of `datetime.now()`.

    There it is the time at which the latest action or wait ended, so every replay gets the same
    answer. In an action, a signal handler or a wait's condition, and outside a run, it is the
    present time.
    """
    return to_datetime(context.current().now())


def scheduled_at() -> datetime:
    """Return the time that this run was scheduled for, even if it began late.

    Call it from workflow code. For a run that a schedule started, it is the time of the tick, in
    the schedule's zone. For any other, it is when the run was due to begin, in UTC.
    """
    start = execution_for("scheduled_at").ask(Internal(lambda turn: turn.start))
    return to_datetime(start.tick or start.at).astimezone(ZoneInfo(start.zone or "UTC"))


def uuid4() -> uuid.UUID:
    """Return a random UUID. Use it in workflow code, where every replay gets the same one again.

    In an action, a signal handler or a wait's condition, and outside a run, each call gives a new
    one.
    """
    return context.current().uuid4()


def random() -> float:
    """Return a random float from 0 up to 1. In workflow code, every replay gets the same one again.

    In an action, a signal handler or a wait's condition, and outside a run, each call gives a new
    one.
    """
    return context.current().random()


def run_id() -> str:
    """Return the id of the current run, in workflow code or in an action.

    In a rerun it is the id of the original run, which your app and your providers know.

    Raises:
        DefinitionError: It was called outside any run.
    """
    found = context.current().run_id
    if found is None:
        raise DefinitionError("run_id() was called outside any run.")
    return found


def idempotency_key() -> str:
    """Return a UUID string that is the same for every attempt of this call, and for nothing else.

    Call it in an action or an undo, and pass it to the service that you call. That service can then
    recognise a request that is repeated after an error or a crash.

    Raises:
        DefinitionError: The caller is not an action that a workflow has called.
    """
    return _action("idempotency_key").key()


def original_key() -> str:
    """Return, in an undo, the idempotency key of the call that it undoes.

    Raises:
        DefinitionError: The caller is not an undo that the engine is running.
    """
    key = _action("original_key").original_key
    if key is None:
        raise DefinitionError("original_key() is for undos. Use idempotency_key() in an action.")
    return key()


def attempt() -> int:
    """Return the number of the current attempt of an action or an undo, counting from 1.

    An attempt that a crash cut short is repeated under the same number.

    Raises:
        DefinitionError: The caller is not an action that a workflow has called.
    """
    return _action("attempt").attempt


def progress(value: Any) -> None:
    """Report from an action how far it has got, and let a cancel stop it at this point.

    The value shows in `RunInfo.progress`, and a later attempt can read it with `last_progress`. The
    call doesn't wait for the database, so it suits any loop. Don't make it after an effect that
    can't be taken back. In an action that was called outside any run, it does nothing.

    Args:
        value: Any value that can be stored, of up to 64 KiB.

    Raises:
        Cancelled: The attempt is to stop, as after a cancel or a timeout. Let it through.
        CodecError: The value can't be stored, or is too large.
    """
    if output := _output("progress"):
        output.progress(value)


@overload
def last_progress(default: None = None) -> Any: ...


@overload
def last_progress(default: T) -> T: ...


def last_progress(default: Any = None) -> Any:
    """Return, in an action, the value that this call last gave to `progress`, or else `default`.

    It may come from an earlier attempt, so that a retry can go on from there. After a crash it may
    be a second or so behind. A transactional action never gets an earlier attempt's value.
    """
    output = _output("last_progress")
    return output.last_progress(default) if output else default


def emit(value: Any) -> None:
    """Append a value to the run's stream, which callers read with `handle.stream()`.

    Call it from workflow code or from an action. An item from workflow code is stored once, however
    often the code is replayed. In an action that was called outside any run, it does nothing.
    """
    if context.current().is_workflow_code:
        execution_for("emit").ask(marks.Emit(value))
    elif output := _output("emit"):
        output.emit(value)


def connection() -> Any:
    """Return, in a transactional action, the connection whose writes commit with its checkpoint.

    It is Django's own connection under Django, and otherwise a SQLAlchemy `Connection`. Don't
    commit or roll back on it: return to commit, and raise to roll back.

    Raises:
        DefinitionError: The caller is not an action with `transactional=True` that a workflow has
            called.
    """
    transaction = _action("connection").transaction
    if transaction is None:
        raise DefinitionError("connection() is only for an @sk.action(transactional=True).")
    return transaction.connection


class _Logger(logging.LoggerAdapter[logging.Logger]):
    """A logger for workflow code that is silent during replay, so that lines aren't repeated.

    It writes to the logger `skipper.workflow`, and gives each record a `run_id` attribute.
    """

    def isEnabledFor(self, level: int) -> bool:
        return not context.current().replaying and super().isEnabledFor(level)

    def process(
        self, msg: Any, kwargs: MutableMapping[str, Any]
    ) -> tuple[Any, MutableMapping[str, Any]]:
        extra = {"run_id": context.current().run_id, **(kwargs.get("extra") or {})}
        return msg, {**kwargs, "extra": extra}


logger: logging.LoggerAdapter[logging.Logger] = _Logger(logging.getLogger("skipper.workflow"))


def _action(call: str) -> InAction:
    current = context.current()
    if not isinstance(current, InAction):
        raise DefinitionError(f"{call}() is only for an action that a workflow has called.")
    return current


def _output(call: str) -> Reporter | None:
    here = context.current()
    if isinstance(here, InAction):
        return here.output
    if isinstance(here, context.PlainCall):
        return None
    hint = " In an action's own thread, run the code with contextvars.copy_context().run."
    raise DefinitionError(f"{call}() is only for an action here.{hint * (here.run_id is None)}")


def _name(here: Execution, name: str | None) -> str | None:
    return None if name is None else _checked(here, checked_name, "A wait's name", name)


def _checked(here: Execution, check: Callable[[str, Any], T], what: str, value: Any) -> T:
    try:
        return check(what, value)
    except (TypeError, ValueError) as error:
        here.refuse(str(error))
