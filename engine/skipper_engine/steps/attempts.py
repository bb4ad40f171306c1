"""Making one live call: its attempts, its backoff, and what each failure means."""

import asyncio
import inspect
from collections.abc import Callable, Coroutine
from contextlib import suppress
from contextvars import copy_context
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, NoReturn, cast

from skipper_engine.clock import SECOND, Overdue, after, in_words, roughly
from skipper_engine.codec import descriptions, failures
from skipper_engine.codec.values import ValueCodec
from skipper_engine.context import InAction, current, entered
from skipper_engine.definitions.error_kinds import BUGS, Classes
from skipper_engine.definitions.functions import check_done
from skipper_engine.definitions.policies import Retry
from skipper_engine.errors import CodecError, DefinitionError, RowHeld, StoreError
from skipper_engine.history.documents import Detail
from skipper_engine.history.records import UNDO, Attempt, Key, StepOutcome
from skipper_engine.history.steps import RAISED, STUCK, Step, is_inquiry
from skipper_engine.runs import keys
from skipper_engine.status import Status
from skipper_engine.steps import children, doubts, overruns, retry_rules, transactional
from skipper_engine.steps.manual_undos import UnclearUndo
from skipper_engine.steps.matching import NOTHING
from skipper_engine.store import outages
from skipper_engine.store.rows import HELD, Run
from skipper_engine.turn import alerts
from skipper_engine.turn.alerts import ErrorOrigin
from skipper_engine.turn.halts import RETRY_OR_RESOLVE, THE_CANCEL_WAITS, Block, LeaseLost

if TYPE_CHECKING:
    from skipper_engine.execution.execution import Cancellation, Flow

_LONGEST_HOLD = 3600 * SECOND
_PATIENCE_FOR_A_BODY = 2 * SECOND
_WORTH_MENTIONING = 60 * SECOND


@dataclass(slots=True)
class Call:
    key: Key
    action: str
    # Gives the function for one attempt. Its own errors are not the action's.
    prepare: Callable[[], Callable[[], Any]]
    result: ValueCodec | None
    retry: Retry
    immediate: bool
    arguments: bytes | None = None
    timeout: int | None = None
    undoable: bool = False
    undoes: Key | None = None
    transactional: bool = False
    # The run ends with it, and that write is its checkpoint.
    is_last: bool = False
    # Adding it must not change how a run ends, so only a person can cancel there, if it fails.
    only_watches: bool = False
    changes: Callable[[], bytes | None] = lambda: None
    bugs: Classes = BUGS
    fail_on: Classes = ()
    form: dict[str, bytes | bool | None] | None = None
    # The run and the key that it has its idempotency key from, if those aren't its own.
    acts_for: tuple[Run, Key] | None = None
    # It is only made to learn an outcome, so nothing but a definite one will do.
    needs_an_answer: bool = False
    # Whether its one attempt is the engine's choice, and not a limit of the user's.
    is_single: bool = False
    context: type[InAction] = InAction


def settle(flow: "Flow", call: Call) -> Step:
    """Bring the call to a result, a final failure or a cancel; or end the turn."""
    return AttemptLoop(flow, call).run()


