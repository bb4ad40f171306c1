"""The wait of an event loop. It applies signals like any other, and ends at the next event."""

from typing import TYPE_CHECKING

from skipper_engine.errors import Cancelled
from skipper_engine.history.documents import Detail
from skipper_engine.history.records import WAIT, Key, StepOutcome
from skipper_engine.history.steps import Step
from skipper_engine.status import Status
from skipper_engine.steps.waits import Waiting
from skipper_engine.store.rows import InboxMessage
from skipper_engine.turn.halts import Released

if TYPE_CHECKING:
    from skipper_engine.execution.execution import Flow


def receive(flow: "Flow", until: int | None, timing: int) -> InboxMessage | Cancelled | None:
    """The next event, still in the inbox; or None if `until` came first.

    The caller records which it was. This leaves a record only for signals, or for a cancel.
    """
    key, step = flow.replay.take(WAIT, None)
    event = None
    if step is None or step.last.outcome != StepOutcome.CANCELLED:
        flow.go_live(adds_record=False)
        waiting = _Receiving(flow, key, step, until, timing)
        try:
            step, event = waiting.run(), waiting.event
        except Released:
            waiting.take_back_changes()
            raise
    if step:
        flow.fields.install(step.last.changes)
        if step.last.outcome == StepOutcome.CANCELLED:
            return flow.cancelled_at(step)
    return event


def recall(flow: "Flow") -> None:
    """For a wait that has ended: what signals did during it."""
    if flow.replay.has_unmatched_steps and (step := flow.replay.take(WAIT, None)[1]):
        flow.fields.install(step.last.changes)


class _Receiving(Waiting):
    def __init__(
        self, flow: "Flow", key: Key, step: Step | None, until: int | None, timing: int
    ) -> None:
        super().__init__(flow, key, step, None, lambda began: None)
        # Today's deadline and not the recorded one, so that a deploy can move it.
        self._until, self._arrived = until, None
        # Even a cancel that is already there waits for what came before it.
        self._is_new = False
        self._timing = timing
        self.event: InboxMessage | None = None

    def take_back_changes(self) -> None:
        """For a flow that is resumed: it installs the recorded ones, as a replay does."""
        self._draft.close()

    def _is_met(self) -> bool:
        self._share_worker()
        message = self._turn.inbox.peek()
        if message and message.is_event and self._comes_first(message, self._flow.cancellation()):
            self.event = message
        return self.event is not None

    def _park(self) -> None:
        self._record(StepOutcome.OPEN)
        self._flow.park(
            Status.WAITING, self._until, Detail(waiting_for="an event"), timing=self._timing
        )

    def _record(self, outcome: StepOutcome, value: bytes | None = None) -> None:
        # It stays open, because only the caller's own record can say that it has ended.
        if outcome == StepOutcome.CANCELLED:
            super()._record(outcome, value)
        elif self._key in self._turn.history.steps or self._draft.changes:
            super()._record(StepOutcome.OPEN)
