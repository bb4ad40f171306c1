"""Waiting for children, and for other runs.

Children's ends are recorded in order, so whatever is asked of that order needs no record of its
own: replay finds the same winner.
"""

from collections.abc import Callable, Collection, Iterable
from typing import TYPE_CHECKING

from skipper_engine.clock import SECOND
from skipper_engine.errors import Cancelled
from skipper_engine.history.documents import Detail
from skipper_engine.history.records import AWAIT, UNDO, Attempt, StepOutcome, Wait
from skipper_engine.history.steps import Step, label
from skipper_engine.status import Status
from skipper_engine.steps import children, doubts, matching
from skipper_engine.store.rows import DELAYED, Child
from skipper_engine.turn.halts import THE_CANCEL_WAITS, Block
from skipper_engine.turn.turn import Turn

if TYPE_CHECKING:
    from skipper_engine.execution.execution import Cancellation, Flow

_WORTH_LINGERING = SECOND // 200
_LONGEST_LOOK = SECOND // 100
_POLLS = (SECOND // 4, 60 * SECOND)


def await_children(
    flow: "Flow", steps: Collection[Step], enough: Callable[[], bool], every: bool
) -> Cancelled | None:
    """Until `enough()`. With `every`, only the last of `steps`, or a failure, is enough."""
    turn, (key, step) = flow.turn, flow.replay.take(AWAIT, None)

    def mark(outcome: StepOutcome, value: bytes | None = None) -> None:
        turn.record(
            Wait(key.scope, AWAIT, key.place, outcome.value, turn.now(), 0, value), urgent=True
        )

    def before_parking() -> None:
        # Without it, replay would take all that follows the last start for new ground.
        if not is_late and key not in turn.history.steps:
            mark(StepOutcome.OPEN)

    if not (step and step.settled) and not enough():
        is_late = flow.replay.has_unmatched_steps and all(s.late or s.settled for s in steps)
        if not is_late:
            flow.replay.catch_up("waits for a result")
            turn.after_loss = False
        flow.go_live(adds_record=False)
        if cancellation := wait_for(flow, steps, enough, every, before_parking):
            mark(StepOutcome.CANCELLED, cancellation.stored())
            step = turn.history.steps[key]
    if step and step.settled:
        flow.passed(step)
        return flow.cancelled_at(step)
    return None


def wait_for(
    flow: "Flow",
    steps: Collection[Step],
    enough: Callable[[], bool],
    every: bool,
    before_parking: Callable[[], None] = lambda: None,
) -> "Cancellation | None":
    turn, last_news = flow.turn, flow.turn.now()
    decisive: list[Step] | None = None
    is_asked_to_stop = False
    while True:
        if (cancellation := flow.cancellation()) and decisive is None:
            decisive = under_way(turn, steps)
        if children.absorb(turn):
            last_news = turn.now()
        if enough():
            return cancellation if any(map(is_stopped, decisive or ())) else None
        if cancellation:
            running = under_way(turn, decisive or ())
            if not running:
                return cancellation
            if not is_asked_to_stop:
                before_parking()
                flow.checkpoint()  # they may not be stored yet
                # The new run of a retried action doesn't know what its last one left in doubt.
                fresh = {step.child or "" for step in running if not step.doubt}
                children.cancel(turn, fresh, cancellation.reason)
                turn.lease.refresh()
                is_asked_to_stop = True
                continue
        is_fresh = turn.now() - last_news < turn.replay_took > _WORTH_LINGERING
        if is_fresh and not every and not turn.slice_is_over():
            _linger(flow)
            continue
        before_parking()
        pending = {step.child: step for step in steps if not step.settled}
        found = turn.lease.patiently(lambda: turn.engine.store.children.stuck(turn.run))
        stuck = [child for child in found if child.id in pending]
        if stuck and len(stuck) == len(pending):
            block = _blocked_by(flow, pending[stuck[0].id], stuck[0], len(stuck))
            block.holds_up_a_cancel = cancellation is not None
            raise block
        status = Status.COMPENSATING if flow.scope == UNDO else Status.WAITING
        what = (
            str(next(iter(pending.values()))) if len(pending) == 1 else f"{len(pending)} children"
        )
        needed = len(pending) - len(stuck) if every and not cancellation else 1
        detail = Detail(reason=cancellation and THE_CANCEL_WAITS, waiting_for=what)
        flow.park(status, None, detail, cancellable=not cancellation, reports=needed)


def under_way(turn: Turn, steps: Iterable[Step]) -> list[Step]:
    """Those that may be doing what can't be taken back, while the run has something to undo.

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


def poll(
    flow: "Flow",
    action: str,
    arguments: bytes,
    look: Callable[[], tuple[StepOutcome, bytes] | None],
) -> Step:
    """For what no report will announce: a run that is not a child, or a signal's receipt."""
    turn = flow.turn
    key, step = matching.take(flow, action, None, matching.Arguments(arguments))
    while step is None or not step.settled:
        flow.replay.catch_up(f"waits for {label(action, key)}")
        flow.go_live(adds_record=True)
        seen = turn.lease.patiently(look)
        if seen is None and (cancellation := flow.cancellation()):
            seen = StepOutcome.CANCELLED, cancellation.stored()
        if seen:
            made = Attempt(key.scope, action, key.place, seen[0].value, turn.now(), 0, seen[1])
            turn.record(made._replace(arguments=arguments), urgent=True)
            step = turn.history.steps[key]
        else:
            waited = turn.now() - (flow.time or turn.start.at)
            until = turn.now() + min(max(waited // 10, _POLLS[0]), _POLLS[1])
            flow.park(Status.WAITING, until, Detail(waiting_for=label(action, key)))
    return step


def _linger(flow: "Flow") -> None:
    """Parking would cost another replay, so wait for as long as one takes before paying that.

    This is what keeps a stream of quick results from costing a replay each.
    """
    turn = flow.turn
    if turn.new_children:
        flow.checkpoint()
    else:
        turn.engine.clock.sleep(min(turn.replay_took // 4, _LONGEST_LOOK))
        turn.lease.refresh()


def _blocked_by(flow: "Flow", step: Step, child: Child, count: int) -> Block:
    detail = Detail.read(child.detail) if child.detail else Detail()
    others = f", as are {count - 1} more, which retry() also reaches" if count > 1 else ""
    block = Block(
        f"It waits for {step} (run {step.child!r}), which is blocked{others}. {detail.reason}",
        heals=False,
        error=detail.error,
    )
    block.action = child.action or step.last.action.removeprefix(DELAYED)
    block.detail.child, block.awaited = step.child, flow.turn.run.reports + 1
    block.detail.child_revision = child.revision
    return block
