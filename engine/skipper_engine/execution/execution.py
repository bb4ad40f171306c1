"""A flow is one pass through a user's workflow code, and the context that its calls see."""

import sys
import uuid
import weakref
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar, copy_context
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn, Self

from skipper_engine import context, limits
from skipper_engine.clock import FOREVER, SECOND
from skipper_engine.codec import blob, revival
from skipper_engine.codec.revival import paths_of
from skipper_engine.definitions.action import Action
from skipper_engine.definitions.error_kinds import Classes
from skipper_engine.definitions.workflow import WORKFLOWS, Definition
from skipper_engine.errors import Cancelled, CodecError, DefinitionError
from skipper_engine.execution import unwinding
from skipper_engine.history.documents import Detail, Start
from skipper_engine.history.records import MAIN, UNDO, Began
from skipper_engine.history.steps import Step
from skipper_engine.runs import keys
from skipper_engine.status import Status
from skipper_engine.steps import calls, children
from skipper_engine.steps.cursor import Cursor
from skipper_engine.steps.fields import Fields
from skipper_engine.steps.interjections import Interjections
from skipper_engine.store.rows import Run
from skipper_engine.turn.alerts import ErrorOrigin
from skipper_engine.turn.halts import (
    FIX_OR_ROLL_BACK,
    Block,
    Interrupted,
    Released,
    ReplayAgain,
    Suspend,
)
from skipper_engine.turn.turn import Turn

if TYPE_CHECKING:
    from skipper_engine.execution.futures import Future

_SWALLOWED_TOO_OFTEN = 100
_LOOK_AGAIN = 60 * SECOND


class Cancellation(NamedTuple):
    """A cancel, or the run's timeout, that workflow code has yet to hear of."""

    reason: str
    at: int
    seq: int | None  # its place among the signals; a timeout has none

    def stored(self) -> bytes:
        return blob.pack([self.reason, self.seq is None])


