"""Waiting for children and branches.

Children's ends are recorded in order, so whatever is asked of that order needs no record of its
own: replay finds the same winner.
"""

from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass

from skipper_engine.history.documents import Detail
from skipper_engine.history.records import AWAIT, StepOutcome, Wait
from skipper_engine.history.steps import Step
from skipper_engine.status import Status
from skipper_engine.steps import children, doubts, yields
from skipper_engine.steps.branch import Branch, Cancellation, Parked
from skipper_engine.steps.commands import Answer, Command, Done
from skipper_engine.steps.yields import OpenYield
from skipper_engine.store.rows import Child
from skipper_engine.turn.halts import THE_CANCEL_WAITS, BlockedByChild
from skipper_engine.turn.turn import Turn


@dataclass
class AwaitChildren(Command):
    """Waits until `enough()`. With `every`, only the last of `steps`, or a failure, is enough."""

    steps: Collection[Step]
    enough: Callable[[], bool]
    every: bool
    admits_signals = True

    def step(self, turn: Turn, branch: Branch) -> Answer:
        key, step = branch.cursor.take(AWAIT, None)
        if turn.history.switches and (recalled := yields.recalled(branch, key)):
            return recalled
        has_yielded = branch.program.branches.has_yielded(key)

        def mark(outcome: StepOutcome, value: bytes | None = None) -> None:
            record = Wait(key.scope, AWAIT, key.place, outcome.value, turn.now(), 0, value)
            turn.record(record, urgent=True)

        def before_parking() -> None:
            # Without it, replay would take all that follows the last start for new ground.
            if not is_late and key not in turn.history.steps:
                mark(StepOutcome.OPEN)

        is_open = not (step and step.settled)
        is_early = branch.has_company and branch.program.branches.precedes_a_repair(self.steps)
        must_yield = is_open and (has_yielded or is_early or self._meets_a_cancel(turn, branch))
        if must_yield or (is_open and not self.enough()):
            is_late = branch.cursor.has_unmatched_steps and all(
                s.late or s.settled for s in self.steps
            )
            if not is_late:
                branch.cursor.catch_up("waits for a result")
            if not has_yielded:
                branch.go_live(turn, adds_record=False)
            if must_yield or branch.has_company:
                before_parking()
                steps = list(self.steps)
                waiting = OpenYield(key, in_words(steps), self.enough, steps, self.every)
                return waiting.begin(turn, branch)
            if not is_late:
                turn.in_flight.rule_out()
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

    def _meets_a_cancel(self, turn: Turn, branch: Branch) -> bool:
        """Whether a cancel has ended one of the branches first, and is now to land here."""
        if not branch.program.branches.ended or branch.replaying:
            return False
        return bool(branch.cancellation(turn)) and any(map(yields.was_stopped, self.steps))


def in_words(steps: Collection[Step]) -> str:
    pending = [step for step in steps if not step.settled]
    if len(pending) == 1:
        return str(pending[0])
    return f"{len(pending)} {'children' if any(step.child for step in pending) else 'branches'}"


def ask_to_stop(turn: Turn, branch: Branch, running: Iterable[Step], reason: str) -> None:
    branch.checkpoint(turn)  # they may not be stored yet
    # The new run of a retried action doesn't know what its last one left in doubt.
    ids = {step.child or "" for step in running if not step.doubt}
    children.cancel(turn, ids, reason, undo=not turn.waives_undos)
    turn.lease.refresh()


def stuck_among(turn: Turn, ids: Collection[str | None]) -> list[Child]:
    """Those of these children that wait for a person."""
    found = turn.lease.patiently(lambda: turn.engine.store.children.stuck(turn.run))
    turn.engine.faults.after_finding_stuck_children(turn.run)
    return [child for child in found if child.id in ids]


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
        ask_to_stop(turn, branch, running, cancellation.reason)
        cancellation, is_asked_to_stop = branch.cancellation(turn) or cancellation, True
    pending = {step.child: step for step in steps if not step.settled}
    stuck = stuck_among(turn, pending)
    if stuck and len(stuck) == len(pending):
        raise BlockedByChild(pending[stuck[0].id], stuck, turn.run.reports + 1, bool(cancellation))
    needed = len(pending) - len(stuck) if every and not cancellation else 1
    detail = Detail(
        reason=cancellation and THE_CANCEL_WAITS, waiting_for=in_words(pending.values())
    )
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
    """Whether a child was dropped or has failed. Unlike `yields.was_stopped`, for any cause."""
    return step.last.outcome in (StepOutcome.DROPPED, StepOutcome.FAILED)
