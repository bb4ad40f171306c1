"""Making one live call: its attempts, its backoff, and what each failure means."""

import asyncio
import inspect
from collections.abc import Callable, Coroutine
from contextlib import suppress
from contextvars import copy_context
from functools import partial
from typing import Any, NoReturn, cast

from skipper_engine.clock import SECOND, Overdue, after, in_words, roughly
from skipper_engine.codec import descriptions, failures
from skipper_engine.context import current, entered
from skipper_engine.definitions.action import ACTIONS
from skipper_engine.definitions.functions import check_done
from skipper_engine.errors import Cancelled, CodecError, DefinitionError, RetryableError, StoreError
from skipper_engine.history.documents import Detail
from skipper_engine.history.records import UNDO, Attempt, StepOutcome
from skipper_engine.history.steps import RAISED, STUCK, Step, is_inquiry
from skipper_engine.host.action_context import InAction
from skipper_engine.status import Status
from skipper_engine.steps import (
    children,
    doubts,
    interjections,
    limited,
    overruns,
    retry_rules,
    stopping,
    transactional,
    unknown_calls,
)
from skipper_engine.steps.branch import Branch, Cancellation, Parked
from skipper_engine.steps.live_call import Call
from skipper_engine.steps.manual_undos import UnclearUndo
from skipper_engine.steps.matching import NOTHING, Arguments
from skipper_engine.store import outages
from skipper_engine.store.permit_requests import Holding, Need
from skipper_engine.store.rows import HELD, LIMITED
from skipper_engine.turn import alerts
from skipper_engine.turn.halts import RETRY_OR_RESOLVE, THE_CANCEL_WAITS, Block, LeaseLost
from skipper_engine.turn.output import ActionOutput, StopCause, Terms
from skipper_engine.turn.turn import Turn

_LONGEST_HOLD = 3600 * SECOND
_PATIENCE_FOR_A_BODY = 2 * SECOND
_WORTH_MENTIONING = 60 * SECOND


def settle(turn: Turn, branch: Branch, call: Call) -> Parked | None:
    """Bring the call to a result, a final failure or a cancel, unless it has to wait first."""
    return AttemptLoop(turn, branch, call).run()