class AttemptLoop:
    def __init__(self, flow: "Flow", call: Call) -> None:
        self._flow = flow
        self._turn = flow.turn
        self._call = call
        self._late = flow.replay.behind
        self._step = flow.turn.history.steps.get(call.key)
        self._inside: InAction | None = None

    def run(self) -> Step:
        self._flow.go_live(adds_record=self._step is None)
        self._reread()  # a check of the code passes over a new call by recording it
        self._note_loss()
        while not (step := self._step) or not step.settled:
            if (
                step
                and step.last.outcome == StepOutcome.RETRY
                and not self._flow.replay.may_be_behind
            ):
                self._flow.interjections.apply_new()
            if cancellation := self._cancellation():
                self._record(
                    StepOutcome.CANCELLED,
                    self._turn.now(),
                    cancellation.stored(),
                    doubt=(step and step.doubt) or None,
                )
            elif step and step.last.outcome in STUCK:
                raise stuck(step)
            elif step and self._is_backing_off():
                self._back_off(step)
            elif step and overruns.is_running(self._turn, step):
                overruns.park(self._flow, step, self._is_cancellable())
            elif paused := self._turn.paused_workflow():
                self._hold(paused)
            elif self._is_clear_to_start():
                self._attempt(step.failures + 1 if step else 1)
                self._reread()
        if self._call.immediate and not self._call.is_last:
            self._flow.checkpoint()
        return step

    def _reread(self) -> None:
        self._step = self._turn.history.steps.get(self._call.key)

    def _note_loss(self) -> None:
        """No mark is written before an action starts, so a lost lease has to stand for one."""
        if self._step and self._step.settled:
            return  # it was a later call that was in flight
        if self._turn.after_loss and not self._flow.replay.has_unmatched_steps:
            self._turn.after_loss = self._late  # the call that was in flight may still be ahead
            is_stuck = self._step and self._step.last.outcome in STUCK
            # A backoff is no excuse: by the last owner's clock it may have been over.
            if self._call.immediate and not is_stuck and not self._cancel_came_first():
                self._record(StepOutcome.LOST, self._turn.now())

    def _cancel_came_first(self) -> bool:
        """Then the last owner never began this call, and it must not be made just in case."""
        is_pending = self._flow.cancellation() is not None
        return self._turn.run.heeded and is_pending and self._is_cancellable()

    def _is_backing_off(self) -> bool:
        last = self._step.last if self._step else None
        return bool(
            last and last.outcome == StepOutcome.RETRY and self._turn.now() < (last.until or 0)
        )

    def _is_cancellable(self) -> bool:
        if self._flow.replay.has_unmatched_steps or (self._late and self._turn.after_loss):
            return False
        if self._call.only_watches:
            return bool(self._turn.cancel and self._step and self._step.failures)
        return not (self._step and doubts.holds_up_a_cancel(self._turn, self._step))

    def _holds_up_a_cancel(self) -> bool:
        return self._flow.cancellation() is not None and not self._is_cancellable()

    def _cancellation(self) -> "Cancellation | None":
        cancellation = self._flow.cancellation()
        if cancellation is None or not self._is_cancellable():
            return None
        # A person may cancel a blocked run. Time running out on it must not undo anything.
        is_stuck = self._step is not None and self._step.last.outcome in STUCK
        return None if is_stuck and not self._turn.cancel else cancellation

    def _back_off(self, step: Step) -> None:
        failure, so_far = failures.summary(step.error or b""), self._turn.now() - step.failing_since
        reason = f"Attempt {step.failures} of {step} raised {failure}"
        if so_far >= _WORTH_MENTIONING:
            reason = f"{reason.rstrip('.')}. It has been retrying for {roughly(so_far)}."
        if self._holds_up_a_cancel():
            reason = f"{reason.rstrip('.')}. {THE_CANCEL_WAITS}"
        detail = Detail(
            reason=reason,
            waiting_for=f"attempt {step.failures + 1} of {step}",
            error=step.error,
            step=step.position,
            failing_since=step.failing_since,
        )
        status = Status.COMPENSATING if self._flow.scope == UNDO else Status.RETRYING
        self._flow.park(status, step.last.until, detail, self._call.action, self._is_cancellable())

    def _hold(self, workflow: str) -> None:
        """resume() makes the run due. The deadline is for one that is interrupted halfway."""
        detail = Detail(reason=f"{workflow} is paused.", waiting_for="resume()")
        status = Status.COMPENSATING if self._flow.scope == UNDO else Status.WAITING
        until = self._turn.now() + _LONGEST_HOLD
        self._flow.park(status, until, detail, HELD, self._is_cancellable())

    def _is_clear_to_start(self) -> bool:
        self._flow.go_live(adds_record=True)
        self._flow.share_worker()
        children.absorb(self._turn)  # what has ended before this call is undone after it
        if self._turn.must_save(self._call.immediate):
            self._flow.checkpoint()
            # The write may have brought news, or its reply outlasted the lease.
            has_news = self._cancellation() or self._turn.paused_workflow()
            return not has_news and self._turn.now() < self._turn.lease.expires
        return True

    def _attempt(self, number: int) -> None:
        call, turn = self._call, self._turn
        fn, inside, began = call.prepare(), self._context(number), turn.now()
        self._inside = inside

        if (
            (step := self._step)
            and step.last.outcome == StepOutcome.RETRY
            and turn.run.action != HELD
        ):
            turn.engine.observer.timer_fired(turn.run, began - (step.last.until or began))

        try:
            with turn.engine.observer.attempt(turn.run, inside), entered(inside):
                if call.transactional:
                    plain = partial(self._to_its_end, fn)
                    succeeded = partial(self._succeeded, began)
                    return transactional.attempt(turn, inside, plain, call.timeout, succeeded)
                value = self._invoke(fn)
        except Overdue as overdue:
            return self._timed_out(overdue, number, began)
        except BaseException as error:
            ours = isinstance(error, StoreError | LeaseLost) or turn.engine.interrupts.caused(error)
            if ours or not isinstance(error, Exception):
                self._interrupted(error)
            return self._failed(error, number, began)
        try:
            turn.record(self._succeeded(began, value))
        except (CodecError, DefinitionError) as error:
            self._record(StepOutcome.UNSTORABLE, began, failures.encode(error))

    def _timed_out(self, overdue: Overdue, number: int, began: int) -> None:
        call, overrun = self._call, overruns.begin(self._turn, overdue.outcome)
        late = TimeoutError(f"{call.action} took longer than {in_words(call.timeout or 0)}")
        self._failed(call.retry.overdue(late), number, began, overrun.id if overrun else None)
        if overrun:
            self._turn.lease.may_hand_over = False  # nobody would watch the thread then
            self._flow.checkpoint()
            overrun.watch()

    def _succeeded(self, began: int, value: Any) -> Attempt:
        call = self._call
        stored = call.result.encode(value) if call.result else NOTHING
        return self._made(StepOutcome.OK, began, stored, call.changes())

    def _context(self, number: int) -> InAction:
        call, engine, start = self._call, self._turn.engine, self._turn.start
        run, own = call.acts_for or (self._turn.run, call.key)
        # A delayed action acts for its parent, and has the key that its parent gave it.
        given = start.key
        run_id = (given and run.parent_id) or run.id
        key = (lambda: given) if given else partial(keys.idempotency_key, run, own)
        original = partial(keys.idempotency_key, run, call.undoes) if call.undoes else None
        inside = call.context(
            run_id, engine.clock, engine.mocks, call.action, number, call.retry, key, original
        )
        inside.is_undone = call.undoable or call.key.scope == UNDO
        inside.lends_its_key = start.format is None or bool(
            self._step and self._step.began_in_format_1
        )
        return inside

    def _invoke(self, fn: Callable[[], Any]) -> Any:
        if timeout := self._call.timeout:
            engine = self._turn.engine
            moved = engine.environment.for_another_thread(partial(self._surrounded, fn))
            return engine.clock.call_within(timeout, moved)
        return self._surrounded(fn)

    def _surrounded(self, fn: Callable[[], Any]) -> Any:
        with self._turn.engine.environment.around_action():
            return self._to_its_end(fn)

    def _to_its_end(self, fn: Callable[[], Any]) -> Any:
        inside = cast(InAction, current())
        try:
            # Replay doesn't run it, so no variable that it sets may reach the code after it.
            return copy_context().run(self._call_and_await, fn)
        finally:
            if inside.refusals:  # the action may have caught it
                raise inside.refusals[0]

    def _call_and_await(self, fn: Callable[[], Any]) -> Any:
        value, call = fn(), self._call
        if call.result is None and (inspect.isgenerator(value) or inspect.isasyncgen(value)):
            check_done(call.action, value)  # nothing else would notice, since it isn't stored
        if not inspect.iscoroutine(value):
            return value
        limited = _within(call.timeout, value) if call.timeout else value
        return self._turn.engine.environment.run_coroutine(limited, call.transactional)

    def _interrupted(self, error: BaseException) -> NoReturn:
        self._turn.has_cut_an_attempt = not isinstance(error, RowHeld)
        if self._turn.history.unsaved:
            with suppress(CodecError):
                self._flow.checkpoint()  # earlier results are sound, and need not repeat
        raise error

    def _failed(
        self, raised: Exception, number: int, began: int, overrun: str | None = None
    ) -> None:
        call, turn = self._call, self._turn
        previous = self._step.last if self._step else None
        is_awaited = bool(self._step) and self._holds_up_a_cancel()
        ruling = retry_rules.rule(turn, call, self._step, raised, number, is_awaited)
        if outages.is_read_only(ruling.error):  # the action may have used the app's shared engine
            turn.engine.store.database.drop_stale_connections(ruling.error)
        if descriptions.has_unread_body(ruling.error):
            with suppress(Exception):  # then it is not kept
                reading = partial(descriptions.buffer_body, ruling.error)
                turn.engine.clock.call_within(_PATIENCE_FOR_A_BODY, reading)
        stored = failures.encode(ruling.error)
        turn.origin = ErrorOrigin.of(ruling.error, stored)
        is_kept_open = ruling.outcome == StepOutcome.FAILED and ruling.doubt and call.undoable
        if is_kept_open or (self._inside and self._inside.has_drawn_keys):
            turn.require_format()
        until = None if ruling.pause is None else after(turn.now(), ruling.pause)
        more = {"until": until, "changes": ruling.changes, "doubt": int(ruling.doubt)}
        self._record(ruling.outcome, began, stored, **more, overrun=overrun, excused=ruling.excused)
        if ruling.outcome == StepOutcome.RETRY:
            turn.engine.observer.retrying(turn.run, call.action)
            alerts.retrying(turn, turn.history.steps[call.key], previous)

    def _record(
        self, outcome: StepOutcome, began: int, value: bytes | None = None, **more: Any
    ) -> None:
        record = self._made(outcome, began, value)._replace(**more)
        self._turn.record(record, urgent=outcome not in RAISED)
        self._reread()

    def _made(
        self, outcome: StepOutcome, began: int, value: bytes | None, changes: bytes | None = None
    ) -> Attempt:
        call, step = self._call, self._step
        has_arguments = not (step and step.arguments == call.arguments)
        return Attempt(
            call.key.scope,
            call.action,
            call.key.place,
            int(outcome),
            began,
            max(0, self._turn.now() - began),
            value,
            call.arguments if has_arguments else None,
            call.undoable,
            self._late,
            None,
            changes,
            None,
            None,
            self._flow.new_code(),
            call.form if has_arguments else None,
            self._flow.handling is not None,
            None,
            None,
            (self._inside and self._inside.undos[:]) or None,
        )


async def _within(timeout: int, coroutine: Coroutine[Any, Any, Any]) -> Any:
    """Unlike a thread, a coroutine can be stopped."""
    limit = asyncio.timeout(timeout / SECOND)
    try:
        async with limit:
            return await coroutine
    except TimeoutError:
        if limit.expired():
            raise Overdue from None
        raise


def stuck(step: Step) -> Block:
    failure, remedy = failures.summary(step.error or b""), RETRY_OR_RESOLVE
    if step.last.outcome == StepOutcome.UNSTORABLE:
        what = f"{step} ran, but what it made can't be stored: {failure.message}"
    else:
        what = f"{step} raised {str(failure).rstrip('.')}."
    if failure.type == UnclearUndo.__name__:
        what, remedy = (
            failure.message,
            "retry() makes it all the same, and resolve() leaves it out.",
        )
    elif is_inquiry(step.key):
        remedy = (
            "It may have had its effect, so the run can't end before that is known. Call retry() "
            "to run it again with the same key, or resolve() with its result, and it is then "
            "undone. If it had no effect, call cancel(force=True)."
        )
    return Block(f"The run is stuck: {what} {remedy}", heals=False, step=step, error=step.error)
