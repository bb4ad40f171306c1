"""A wait that history has not ended: where signals are applied, deadlines pass and runs park."""

from collections.abc import Callable
from functools import partial

from skipper_engine import context
from skipper_engine.codec import failures
from skipper_engine.definitions.functions import truth_of
from skipper_engine.errors import CodecError
from skipper_engine.history.documents import Detail
from skipper_engine.history.records import WAIT, Key, StepOutcome, Wait
from skipper_engine.history.steps import Step, label
from skipper_engine.status import Status
from skipper_engine.steps import children, joins, signals
from skipper_engine.steps.branch import Branch, Cancellation, Parked, Yielded
from skipper_engine.steps.yields import OpenYield
from skipper_engine.store.rows import InboxMessage
from skipper_engine.turn.halts import FIX_OR_ROLL_BACK, Block, Interrupted
from skipper_engine.turn.turn import Turn

Condition = Callable[[], object]
# From the instant at which the wait begins to its deadline.
Deadline = Callable[[int], int | None]


def holds(
    turn: Turn, branch: Branch, key: Key, condition: Condition, inside: context.InCondition
) -> bool:
    try:
        with context.entered(inside):
            return truth_of("It", condition())
    except Exception as error:
        if turn.engine.interrupts.caused(error):
            raise
        problem, stored = failures.in_words(error), failures.encode(error)
        turn.note_error(error, stored)
        raise Block(
            f"The condition of {label(WAIT, key)} raised {problem}. {FIX_OR_ROLL_BACK}",
            error=stored,
        ) from None
    finally:
        branch.program.children.note_awaited(inside.watched)


class LiveWait:
    """One go at a wait that history has not ended. It applies signals to a draft of the fields."""

    def __init__(
        self,
        turn: Turn,
        branch: Branch,
        key: Key,
        step: Step | None,
        condition: Condition | None,
        deadline: Deadline,
        site: bytes = b"",
    ) -> None:
        self._turn, self._branch, self._key = turn, branch, key
        self._condition, self._site = condition, site
        self._inside = context.InCondition(context.current())
        self._is_new = step is None
        self._began = step.last.began if step else turn.now()
        self._until = step.last.until if step else deadline(self._began)
        self._draft = branch.open_draft(step.last.changes if step else None)
        # A wait of no length takes all that has arrived, whatever the senders' clocks said.
        self._arrived = turn.lease.refresh().inbox if self._until == self._began else None

    def run(self) -> Parked | Yielded | None:
        """Record how the wait stands, and put the fields back for its change to be installed on."""
        turn, parked = self._turn, None
        turn.in_flight.rule_out()
        applied = turn.inbox.applied
        try:
            if self._is_new and (cancellation := self._branch.cancellation(turn)):
                self._record(StepOutcome.CANCELLED, cancellation.stored())
            else:
                parked = self._wait()
        except (Block, CodecError) as error:
            # Keep what signals did, and the deadline that a kept signal has beaten.
            at_signal = isinstance(error, Block) and error.detail.signal
            if at_signal or turn.inbox.applied != applied or self._key in turn.history.steps:
                self._record(StepOutcome.OPEN)
            raise
        self._draft.close()
        return parked

    def is_met(self) -> bool:
        if self._condition is None:
            return False
        children.absorb(self._turn)
        return holds(self._turn, self._branch, self._key, self._condition, self._inside)

    def _wait(self) -> Parked | None:
        turn, branch, watched = self._turn, self._branch, self._inside.watched
        while not self.is_met():
            cancellation, message = branch.cancellation(turn), turn.inbox.peek()
            # An event is for the machine's loop, and signals keep their place behind it.
            if message and not message.is_event and self.comes_first(message, cancellation):
                if parked := self._share_worker():
                    return parked
                if self._apply(message):
                    continue
            elapsed = self._until is not None and self._until <= turn.now()
            if cancellation and not (elapsed and (self._until or 0) < cancellation.at):
                heard = self._hear_out_futures(cancellation)
                if isinstance(heard, Parked):
                    return heard
                if heard is None:
                    continue
                self._record(StepOutcome.CANCELLED, cancellation.stored())
                return None
            if not elapsed:
                return self._park()
            if self._time_out(settled=message is not None or self._arrived is not None):
                return None
        # A future that the cancel has stopped is done too, but it is the cancel that ends the wait.
        is_stopped = not self._is_new and any(map(joins.is_stopped, watched))
        if is_stopped and (cancellation := branch.cancellation(turn)):
            self._record(StepOutcome.CANCELLED, cancellation.stored())
        else:
            self._record(StepOutcome.MET)
        return None

    def _hear_out_futures(self, cancellation: Cancellation) -> Parked | Cancellation | None:
        """Wait for the futures that are under way. None if they ended in spite of the cancel."""
        if not (running := joins.under_way(self._turn, self._inside.watched)):
            return cancellation
        return joins.wait_for(
            self._turn,
            self._branch,
            running,
            lambda: all(step.settled for step in running),
            True,
            partial(self._record, StepOutcome.OPEN),
        )

    def comes_first(self, message: InboxMessage, cancellation: Cancellation | None) -> bool:
        """Whether it beats the deadline and the cancel. Times of sending count, and not ours."""
        if cancellation and cancellation.seq is not None and cancellation.seq < message.seq:
            return False
        if cancellation and cancellation.seq is None and cancellation.at < message.sent_at:
            return False
        if self._arrived is not None:
            return message.seq <= self._arrived
        return self._until is None or message.sent_at <= self._until

    def _share_worker(self) -> Parked | None:
        if not self._turn.slice_is_over():
            return None
        self._record(StepOutcome.OPEN)
        return self._branch.share_worker(self._turn)

    def _apply(self, message: InboxMessage) -> bool:
        try:
            outcome = signals.apply(self._turn, self._branch, self._draft, message)
        except Block:
            if self._branch.cancellation(self._turn) and self._turn.cancel:
                return False  # a bad signal must not hold up a cancel
            raise
        if self._turn.engine.interrupts.struck():
            raise Interrupted
        self._turn.consume(outcome)
        self._turn.note_progress()
        return True

    def _park(self) -> Parked:
        self._record(StepOutcome.OPEN)
        reports = 1 if self._inside.watched else None
        detail = Detail(waiting_for=self._in_words())
        return self._branch.parked(self._turn, Status.WAITING, self._until, detail, reports=reports)

    def _in_words(self) -> str:
        what = "the end of a sleep" if self._condition is None else "a condition"
        return f"{what} ({self._key.place})" if type(self._key.place) is str else what

    def _time_out(self, settled: bool) -> bool:
        """End the wait, if no signal came in time. A later signal shows that, or else the row."""
        self._record(StepOutcome.ELAPSED)
        try:
            settled = settled or self._branch.checkpoint(self._turn, if_no_news=True)
        finally:
            if not settled:
                self._record(StepOutcome.OPEN)
        if settled and not self._is_new:
            lateness = self._turn.now() - (self._until or 0)
            self._turn.engine.observer.timer_fired(self._turn.run, lateness)
        return settled

    def _record(self, outcome: StepOutcome, value: bytes | None = None) -> None:
        definition = self._branch.program.definition if self._site else None
        record = Wait(
            self._key.scope,
            WAIT,
            self._key.place,
            outcome.value,
            self._began,
            max(0, self._turn.now() - self._began),
            value,
            self._until,
            self._draft.changes,
            self._condition is None,
            self._turn.inbox.applied or None,
            self._site or None,
            definition.outline.sites if definition else None,
            self._branch.is_handling,
        )
        self._turn.record(record, urgent=True)


