"""The wait of an event loop. It applies signals like any other, and ends at the next event."""

from typing import cast

from skipper_engine.errors import Cancelled
from skipper_engine.history.documents import Detail
from skipper_engine.history.records import WAIT, Key, StepOutcome
from skipper_engine.history.steps import Step
from skipper_engine.status import Status
from skipper_engine.steps.branch import Branch, Parked
from skipper_engine.steps.live_wait import LiveWait
from skipper_engine.store.rows import InboxMessage
from skipper_engine.turn.turn import Turn


def receive(
    turn: Turn, branch: Branch, until: int | None, timing: int
) -> InboxMessage | Cancelled | Parked | None:
    """The next event, still in the inbox; or None if `until` came first.

    The caller records which it was. This leaves a record only for signals, or for a cancel.
    """
    key, step = branch.cursor.take(WAIT, None)
    event = None
    if step is None or step.last.outcome != StepOutcome.CANCELLED:
        branch.go_live(turn, adds_record=False)
        wait = EventWait(turn, branch, key, step, until, timing)
        if parked := wait.run():
            return cast(Parked, parked)  # a machine has no branches between its entries
        step, event = turn.history.steps.get(key), wait.event
    if step:
        branch.program.fields.install(step.last.changes)
        if step.last.outcome == StepOutcome.CANCELLED:
            return branch.cancelled_at(step)
    return event


def recall(branch: Branch) -> None:
    """Install what signals did during such a wait that has ended."""
    if branch.cursor.has_unmatched_steps and (step := branch.cursor.take(WAIT, None)[1]):
        branch.program.fields.install(step.last.changes)


class EventWait(LiveWait):
    """A live wait whose condition is that an event comes first in the inbox."""

    def __init__(
        self,
        turn: Turn,
        branch: Branch,
        key: Key,
        step: Step | None,
        until: int | None,
        timing: int,
    ) -> None:
        super().__init__(turn, branch, key, step, None, lambda began: None)
        # Today's deadline and not the recorded one, so that a deploy can move it.
        self._until, self._arrived = until, None
        # Even a cancel that is already there waits for what came before it.
        self._is_new = False
        self._timing = timing
        self.event: InboxMessage | None = None

    def is_met(self) -> bool:
        turn, message = self._turn, self._turn.inbox.peek()
        if (
            message
            and message.is_event
            and self.comes_first(message, self._branch.cancellation(turn))
        ):
            self.event = message
        return self.event is not None

    def _wait(self) -> Parked | None:
        return self._share_worker() or super()._wait()

    def _park(self) -> Parked:
        self._record(StepOutcome.OPEN)
        detail = Detail(waiting_for="an event")
        return self._branch.parked(
            self._turn, Status.WAITING, self._until, detail, timing=self._timing
        )

    def _record(self, outcome: StepOutcome, value: bytes | None = None) -> None:
        # It stays open, because only the caller's own record can say that it has ended.
        if outcome == StepOutcome.CANCELLED:
            super()._record(outcome, value)
        elif self._key in self._turn.history.steps or self._draft.changes:
            super()._record(StepOutcome.OPEN)
