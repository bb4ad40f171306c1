"""Waiting for children.

Children's ends are recorded in order, so whatever is asked of that order needs no record of its
own: replay finds the same winner.
"""

from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass

from skipper_engine.history.documents import Detail
from skipper_engine.history.records import AWAIT, StepOutcome, Wait
from skipper_engine.history.steps import Step
from skipper_engine.status import Status
from skipper_engine.steps import children, doubts
from skipper_engine.steps.branch import Branch, Cancellation, Parked
from skipper_engine.steps.commands import Command, Done
from skipper_engine.turn.halts import THE_CANCEL_WAITS, BlockedByChild
from skipper_engine.turn.turn import Turn


@dataclass
class AwaitChildren(Command):
    """Waits until `enough()`. With `every`, only the last of `steps`, or a failure, is enough."""

    steps: Collection[Step]
    enough: Callable[[], bool]
    every: bool
    admits_signals = True

    def step(self, turn: Turn, branch: Branch) -> Done | Parked:
        key, step = branch.cursor.take(AWAIT, None)

        def mark(outcome: StepOutcome, value: bytes | None = None) -> None:
            record = Wait(key.scope, AWAIT, key.place, outcome.value, turn.now(), 0, value)
            turn.record(record, urgent=True)

        def before_parking() -> None:
            # Without it, replay would take all that follows the last start for new ground.
            if not is_late and key not in turn.history.steps:
                mark(StepOutcome.OPEN)

        if not (step and step.settled) and not self.enough():
            is_late = branch.cursor.has_unmatched_steps and all(
                s.late or s.settled for s in self.steps
            )
            if not is_late:
                branch.cursor.catch_up("waits for a result")
                turn.in_flight.rule_out()
            branch.go_live(turn, adds_record=False)
            stop = wait_for(turn, branch, self.steps, self.enough, self.every, before_parking)
            if isinstance(stop, Parked):
                return stop
            if stop:
                mark(StepOutcome.CANCELLED, stop.stored())
                step = turn.history.steps[key]
        if step and step.settled:
            branch.passed(step)
            return Done(branch.cancelled_at(step))
        return Done()


def wait_for(
    turn: Turn,
    branch: Branch,
    steps: Collection[Step],
    enough: Callable[[], bool],
    every: bool,
    before_parking: Callable[[], None] = lambda: None,
) -> Parked | Cancellation | None:
    """Wait for children. Gives None once there is `enough()`, or the cancel that came first."""
    cancellation = branch.cancellation(turn)
    decisive = under_way(turn, steps) if cancellation or turn.start.deadline else []
    is_asked_to_stop = False
    while True:
        children.absorb(turn)
        if enough():
            # A worker whose clock is ahead may have stopped them for the run's timeout.
            ends = [s.last.ended for s in decisive if is_stopped(s)]
            return (cancellation or branch.cancellation(turn, max(ends))) if ends else None
        running = under_way(turn, decisive) if cancellation else []
        if cancellation and not running:
            return cancellation
        before_parking()
        if is_asked_to_stop or not cancellation:
            break
        branch.checkpoint(turn)  # they may not be stored yet
        # The new run of a retried action doesn't know what its last one left in doubt.
        children.cancel(turn, {s.child or "" for s in running if not s.doubt}, cancellation.reason)
        turn.lease.refresh()
        cancellation, is_asked_to_stop = branch.cancellation(turn) or cancellation, True
    pending = {step.child: step for step in steps if not step.settled}
    found = turn.lease.patiently(lambda: turn.engine.store.children.stuck(turn.run))
    turn.engine.faults.after_finding_stuck_children(turn.run)
    stuck = [child for child in found if child.id in pending]
    if stuck and len(stuck) == len(pending):
        raise BlockedByChild(pending[stuck[0].id], stuck, turn.run.reports + 1, bool(cancellation))
    what = str(next(iter(pending.values()))) if len(pending) == 1 else f"{len(pending)} children"
    needed = len(pending) - len(stuck) if every and not cancellation else 1
    detail = Detail(reason=cancellation and THE_CANCEL_WAITS, waiting_for=what)
    return branch.parked(
        turn, Status.WAITING, None, detail, cancellable=not cancellation, reports=needed
    )


def under_way(turn: Turn, steps: Iterable[Step]) -> list[Step]:
    """The children that may be doing what can't be taken back, while the run has something to undo.

    A cancel goes to them first. If it is too late there, the code gets their results and goes on.
    """
    notice, history = turn.cancel, turn.history
    if notice and (notice.force or not notice.compensate):
        return []
    running = [s for s in steps if not s.settled and s.position not in history.cleared]
    at_stake = turn.start.has_stakes or history.undoable - {step.position for step in running}
    return [s for s in running if s.is_workflow or not doubts.has_undo(s)] if at_stake else []


def is_stopped(step: Step) -> bool:
    return step.last.outcome in (StepOutcome.DROPPED, StepOutcome.FAILED)
