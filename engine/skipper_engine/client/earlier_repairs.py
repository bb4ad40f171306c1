"""Checks whether a repair that names no step could mean one that is already dealt with."""

from collections.abc import Iterator
from itertools import islice

from skipper_engine.client.run_lists import RunList
from skipper_engine.history.documents import Repair, Start
from skipper_engine.history.log import History
from skipper_engine.history.records import UNDO, Attempt, StepOutcome, key_of
from skipper_engine.history.steps import INQUIRY, STUCK, Step
from skipper_engine.runs.reading import detail_of, fetch
from skipper_engine.store.listing import Filter
from skipper_engine.store.rows import Run
from skipper_engine.store.store import Store

_MOST_RUNS = 1000
_REPAIRED = frozenset({StepOutcome.RESET, StepOutcome.RESOLVED})
_BLOCKING = STUCK | {StepOutcome.UNEXPECTED}


def ambiguity(store: Store, id: str, action: str | None) -> str | None:
    """Says why the stuck step may not be the one that is meant, or gives None if it must be.

    A run shows its children's troubles as its own, so their repairs count too. With `action`,
    the person has ruled out the steps of any other action.
    """
    stuck = top = fetch(store, id, None)
    while child := (detail := detail_of(stuck)).child:
        stuck = fetch(store, child, None)
        if stuck.revision != detail.child_revision:
            return None  # the parent is behind its child, and the repair is refused for that
    for count, run in enumerate(_family(store, top)):
        if count == _MOST_RUNS:
            return "it has too many descendants to look through for earlier repairs"
        where = "" if run is top else f" of run {run.id!r}"
        for step in _repaired(store, run, detail_of(run).step if run.id == stuck.id else None):
            if action in (None, step.last.action):
                return f"somebody has already dealt with an earlier step{where}, {step}"
        if run.generation and _was_repaired_before(store, run):
            return f"somebody has already repaired an earlier generation{where}"
    return None


def _family(store: Store, run: Run) -> Iterator[Run]:
    waiting = [run]
    while waiting:
        yield (run := waiting.pop())
        ids = islice(RunList(store, Filter(equal={"parent": run.uid})).ids(), _MOST_RUNS)
        waiting += filter(None, map(store.runs.get, ids))


def _repaired(store: Store, run: Run, stuck_at: int | None) -> Iterator[Step]:
    """Gives the other steps that were retried, resolved, or cancelled while they were blocked."""
    history = History(store.runs.segments(run), run.history)
    telling = _REPAIRED | _BLOCKING if run.cancel else _REPAIRED
    for record in history.records:
        if isinstance(record, Attempt) and record.outcome in telling:
            step = history.steps[key_of(*record[:3])]
            # An inquiry is the same call again, so a result for one is a result for the other.
            inquiry = history.steps.get(key_of(UNDO, "", f"{step.position}{INQUIRY}"), step)
            if stuck_at not in (step.position, inquiry.position):
                yield step


def _was_repaired_before(store: Store, run: Run) -> bool:
    """Looks in the notes of signed repairs, since earlier generations' histories are gone."""
    began, notes = Start.read(run.start).at, map(Repair.read, store.runs.repairs(run))
    return any(note.name in ("retry", "resolve") and note.at <= began for note in notes)