class WaitAmongBranches(LiveWait):
    """A live wait that yields. The scheduler applies the signals, and says how the wait ends."""

    def run(self) -> Yielded | None:
        turn, branch = self._turn, self._branch
        if self._is_new:
            if (cancellation := branch.cancellation(turn)) or self.is_met():
                self.end(cancellation)
                return None
            self._record(StepOutcome.OPEN)
        what, watched = self._in_words(), self._inside.watched
        return _YieldedWait(self._key, what, watched, self._until, self).begin(turn, branch)

    def is_over(self) -> bool:
        return self._is_settled or self.is_met()

    def time_out(self, is_certain: bool) -> bool:
        return self._time_out(is_certain or self._arrived is not None)

    def end(self, cancellation: Cancellation | None) -> None:
        if not self._is_settled:
            outcome = StepOutcome.CANCELLED if cancellation else StepOutcome.MET
            self._record(outcome, cancellation.stored() if cancellation else None)

    @property
    def _is_settled(self) -> bool:
        """A crash may have come between its timeout and its resume."""
        step = self._turn.history.steps.get(self._key)
        return step is not None and step.settled


class _YieldedWait(OpenYield):
    takes_signals = True

    def __init__(
        self, key: Key, what: str, watched: set[Step], until: int | None, wait: WaitAmongBranches
    ) -> None:
        super().__init__(key, what, wait.is_over, watched)
        self.until, self._wait = until, wait

    def comes_first(self, message: InboxMessage, cancellation: Cancellation | None) -> bool:
        return self._wait.comes_first(message, cancellation)

    def time_out(self, is_certain: bool) -> bool:
        return self._wait.time_out(is_certain)

    def end(self, cancellation: Cancellation | None) -> None:
        self._wait.end(cancellation)