class Flow(context.Context):
    what = "Workflow code"
    is_workflow_code = True
    run_id: str

    def __init__(self, turn: Turn, definition: Definition | None, scope: str) -> None:
        self.turn = turn
        self.definition = definition
        self.scope = scope
        self.run_id = turn.run.id
        self.clock = turn.engine.clock
        has_journal = scope == MAIN and turn.history.notes
        self.replay = Cursor(turn.history, scope, (lambda: "its events") if has_journal else None)
        # The steps since the last point of no return.
        self.steps: list[Step] = []
        # The child workflows that this pass has started so far, by id.
        self.children: dict[str, Step] = {}
        # The ids of those that it started and that were there already, and so aren't its children.
        self.joined: set[str] = set()
        # For a machine's loop: to write its journal first, and to save its position as a field.
        self.before_going_live: Callable[[], None] = lambda: None
        self.more_fields: Callable[[], dict[str, bytes] | None] = dict
        # If it parked with all its state outside the stack: how a later turn can go on from there.
        self.resume: Callable[[], Any] | None = None
        self.fields = Fields({}, {}, SimpleNamespace())
        self.instance: Any = None
        # Past the end of history, where the fields are newer than the saved ones.
        self.live = False
        # Only rebuilding the instance of a run whose method has already ended.
        self.rehearsal = scope == MAIN and turn.history.ending is not None
        self.cancelled: Cancelled | None = None
        # What the next generation starts with, and as of when if that is not now.
        self.next_input: bytes | None = None
        self.next_at: int | None = None
        self.time: int | None = None
        # Errors that actions raised, with their steps, to tell them from the code's own.
        self.delivered: list[tuple[BaseException, Step]] = []
        # Those whose classes this process may yet make, while the code may be handling them.
        self._unsure: list[BaseException] = []
        # The delayed actions and children whose outcome the code has asked for.
        self.awaited: set[Step] = set()
        # It is replaying a transition of a machine that is over.
        self.is_in_the_past = False
        # The error that the code making the present call is handling, and that of its own caller.
        self.handling: BaseException | None = None
        self._callers_error: BaseException | None = None
        self.code = definition.outline.digest if definition else None
        # Undos and delayed actions have no definition, but their workflow's fail_on still counts.
        workflow = definition or WORKFLOWS.get(turn.start.caller or turn.run.workflow)
        self.fail_on: Classes = turn.engine.policy.fail_on
        self.fail_on += workflow.options.fail_on if workflow else ()
        self.interjections = Interjections(self)
        self._futures: dict[str, weakref.ref[Future[Any]]] = {}
        self._halt: BaseException | None = None
        self._swallowed = 0
        # What the code had set when it parked, for it to find again as it would after a replay.
        self._variables: dict[ContextVar[Any], Any] = {}
        self._timeout_is_held = False
        self._draws: Counter[tuple[str, str]] = Counter()

    def run_user_code(self, code: Callable[[], Any]) -> tuple[Any, BaseException | None]:
        """Gives its result or its error. If the turn ended meanwhile, raises why instead."""
        self._callers_error = sys.exception()
        inherited = copy_context()
        for variable, held in self._variables.items():
            variable.set(held)
        with context.entered(self):
            value, error = unwinding.outcome_of(code)
            if self._unsure and not self._halt and self._has_met_a_newcomer(None):
                self._halt = ReplayAgain()
            if self._halt and not self.rehearsal and not self.resume:
                self.let_go()
        if self.resume:
            ours = ((v, held) for v, held in copy_context().items() if v.name[:8] != "skipper_")
            self._variables = {v: held for v, held in ours if inherited.get(v, self) is not held}
        if isinstance(self._halt, Block) and error and self._halt.detail.error is None:
            self.turn.origin = ErrorOrigin.of(error, None)  # the line at which the code was stopped
        if self._halt:
            raise self._halt
        if error and self.turn.engine.interrupts.caused(error):
            raise error
        if self.turn.engine.interrupts.struck():
            raise Interrupted
        return value, error

    def let_go(self) -> None:
        """The instance may hold a generator, whose `finally` must find this flow halted."""
        with context.entered(self):
            self.fields.values.clear()

    def woken_in(self, turn: Turn) -> Self:
        self.turn, self.live = turn, False
        self._halt, self._swallowed, self._timeout_is_held = None, 0, False
        return self

    def durably(self, step: Callable[..., Any], *args: Any) -> Any:
        """Run engine code for workflow code, which gets the answer or Suspend, and nothing else.

        An answer that is an exception is raised; the codec never makes one of a result.
        """
        if self._halt:
            self._unwind()
        handling = sys.exception()
        if self._unsure and self._has_met_a_newcomer(handling):
            self._stop(ReplayAgain())
        self.handling = None if handling is self._callers_error else handling
        try:
            if self.turn.engine.interrupts.struck():
                raise Interrupted
            with context.in_engine(self):
                answer = step(self, *args)
        except (CodecError, DefinitionError) as error:
            self.refuse(str(error))
        except BaseException as halt:
            self._stop(halt)
        if isinstance(answer, BaseException):
            raise answer
        return answer

    def durable_call(self, step: Callable[..., Any], *args: Any) -> Any:
        """As `durably`, for a call or a wait of the user's, after which signals may interject."""
        if not self.interjections.matter:
            return self.durably(step, *args)
        try:
            return self.durably(step, *args)
        finally:
            if not self._halt:
                self.durably(lambda _: self.interjections.after_a_call())

    def refuse(self, problem: str) -> NoReturn:
        """Block for a misuse. An error could be caught, and be taken for a reason to refund."""
        self.halt(Block(f"{problem} {FIX_OR_ROLL_BACK}"))

    def refuse_use(self, problem: str) -> NoReturn:
        if self.is_in_engine:
            super().refuse_use(problem)
        self.refuse(problem)

    def deliver(self, error: BaseException, step: Step) -> BaseException:
        """Note a stored error that the code is about to get."""
        self.delivered.append((error, step))
        if revival.may_have_newcomers(error):
            self._unsure.append(error)
        return error

    def halt(self, block: Block) -> NoReturn:
        if self._halt:
            self._unwind()
        self._stop(block)

    def enter_scope(
        self, scope: str, left_for: Callable[[], str] | None, is_over: bool = False
    ) -> None:
        """From here on, calls are counted and matched within `scope` alone."""
        if self._halt:
            self._unwind()
        self.replay = Cursor(self.turn.history, scope, left_for)
        self.is_in_the_past = is_over

    def go_live(self, *, adds_record: bool) -> None:
        if self.rehearsal:
            raise Released
        if adds_record and self.scope == MAIN:
            self._check_room()
        self.before_going_live()
        if self.interjections.matter and not self.replay.behind:
            self.interjections.before(None)
        self.live |= not self.replay.behind
        self.turn.replay_took = self.turn.replay_took or max(1, self.turn.now() - self.turn.began)

    def passed(self, step: Step, at: int | None = None) -> None:
        self.steps.append(step)
        if not step.late:
            self.time = max(
                self.time or 0, at or step.raised_at or step.last.began + step.last.took
            )

    def new_code(self) -> int | None:
        """The digest of the code, for a record to carry if history doesn't have it yet."""
        return None if self.code == self.turn.history.code else self.code

    def unawaited(self) -> list[Step]:
        steps = self.turn.history.children.values()
        return [step for step in steps if step.is_delayed and step not in self.awaited]

    def cancellation(self) -> Cancellation | None:
        if self.scope != MAIN or self.cancelled:
            return None
        notice, deadline = self.turn.cancel, self.turn.start.deadline
        if deadline is not None and deadline <= (notice.at if notice else self._latest_time()):
            # Time running out on a child that has hit a bug must not undo anything.
            self._timeout_is_held = notice is None and children.any_is_blocked(self.turn)
            if not self._timeout_is_held:
                return Cancellation("The run passed its timeout.", deadline, None)
        return Cancellation(notice.reason, notice.at, notice.seq) if notice else None

    def cancelled_at(self, step: Step) -> Cancelled:
        reason, timed_out = blob.unpack(step.last.value or b"")[:2]
        self.cancelled = Cancelled(reason, timed_out)
        return self.cancelled

    def save_fields(self) -> None:
        more = self.more_fields() if self.live else None
        if more is not None and (fields := self.fields.stored() | more):
            self.turn.set_state(fields)

    def save_fields_if_possible(self) -> None:
        with suppress(CodecError):
            self.save_fields()

    def checkpoint(self, *, if_no_news: bool = False) -> bool:
        self.save_fields()
        return self.turn.checkpoint(if_no_news=if_no_news)

    def park(
        self,
        status: Status,
        until: int | None,
        detail: Detail,
        action: str | None = None,
        cancellable: bool = True,
        timing: int | None = None,
        reports: int | None = None,
    ) -> None:
        """Ends the turn. It only returns if something was sent to the run first.

        `reports` is how many more of its children are to end before it is woken.
        """
        if self.scope != UNDO and self.turn.is_forced:
            raise Block("The run was cancelled by force.")
        held = self._timeout_is_held
        deadline = self.turn.now() + _LOOK_AGAIN if held else self.turn.start.deadline
        if deadline is not None and cancellable and self.scope == MAIN and not self.cancelled:
            until = deadline if until is None else min(until, deadline)
        self.save_fields()
        awaited = None if reports is None else self.turn.run.reports + reports
        if self.turn.park(status, until, detail, action=action, timing=timing, awaited=awaited):
            raise Released

    def share_worker(self) -> None:
        if not self.turn.inline and self.turn.slice_is_over():
            self.save_fields()
            self.turn.step_aside()
            raise Released

    @property
    def replaying(self) -> bool:
        return self.rehearsal or self.replay.behind or self._halt is not None

    def call(
        self,
        action: Action[..., Any],
        name: str | None,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
    ) -> Any:
        return self.durable_call(calls.call_action, action, name, args, kwargs)

    def delay(
        self,
        action: Action[..., Any],
        name: str | None,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
    ) -> "Future[Any]":
        from skipper_engine.execution.futures import Future  # it is built on this module

        step = self.durably(children.delay, action, name, args, kwargs)
        future: Future[Any] = Future(step, action.signature.result)
        if self.turn.new_children and (born := self.turn.new_children[-1][0]).id == step.child:
            self._futures[born.id] = weakref.ref(future, lambda _: self._dropped(step, born))
        return future

    def _dropped(self, step: Step, born: Run) -> None:
        """Nobody can wait for it now, so unless it is stored it is told to log its failure."""
        del self._futures[born.id]
        if self.turn.new_children and step not in self.awaited:
            start = Start.read(born.start)
            start.unwatched = True
            born.start = start.seal()

    def allow_task(self, task: str) -> None:
        self.refuse(
            f"Workflow code sent the Celery task {task}, which every replay would send again. "
            "Put @sk.action over the task and call it or its delay(), or send it from an action."
        )

    def new_run_id(self) -> str:
        scope, ordinal = self._draw("child")
        return children.child_id(self.turn.run, keys.uuid4(self.turn.run, f"{scope}/", ordinal).hex)

    def flow(self, call: str) -> "Flow":
        return self

    def allow_io(self, call: str) -> None:
        self.refuse(
            f"Workflow code called {call}, which every replay would do again. "
            "Make the call in an action."
        )

    def now(self) -> int:
        """When the latest step ended. It needs no record, so code can add and drop calls of it."""
        history = self.turn.history
        if self.time is None and history.began is None and not self.replaying:
            self.turn.record(Began(self.turn.now()))
        return self.time or history.began or self.turn.start.at

    def uuid4(self) -> uuid.UUID:
        return keys.uuid4(self.turn.run, *self._draw("uuid4"))

    def random(self) -> float:
        return keys.random(self.turn.run, *self._draw("random"))

    def _has_met_a_newcomer(self, handling: BaseException | None) -> bool:
        """Whether an `except` may have missed an error whose class was only made after it."""
        found = {paths_of(cls)[0] for error in self._unsure for cls in revival.newcomers(error)}
        self._unsure = self._unsure if handling else []
        # Once for each, because code may make a new class of that name in every replay.
        found -= self.turn.lease.replayed_for
        self.turn.lease.replayed_for |= found
        return bool(found)

    def _latest_time(self) -> int:
        """A timeout that one worker's clock has seen pass stays passed, whatever this one says."""
        return FOREVER if self.turn.run.heeded else self.turn.now()

    def _draw(self, kind: str) -> tuple[str, int]:
        self._draws[kind, self.replay.scope] += 1
        return self.replay.scope, self._draws[kind, self.replay.scope]

    def _check_room(self) -> None:
        history = self.turn.history
        if len(history.records) >= limits.HISTORY_RECORDS:
            limit = f"{limits.HISTORY_RECORDS:,} records"
        elif history.size >= limits.HISTORY_BYTES:
            limit = f"{limits.HISTORY_BYTES // limits.MIB} MiB"
        else:
            return
        raise Block(
            f"The history has reached its limit of {limit}. Deploy code that calls "
            "sk.continue_as_new() at this point, and the run goes on by itself."
        )

    def _stop(self, halt: BaseException) -> NoReturn:
        self._halt = halt
        if isinstance(halt, Block):
            self.save_fields_if_possible()  # before a `finally` can change them
        raise Suspend from None

    def _unwind(self) -> NoReturn:
        self._swallowed += 1
        if self._swallowed > _SWALLOWED_TOO_OFTEN:
            unwinding.raise_in_handlers()
        raise Suspend
