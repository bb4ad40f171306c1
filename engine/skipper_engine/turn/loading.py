"""Getting a leased run's history into memory: from a machine at rest, or from the store."""

from collections.abc import Callable

from skipper_engine import limits
from skipper_engine.definitions.workflow import WORKFLOWS
from skipper_engine.execution.cache import Rest
from skipper_engine.history.log import History
from skipper_engine.history.records import Record
from skipper_engine.store.rows import DELAYED, Run
from skipper_engine.turn.lease import Lease
from skipper_engine.turn.trimming import trim_for_ending


def history_of(lease: Lease) -> tuple[History, Rest | None]:
    """Also gives where this process left the run, if the history was had from there."""
    resting = lease.engine.resting
    rest = resting.take(lease.run) if resting else None
    if rest and _catches_up(lease, rest):
        return rest.history, rest
    return _for_an_ending(lease) or read(lease, lease.run), None


def read(lease: Lease, run: Run, trim: Callable[[Record], Record] | None = None) -> History:
    """That of the leased run, or of a descendant."""
    if not run.segments:
        return History((), run.history)
    segments = lease.engine.store.runs.segments
    return lease.patiently(lambda: History(segments(run), run.history, trim))


def _catches_up(lease: Lease, rest: Rest) -> bool:
    run = lease.run
    is_same_code = rest.definition is WORKFLOWS.get(run.workflow)
    if not (is_same_code and run.history and run.segments >= rest.segments):
        return False
    first = rest.segments - (not rest.history.has_tail)
    later = lease.patiently(lambda: list(lease.engine.store.runs.segments(run, first)))
    return rest.history.catch_up(later, run.history)


def _for_an_ending(lease: Lease) -> History | None:
    """A trimmed one, if no code is to be replayed. It may be its size that kills the process."""
    run = lease.run
    is_poisoned = run.lost >= limits.LOST_LEASES
    if run.workflow.startswith(DELAYED) or not (is_poisoned or (run.ending and run.cancel)):
        return None
    history = read(lease, run, trim_for_ending)
    return history if is_poisoned or (history.ending and not history.ending.replays) else None
