"""Runs that keep losing their worker, and may be what kills it."""

from skipper_engine import limits
from skipper_engine.codec import failures
from skipper_engine.history.documents import Detail
from skipper_engine.history.records import Ending, StepOutcome
from skipper_engine.status import Status
from skipper_engine.turn.halts import RETRY_OR_RESOLVE, Block
from skipper_engine.turn.transitions import Finish
from skipper_engine.turn.turn import Turn

# Two more than block it, so that one crash that is not its own doesn't keep it from being undone.
TOO_LARGE = limits.LOST_LEASES + 2


def block(turn: Turn) -> Block:
    step = next(
        (s for s in turn.history.steps.values() if s.last.outcome == StepOutcome.LOST), None
    )
    where = f" in {step}" if step else ""
    cause = Detail.read(turn.run.detail).error if turn.run.detail else None
    last = f", last by {str(failures.summary(cause)).rstrip('.')}" if cause else ""
    return Block(
        f"The run was cut short {limits.LOST_LEASES} times in a row{where}{last}. It may be "
        "killing its process, or running into a time limit or a memory limit. "
        + (RETRY_OR_RESOLVE if step else "Fix the cause, then call retry()."),
        heals=False,
        step=step,
    )


def give_up_unread(turn: Turn) -> None:
    """Block or end a run without its history, since even a trimmed one kills the process."""
    turn.read_start()
    ending = turn.run.ending or Status.CANCELLED.value
    while (notice := turn.cancel) and notice.force and not notice.compensate:
        if ending == Status.COMPLETED:
            break  # its result is in the history
        if turn.commit(Finish(Ending(ending, turn.now(), reason=notice.reason), if_no_news=True)):
            return
    raise Block(
        "Every worker that loads this run's history dies, so it may be too large for their memory. "
        "Give them more and call retry(), or end the run, with nothing undone and its children "
        "left running, with cancel(force=True, compensate=False).",
        heals=False,
    )
