"""Waits and sleeps: where signals are applied, deadlines pass and runs park."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from skipper_engine import context
from skipper_engine.codec import failures
from skipper_engine.definitions.functions import truth_of
from skipper_engine.errors import CodecError, DefinitionError
from skipper_engine.history.documents import Detail
from skipper_engine.history.records import MAIN, WAIT, Key, StepOutcome, Wait
from skipper_engine.history.steps import Step, label
from skipper_engine.status import Status
from skipper_engine.steps import children, joins, signals
from skipper_engine.steps.branch import Branch, Cancellation, Mode, Parked
from skipper_engine.steps.commands import Command, Done
from skipper_engine.steps.cursor import is_skippable
from skipper_engine.store.rows import InboxMessage
from skipper_engine.turn.halts import FIX_OR_ROLL_BACK, Block, Interrupted, misfit
from skipper_engine.turn.turn import Turn

Condition = Callable[[], object]
# From the instant at which the wait begins to its deadline.
Deadline = Callable[[int], int | None]


@dataclass(slots=True)
class WaitUntil(Command):
    """`wait_until`, or with no condition a sleep. Its answer is whether the condition held."""

    condition: Condition | None
    deadline: Deadline
    name: str | None
    admits_signals = True

    def step(self, turn: Turn, branch: Branch) -> Done | Parked:
        condition, definition = self.condition, branch.program.definition
        assert definition
        if condition and branch.scope == MAIN and definition.takes_events:
            raise DefinitionError(
                "A machine's handlers and hooks can't call wait_until, because no event is taken "
                "until they return. Make what it waits for a state."
            )
        site = definition.outline.site_at(branch.frame())
        key, step = branch.cursor.take(
            WAIT, self.name, None, partial(_is_the_same_wait, branch, site)
        )
        if step:
            self._check_fit(branch, step, site)
        if step and branch.has_interjections:
            branch.install_interjections(before=step.position)
        is_live = step is None or not step.settled
        if is_live:
            branch.cursor.catch_up(f"reaches {label(WAIT, key)}")
            branch.go_live(turn, adds_record=step is None)
        is_next = bool(branch.cursor.skippable_waits) and install_skipped(turn, branch, step)
        is_next = is_next or step is None or not is_skippable(step)
        if step is None or is_live:
            if parked := LiveWait(turn, branch, key, step, condition, self.deadline, site).run():
                return parked
            step = turn.history.steps[key]
        if is_next:
            branch.program.fields.install(step.last.changes)
        if condition and is_next and not (is_live or step.optional or branch.mode is Mode.REBUILD):
            _check_condition(turn, branch, step, condition)
        branch.passed(step)
        if step.last.outcome == StepOutcome.CANCELLED:
            return Done(branch.cancelled_at(step))
        return Done(step.last.outcome == StepOutcome.MET)

    def _check_fit(self, branch: Branch, step: Step, site: bytes) -> None:
        if isinstance(step.last, Wait) and step.last.sleep != (self.condition is None):
            was, now = ("sleep", "wait_until") if step.last.sleep else ("wait_until", "sleep")
            raise misfit(f"{step} was a {was}, and is now a {now}.")
        if self.name is None and _site_of(step) not in (b"", site):
            _check_site(branch, step, site, self.deadline)


def _site_of(step: Step) -> bytes:
    return (isinstance(step.last, Wait) and step.last.site) or b""


def _is_the_same_wait(branch: Branch, site: bytes, step: Step) -> bool:
    """Whether an optional step is this wait. One outside a handler may have been edited since."""
    if step.handling or _site_of(step) == site:
        return _site_of(step) == site
    assert isinstance(step.last, Wait) and branch.program.definition
    return not branch.program.definition.outline.has_shifted(
        site, _site_of(step), step.last.sites or b""
    )


def _check_site(branch: Branch, step: Step, site: bytes, deadline: Deadline) -> None:
    record = step.last
    assert isinstance(record, Wait) and branch.program.definition
    if record.sleep and deadline(record.began) == record.until:
        return  # one sleep is as good as another of its length
    if branch.program.definition.outline.has_shifted(site, _site_of(step), record.sites or b""):
        raise misfit(
            f"waits were added, removed or reordered, so that another one has taken the place of "
            f"{step}. Put the change behind sk.version()."
        )


def _check_condition(turn: Turn, branch: Branch, step: Step, condition: Condition) -> None:
    """Ask a replayed wait's condition. Even if it timed out, that shows the futures it watched."""
    inside = context.InCondition(context.current(), as_of=step.order)
    if (
        not _holds(turn, branch, step.key, condition, inside)
        and step.last.outcome == StepOutcome.MET
    ):
        raise misfit(
            f"the run went on from {step} because its condition held, and now that is false there. "
            "Put the change behind sk.version()."
        )


def _holds(
    turn: Turn, branch: Branch, key: Key, condition: Condition, inside: context.InCondition
) -> bool:
    try:
        with context.entered(inside):
            return truth_of("It", condition())
    except Exception as error:
        if turn.engine.interrupts.caused(error):
            raise
        problem, stored = str(failures.describe(error)).rstrip("."), failures.encode(error)
        turn.note_error(error, stored)
        raise Block(
            f"The condition of {label(WAIT, key)} raised {problem}. {FIX_OR_ROLL_BACK}",
            error=stored,
        ) from None
    finally:
        branch.program.children.note_awaited(inside.watched)


def install_skipped(turn: Turn, branch: Branch, step: Step | None) -> bool:
    """Signals keep their effect and their order when code drops or moves a named wait.

    False if `step` was itself installed that way, ahead of its call.
    """
    for earlier in branch.cursor.skippable_waits_until(step):
        if earlier is step:
            return True
        branch.program.fields.install(earlier.last.changes)
        if earlier.last.outcome == StepOutcome.OPEN:
            turn.record(earlier.last._replace(outcome=StepOutcome.DROPPED.value))
    return False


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

    def run(self) -> Parked | None:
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
        return _holds(self._turn, self._branch, self._key, self._condition, self._inside)

    def _wait(self) -> Parked | None:
        turn, branch, watched = self._turn, self._branch, self._inside.watched
        while not self.is_met():
            cancellation, message = branch.cancellation(turn), turn.inbox.peek()
            # An event is for the machine's loop, and signals keep their place behind it.
            if message and not message.is_event and self._comes_first(message, cancellation):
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

    def _comes_first(self, message: InboxMessage, cancellation: Cancellation | None) -> bool:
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
        self._turn.inbox.consume(outcome)
        self._turn.note_progress()
        return True

    def _park(self) -> Parked:
        self._record(StepOutcome.OPEN)
        what = "the end of a sleep" if self._condition is None else "a condition"
        name = f" ({self._key.place})" if type(self._key.place) is str else ""
        reports = 1 if self._inside.watched else None
        detail = Detail(waiting_for=what + name)
        return self._branch.parked(self._turn, Status.WAITING, self._until, detail, reports=reports)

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