class AttemptLoop:
    """Makes the attempts of one call, and records each."""

    def __init__(self, turn: Turn, branch: Branch, call: Call) -> None:
        self._turn, self._branch, self._call = turn, branch, call
        self._late = branch.cursor.behind
        self._step = turn.history.steps.get(call.key)
        self._inside: InAction | None = None
        self._follows_a_gap = False

    def run(self) -> Parked | None:
        turn, branch, call = self._turn, self._branch, self._call
        branch.go_live(turn, adds_record=self._step is None)
        if turn.lineage and self._step is None and call.key.scope != UNDO:
            self._reckon_with_earlier_runs()
        if turn.in_flight.is_possible and not branch.cursor.has_unmatched_steps:
            self._mark_as_lost()
        while not (step := self._step) or not step.settled:
            if step and step.last.outcome == StepOutcome.RETRY and not branch.cursor.may_be_behind:
                interjections.apply_new(turn, branch)
            if cancellation := self._cancellation():
                doubt = (step and step.doubt) or None
                self._record(StepOutcome.CANCELLED, turn.now(), cancellation.stored(), doubt=doubt)
            elif parked := self._reason_to_wait(step):
                return parked
            elif call.needs:
                if parked := self._attempt_within_limits(call.needs()):
                    return parked
            elif self._is_clear_to_start():
                self._attempt(step.failures + 1 if step else 1)
                self._reread()
        if turn.run.permits:
            turn.permits.spend()
        if call.immediate and not call.is_last:
            branch.checkpoint(turn)
        return None

    def _attempt_within_limits(self, needs: list[Need]) -> Parked | None:
        turn = self._turn
        children.absorb(turn)
        self._branch.save_fields(turn)
        in_line = limited.ask(turn, Holding.ATTEMPT, needs)
        if not self._is_clear_after_a_write():
            return None
        if in_line:
            detail = in_line.detail(THE_CANCEL_WAITS if self._holds_up_a_cancel() else None)
            return self._park(Status.WAITING, in_line.until, detail, LIMITED)
        self._attempt(self._step.failures + 1 if self._step else 1)
        turn.permits.spend()
        self._reread()
        return None

    def _reread(self) -> None:
        self._step = self._turn.history.steps.get(self._call.key)

    def _reckon_with_earlier_runs(self) -> None:
        turn, call, action = self._turn, self._call, ACTIONS.get(self._call.action)
        declared = (action.signature, action.may_change) if action else ()
        given = Arguments(call.arguments, *declared)
        found = unknown_calls.forerunner(turn, call.action, call.key, given)
        if found and (turn.in_flight.is_possible or not self._cancellation()):
            outcome, error, more = found.first_record()
            self._record(outcome, turn.now(), error, **more)

    def _mark_as_lost(self) -> None:
        def is_cancelled() -> bool:
            return self._branch.cancellation(self._turn) is not None and self._is_cancellable()

        if self._turn.in_flight.marks(self._step, self._call.immediate, self._late, is_cancelled):
            self._record(StepOutcome.LOST, self._turn.now())
        self._follows_a_gap = not self._call.immediate

    def _reason_to_wait(self, step: Step | None) -> Parked | None:
        turn, branch = self._turn, self._branch
        if step and step.last.outcome in STUCK:
            raise stuck(step)
        if step and self._is_backing_off():
            return self._back_off(step)
        if step and overruns.is_running(turn, step):
            return overruns.parked(turn, branch, step, self._is_cancellable())
        if paused := turn.paused_workflow():
            return self._hold(paused)
        if step:  # or else `run` has just done this
            branch.go_live(turn, adds_record=True)
        return branch.share_worker(turn)

    def _is_backing_off(self) -> bool:
        last = self._step.last if self._step else None
        return bool(
            last and last.outcome == StepOutcome.RETRY and self._turn.now() < (last.until or 0)
        )

    def _is_cancellable(self) -> bool:
        if self._branch.cursor.has_unmatched_steps or (
            self._late and self._turn.in_flight.is_possible
        ):
            return False
        if self._call.only_watches:
            return bool(self._turn.cancel and self._step and self._step.failures)
        return not (self._step and doubts.holds_up_a_cancel(self._turn, self._step))

    def _holds_up_a_cancel(self) -> bool:
        return self._branch.cancellation(self._turn) is not None and not self._is_cancellable()

    def _cancellation(self) -> Cancellation | None:
        cancellation = self._branch.cancellation(self._turn)
        if cancellation is None or not self._is_cancellable():
            return None
        # A person may cancel a blocked run. Time running out on it must not undo anything.
        is_stuck = self._step is not None and self._step.last.outcome in STUCK
        return None if is_stuck and not self._turn.cancel else cancellation

    def _back_off(self, step: Step) -> Parked:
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
        return self._park(Status.RETRYING, step.last.until, detail, self._call.action)

    def _hold(self, workflow: str) -> Parked:
        """resume() makes the run due. The deadline is for a resume that is interrupted halfway."""
        detail = Detail(reason=f"{workflow} is paused.", waiting_for="resume()")
        return self._park(Status.WAITING, self._turn.now() + _LONGEST_HOLD, detail, HELD)

    def _park(self, status: Status, until: int | None, detail: Detail, action: str) -> Parked:
        cancellable = self._is_cancellable()
        return self._branch.parked(
            self._turn, status, until, detail, action=action, cancellable=cancellable
        )

    def _is_clear_to_start(self) -> bool:
        children.absorb(self._turn)  # what has ended before this call is undone after it
        if self._turn.run.permits:  # those of an attempt would be for other code's call
            self._turn.permits.spend()
        if self._turn.must_save(self._call.immediate):
            self._branch.checkpoint(self._turn)
            return self._is_clear_after_a_write()
        return True

    def _is_clear_after_a_write(self) -> bool:
        """The write may have brought news, or its reply outlasted the lease."""
        has_news = self._cancellation() or self._turn.paused_workflow()
        return not has_news and self._turn.now() < self._turn.lease.expires

    def _attempt(self, number: int) -> None:
        call, turn = self._call, self._turn
        fn, (inside, output), began = call.prepare(), self._context(number), turn.now()
        self._inside = inside

        if (
            (step := self._step)
            and step.last.outcome == StepOutcome.RETRY
            and step.last.until
            and turn.run.action not in (HELD, LIMITED)
        ):
            turn.engine.observer.timer_fired(turn.run, began - step.last.until)

        try:
            with turn.engine.observer.attempt(turn.run, inside), entered(inside):
                turn.engine.faults.before_action(inside)
                try:
                    if call.transactional:
                        plain = partial(self._to_its_end, fn)
                        succeeded = partial(self._succeeded, began)
                        return transactional.attempt(
                            turn, inside, output, plain, call.timeout, succeeded
                        )
                    value = self._invoke(fn)
                finally:
                    if left := output.close():
                        turn.add_to_feed(left)
                    turn.engine.faults.after_action(inside)
        except Overdue as overdue:
            return self._timed_out(overdue, number, began)
        except BaseException as error:
            if output.stop and _is_a_stop(error):
                return self._stopped(output.stop.cause, number, began)
            ours = isinstance(error, StoreError | LeaseLost) or turn.engine.interrupts.caused(error)
            if ours or not isinstance(error, Exception):
                self._interrupted(error)
            return self._failed(error, number, began)
        try:
            turn.record(self._succeeded(began, value))
        except (CodecError, DefinitionError) as error:
            self._record(StepOutcome.UNSTORABLE, began, failures.encode(error))

    def _stopped(self, cause: StopCause, number: int, began: int) -> None:
        if cause is StopCause.TIMEOUT:
            return self._timed_out(Overdue(), number, began)
        self._turn.lease.refresh()  # which raises if the run has a new owner
        error = failures.encode(RetryableError("A cancel has stopped the attempt halfway."))
        doubt = int(stopping.doubt_after(self._call))
        self._record(StepOutcome.RETRY, began, error, until=began, doubt=doubt)

    def _timed_out(self, overdue: Overdue, number: int, began: int) -> None:
        call, overrun = self._call, overruns.begin(self._turn, overdue.outcome)
        late = TimeoutError(f"{call.action} took longer than {in_words(call.timeout or 0)}")
        self._failed(call.retry.overdue(late), number, began, overrun.id if overrun else None)
        if overrun:
            self._turn.lease.stop_handing_over()  # nobody would watch the thread then
            self._branch.checkpoint(self._turn)
            overrun.watch()

    def _succeeded(self, began: int, value: Any) -> Attempt:
        call = self._call
        stored = call.result.encode(value) if call.result else NOTHING
        return self._made(StepOutcome.OK, began, stored, call.changes())

    def _context(self, number: int) -> tuple[InAction, ActionOutput]:
        call, engine, start = self._call, self._turn.engine, self._turn.start
        keys, own = call.acts_for or (self._turn.keys, call.key)
        # A delayed action acts for its parent, and has the key that its parent gave it.
        given = start.key
        run_id = keys.alias or (given and keys.run.parent_id) or keys.run.id
        key = (lambda: given) if given else partial(keys.of, own)
        original = partial(keys.of, call.undoes) if call.undoes else None
        began_in_format_1 = self._step is not None and self._step.began_in_format_1
        turn, step = self._turn, self._step
        uid = (given and turn.run.parent) or turn.run.uid
        stop_for = partial(stopping.stop_for, turn, self._branch, call, step)
        how = number, call.timeout, call.transactional, bool(step or turn.run.lost)
        output = ActionOutput(engine, Terms(turn.run, uid, key, *how, stop_for))
        inside = call.context(
            run_id=run_id,
            clock=engine.clock,
            store=engine.store,
            mocks=engine.mocks,
            action=call.action,
            attempt=number,
            retry=call.retry,
            key=key,
            original_key=original,
            is_undone=call.undoable or call.key.scope == UNDO,
            lends_its_key=start.format is None or began_in_format_1,
            output=output,
        )
        return inside, output

    def _invoke(self, fn: Callable[[], Any]) -> Any:
        if timeout := self._call.timeout:
            engine = self._turn.engine
            moved = engine.environment.for_another_thread(partial(self._in_its_environment, fn))
            return engine.clock.call_within(timeout, moved)
        return self._in_its_environment(fn)

    def _in_its_environment(self, fn: Callable[[], Any]) -> Any:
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
        value = cast(ActionOutput, cast(InAction, current()).output).stoppable(value)
        limited = _within(call.timeout, value) if call.timeout else value
        return self._turn.engine.environment.run_coroutine(limited, call.transactional)

    def _interrupted(self, error: BaseException) -> NoReturn:
        self._turn.in_flight.note_interruption(error)
        if self._turn.history.unsaved:
            with suppress(CodecError):
                self._branch.checkpoint(
                    self._turn
                )  # earlier results are sound, and need not repeat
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
        turn.note_error(ruling.error, stored)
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
        # A person who is to repair the call needs to see all of it.
        is_for_a_person = outcome in STUCK or outcome == StepOutcome.UNEXPECTED
        abridged = None if is_for_a_person else call.abridged
        is_known = step and step.was_given(call.arguments) and (abridged or not step.digests)
        arguments, digests = (None, None) if is_known else abridged or (call.arguments, None)
        return Attempt(
            call.key.scope,
            call.action,
            call.key.place,
            int(outcome),
            began,
            max(0, self._turn.now() - began),
            value,
            arguments,
            call.undoable,
            self._late,
            None,
            changes,
            None,
            None,
            self._branch.new_code(),
            None if is_known else call.form,
            self._branch.is_handling,
            None,
            None,
            (self._inside and self._inside.undos[:]) or None,
            digests=digests,
            follows_a_gap=self._follows_a_gap,
        )


def _is_a_stop(error: BaseException) -> bool:
    """An async action's task group wraps what `progress` raises."""
    if isinstance(error, BaseExceptionGroup):
        return error.subgroup(Cancelled) is not None
    return isinstance(error, Cancelled)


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
    elif failure.type == unknown_calls.UnclearRepeat.__name__:
        what = f"{step} was not made, because {failure.message}"
        remedy = (
            "If this is that call again and it did take effect, resolve() with its result. "
            "Otherwise retry() makes this one, with a new key."
        )
    elif is_inquiry(step.key):
        remedy = (
            "It may have had its effect, so the run can't end before that is known. Call retry() "
            "to run it again with the same key, or resolve() with its result, and it is then "
            "undone. If it had no effect, call cancel(force=True)."
        )
    return Block(f"The run is stuck: {what} {remedy}", heals=False, step=step, error=step.error)
