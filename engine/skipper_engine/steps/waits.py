"""Waits and sleeps: where signals are applied, deadlines pass and runs park."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

from skipper_engine import context
from skipper_engine.codec import failures
from skipper_engine.definitions.functions import truth_of
from skipper_engine.errors import Cancelled, CodecError, DefinitionError
from skipper_engine.history.documents import Detail
from skipper_engine.history.records import MAIN, WAIT, Key, StepOutcome, Wait
from skipper_engine.history.steps import Step, label
from skipper_engine.status import Status
from skipper_engine.steps import children, joins, signals
from skipper_engine.steps.cursor import is_skippable
from skipper_engine.steps.fields import Draft
from skipper_engine.store.rows import InboxMessage
from skipper_engine.turn.alerts import ErrorOrigin
from skipper_engine.turn.halts import FIX_OR_ROLL_BACK, Block, Interrupted, misfit

if TYPE_CHECKING:
    from skipper_engine.execution.execution import Cancellation, Flow

Condition = Callable[[], object]
# From the instant at which the wait begins to its deadline.
Deadline = Callable[[int], int | None]


def wait(
    flow: "Flow", condition: Condition | None, deadline: Deadline, name: str | None
) -> bool | Cancelled:
    if condition and flow.scope == MAIN and flow.definition and flow.definition.takes_events:
        raise DefinitionError(
            "A machine's handlers and hooks can't call wait_until, because no event is taken "
            "until they return. Make what it waits for a state."
        )
    site = flow.definition.outline.current_site() if flow.definition else b""
    key, step = flow.replay.take(WAIT, name, None, partial(_is_the_same_wait, flow, site))
    if step and isinstance(step.last, Wait) and step.last.sleep != (condition is None):
        was, now = ("sleep", "wait_until") if step.last.sleep else ("wait_until", "sleep")
        raise misfit(f"{step} was a {was}, and is now a {now}.")
    if step and name is None and _site_of(step) not in (b"", site):
        _check_site(flow, step, site, deadline)
    if step and flow.interjections.matter:
        flow.interjections.before(step.position)
    is_live = step is None or not step.settled
    if is_live:
        flow.replay.catch_up(f"reaches {label(WAIT, key)}")
        flow.go_live(adds_record=step is None)
    is_next = bool(flow.replay.skippable_waits) and install_skipped(flow, step)
    is_next = is_next or step is None or not is_skippable(step)
    if step is None or is_live:
        Waiting(flow, key, step, condition, deadline, site).run()
        step = flow.turn.history.steps[key]
    if is_next:
        flow.fields.install(step.last.changes)
    if condition and is_next and not (is_live or step.optional or flow.rehearsal):
        _check_condition(flow, step, condition)
    flow.passed(step)
    if step.last.outcome == StepOutcome.MET:
        return True
    return flow.cancelled_at(step) if step.last.outcome == StepOutcome.CANCELLED else False


def _site_of(step: Step) -> bytes:
    return (isinstance(step.last, Wait) and step.last.site) or b""


def _is_the_same_wait(flow: "Flow", site: bytes, step: Step) -> bool:
    """Whether an optional step is this wait. One outside a handler may have been edited since."""
    if step.handling or _site_of(step) == site:
        return _site_of(step) == site
    assert isinstance(step.last, Wait) and flow.definition
    return not flow.definition.outline.has_shifted(site, _site_of(step), step.last.sites or b"")


def _check_site(flow: "Flow", step: Step, site: bytes, deadline: Deadline) -> None:
    record = step.last
    assert isinstance(record, Wait) and flow.definition
    if record.sleep and deadline(record.began) == record.until:
        return  # one sleep is as good as another of its length
    if flow.definition.outline.has_shifted(site, _site_of(step), record.sites or b""):
        raise misfit(
            f"waits were added, removed or reordered, so that another one has taken the place of "
            f"{step}. Put the change behind sk.version()."
        )


def _check_condition(flow: "Flow", step: Step, condition: Condition) -> None:
    """It is also asked if the wait timed out, which tells what futures the code was waiting for."""
    inside = context.InCondition("A condition", flow.run_id, flow)
    inside.as_of = step.order
    if not _holds(flow, step.key, condition, inside) and step.last.outcome == StepOutcome.MET:
        raise misfit(
            f"the run went on from {step} because its condition held, and now that is false there. "
            "Put the change behind sk.version()."
        )


def _holds(flow: "Flow", key: Key, condition: Condition, inside: context.InCondition) -> bool:
    try:
        with context.entered(inside):
            return truth_of("It", condition())
    except Exception as error:
        if flow.turn.engine.interrupts.caused(error):
            raise
        problem, stored = str(failures.describe(error)).rstrip("."), failures.encode(error)
        flow.turn.origin = ErrorOrigin.of(error, stored)
        raise Block(
            f"The condition of {label(WAIT, key)} raised {problem}. {FIX_OR_ROLL_BACK}",
            error=stored,
        ) from None
    finally:
        flow.awaited |= inside.watched


def install_skipped(flow: "Flow", step: Step | None) -> bool:
    """Signals keep their effect and their order when code drops or moves a named wait.

    False if `step` was itself installed that way, ahead of its call.
    """
    for earlier in flow.replay.skippable_waits_until(step):
        if earlier is step:
            return True
        flow.fields.install(earlier.last.changes)
        if earlier.last.outcome == StepOutcome.OPEN:
            flow.turn.record(earlier.last._replace(outcome=StepOutcome.DROPPED.value))
    return False


class Waiting:
    def __init__(
        self,
        flow: "Flow",
        key: Key,
        step: Step | None,
        condition: Condition | None,
        deadline: Deadline,
        site: bytes = b"",
    ) -> None:
        self._site = site
        self._flow, self._turn, self._key, self._condition = flow, flow.turn, key, condition
        self._inside = context.InCondition("A condition", flow.run_id, flow)
        self._is_new = step is None
        self._began = step.last.began if step else flow.turn.now()
        self._until = step.last.until if step else deadline(self._began)
        live, flow.live = flow.live, False  # the saved fields are ahead until the draft is made
        self._draft = Draft(flow.fields, step.last.changes if step else None)
        flow.live = live
        # A wait of no length takes all that has arrived, whatever the senders' clocks said.
        self._arrived = self._turn.lease.refresh().inbox if self._until == self._began else None

    def run(self) -> Step | None:
        self._turn.after_loss = False
        applied = self._turn.inbox.applied
        try:
            if self._is_new and (cancellation := self._flow.cancellation()):
                self._record(StepOutcome.CANCELLED, cancellation.stored())
            else:
                self._wait()
        except (Block, CodecError) as error:
            # Keep what signals did, and the deadline that a kept signal has beaten.
            at_signal = isinstance(error, Block) and error.detail.signal
            used_signals = self._turn.inbox.applied != applied
            if at_signal or used_signals or self._key in self._turn.history.steps:
                self._record(StepOutcome.OPEN)
            raise
        self._draft.close()
        return self._turn.history.steps.get(self._key)

    def _wait(self) -> None:
        while not self._is_met():
            cancellation, message = self._flow.cancellation(), self._turn.inbox.peek()
            if message and self._comes_first(message, cancellation) and self._apply(message):
                continue
            elapsed = self._until is not None and self._until <= self._turn.now()
            if cancellation and not (elapsed and (self._until or 0) < cancellation.at):
                if self._hears_out_futures():
                    continue
                return self._record(StepOutcome.CANCELLED, cancellation.stored())
            if not elapsed:
                self._park()
            elif self._time_out(settled=message is not None or self._arrived is not None):
                return None
        # A future that the cancel has stopped is done too, but it is the cancel that ends the wait.
        is_stopped = not self._is_new and any(map(joins.is_stopped, self._inside.watched))
        if is_stopped and (cancellation := self._flow.cancellation()):
            return self._record(StepOutcome.CANCELLED, cancellation.stored())
        self._record(StepOutcome.MET)

    def _hears_out_futures(self) -> bool:
        """Whether it has waited for futures that were under way, and the cancel stopped none."""
        running = joins.under_way(self._turn, self._inside.watched)
        return bool(running) and not joins.wait_for(
            self._flow,
            running,
            lambda: all(step.settled for step in running),
            True,
            partial(self._record, StepOutcome.OPEN),
        )

    def _is_met(self) -> bool:
        if self._condition is None:
            return False
        children.absorb(self._turn)
        return _holds(self._flow, self._key, self._condition, self._inside)

    def _comes_first(self, message: InboxMessage, cancellation: "Cancellation | None") -> bool:
        """By when things were sent, so that it doesn't matter how late the worker is."""
        if cancellation and cancellation.seq is not None and cancellation.seq < message.seq:
            return False
        if cancellation and cancellation.seq is None and cancellation.at < message.sent_at:
            return False
        if self._arrived is not None:
            return message.seq <= self._arrived
        return self._until is None or message.sent_at <= self._until

    def _share_worker(self) -> None:
        if self._turn.slice_is_over():
            self._record(StepOutcome.OPEN)
            self._flow.share_worker()

    def _apply(self, message: InboxMessage) -> bool:
        if message.is_event:
            return False  # it is for the machine's loop, and signals keep their place behind it
        self._share_worker()
        try:
            outcome = signals.apply(self._flow, self._draft, message)
        except Block:
            if self._flow.cancellation() and self._turn.cancel:
                return False  # a bad signal must not hold up a cancel
            raise
        if self._turn.engine.interrupts.struck():
            raise Interrupted
        self._turn.inbox.consume(outcome)
        self._turn.note_progress()
        return True

    def _park(self) -> None:
        self._record(StepOutcome.OPEN)
        what = "the end of a sleep" if self._condition is None else "a condition"
        name = f" ({self._key.place})" if type(self._key.place) is str else ""
        reports = 1 if self._inside.watched else None
        detail = Detail(waiting_for=what + name)
        self._flow.park(Status.WAITING, self._until, detail, reports=reports)

    def _time_out(self, settled: bool) -> bool:
        """Unless a later signal already shows that no earlier one is coming, the row decides."""
        self._record(StepOutcome.ELAPSED)
        try:
            settled = settled or self._flow.checkpoint(if_no_news=True)
        finally:
            if not settled:
                self._record(StepOutcome.OPEN)
        if settled and not self._is_new:
            lateness = self._turn.now() - (self._until or 0)
            self._turn.engine.observer.timer_fired(self._turn.run, lateness)
        return settled

    def _record(self, outcome: StepOutcome, value: bytes | None = None) -> None:
        definition = self._flow.definition if self._site else None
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
            self._flow.handling is not None,
        )
        self._turn.record(record, urgent=True)
