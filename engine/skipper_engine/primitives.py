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
    """Apply signals one by one until `condition` holds. False if the timeout came first."""
    here = execution_for("wait_until")
    if not callable(condition):
        here.refuse(f"wait_until takes a function, such as lambda: self.done, not {condition!r}.")
    length = None if timeout is None else _checked(here, nanos, "timeout", timeout)
    deadline = lambda began: None if length is None else after(began, length)  # noqa: E731
    return bool(here.ask(WaitUntil(condition, deadline, _name(here, name))))


def sleep(duration: Duration, name: str | None = None) -> None:
    """Park for that long, applying signals meanwhile. `sleep(0)` applies all that have arrived."""
    here = execution_for("sleep")
    length = _checked(here, nanos, "The length of a sleep", duration)
    here.ask(WaitUntil(None, lambda began: after(began, length), _name(here, name)))


def sleep_until(moment: datetime, name: str | None = None) -> None:
    here = execution_for("sleep_until")
    until = _checked(here, instant, "The end of a sleep", moment)
    here.ask(WaitUntil(None, lambda began: until, _name(here, name)))


def checkpoint(name: str, fn: Callable[[], T]) -> T:
    """Run `fn` once. Its result, and what it changed in state fields, are kept for replay."""
    here = execution_for("checkpoint")
    name = _checked(here, checked_name, "A checkpoint's name", name)
    if not callable(fn):
        here.refuse(f"checkpoint takes a function, such as lambda: ..., not {fn!r}.")
    return cast(T, here.ask(CallCheckpoint(name, fn)))


def version(change_id: str, min_version: int, max_version: int) -> int:
    """Which side of a code change this run is on. Runs from before the gate get 1.

    In a class body it is fixed when the run is created; in running code, when first reached.
    """
    checked_name("A change's id", change_id)
    if "__qualname__" in sys._getframe(1).f_locals:
        return cast(int, VersionGate(change_id, min_version, max_version))
    here = execution_for("version")
    return cast(int, here.ask(marks.ChooseVersion(change_id, min_version, max_version)))


def clear_compensations() -> None:
    """The point of no return: nothing before it is undone."""
    execution_for("clear_compensations").ask(marks.ClearCompensations())


def continue_as_new(*args: Any, **kwargs: Any) -> NoReturn:
    """Start over under the same id, with this input, fresh state fields and no history."""
    execution_for("continue_as_new").ask(marks.StartOver(args, kwargs))
    raise AssertionError("unreachable")


def unused_signals() -> list[HistoryEntry]:
    """In `on_finished`, the signals and events that the run has not applied, oldest first."""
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
    """In workflow code, the time at which its latest action or wait ended. In UTC."""
    return to_datetime(context.current().now())


def scheduled_at() -> datetime:
    """The time of the run's tick, in its schedule's zone. With no tick, when it was to begin."""
    start = execution_for("scheduled_at").ask(Internal(lambda turn: turn.start))
    return to_datetime(start.tick or start.at).astimezone(ZoneInfo(start.zone or "UTC"))


def uuid4() -> uuid.UUID:
    return context.current().uuid4()


def random() -> float:
    """A number from 0 up to 1 that every replay gets again."""
    return context.current().random()


def run_id() -> str:
    found = context.current().run_id
    if found is None:
        raise DefinitionError("run_id() was called outside any run.")
    return found


def idempotency_key() -> str:
    """The same for every attempt of this call, and for nothing else. Give it to the provider."""
    return _action("idempotency_key").key()


def original_key() -> str:
    """In an undo, the idempotency key of the call that it undoes."""
    key = _action("original_key").original_key
    if key is None:
        raise DefinitionError("original_key() is for undos. Use idempotency_key() in an action.")
    return key()


def attempt() -> int:
    """This attempt's number, from 1. One that a crash cut short is repeated under its number."""
    return _action("attempt").attempt


def progress(value: Any) -> None:
    """Report how far this action has got. It raises Cancelled once the action is to stop."""
    if output := _output("progress"):
        output.progress(value)


@overload
def last_progress(default: None = None) -> Any: ...


@overload
def last_progress(default: T) -> T: ...


def last_progress(default: Any = None) -> Any:
    """The latest progress of this call, also from an earlier attempt; or else the default."""
    output = _output("last_progress")
    return output.last_progress(default) if output else default


def emit(value: Any) -> None:
    """Append a value to the run's stream, from workflow code or from an action."""
    if context.current().is_workflow_code:
        execution_for("emit").ask(marks.Emit(value))
    elif output := _output("emit"):
        output.emit(value)


def connection() -> Any:
    """In a transactional action, the connection whose writes commit with its checkpoint."""
    transaction = _action("connection").transaction
    if transaction is None:
        raise DefinitionError("connection() is only for an @sk.action(transactional=True).")
    return transaction.connection


class _Logger(logging.LoggerAdapter[logging.Logger]):
    """Silent during replay. Records carry `run_id`."""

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
