"""Getting a leased run's history into memory."""

from collections.abc import Callable

from skipper_engine import limits
from skipper_engine.history.log import History
from skipper_engine.history.records import Record
from skipper_engine.store.rows import DELAYED, Run
from skipper_engine.turn.lease import Lease
from skipper_engine.turn.trimming import trim_for_ending


def history_of(lease: Lease) -> History:
    return _for_an_ending(lease) or read(lease, lease.run)


def read(lease: Lease, run: Run, trim: Callable[[Record], Record] | None = None) -> History:
    """Read the history of the leased run, or of a descendant."""
    if not run.segments:
        return History((), run.history)
    segments = lease.engine.store.runs.segments
    return lease.patiently(lambda: History(segments(run), run.history, trim))


def catch_up(lease: Lease, history: History, segments: int) -> bool:
    """Add what was stored since `history` had that many segments. False if it can't be."""
    run = lease.run
    if not run.history or run.segments < segments:
        return False
    first = segments - (not history.has_tail)
    later = lease.patiently(lambda: list(lease.engine.store.runs.segments(run, first)))
    return history.catch_up(later, run.history)


def _for_an_ending(lease: Lease) -> History | None:
    """A trimmed history, if no code is to be replayed. Its size may be what kills the process."""
    run = lease.run
    is_poisoned = run.lost >= limits.LOST_LEASES
    if run.workflow.startswith(DELAYED) or not (is_poisoned or (run.ending and run.cancel)):
        return None
    history = read(lease, run, trim_for_ending)
    return history if is_poisoned or (history.ending and not history.ending.replays) else None
