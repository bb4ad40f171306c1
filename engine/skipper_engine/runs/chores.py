"""The timed work that belongs to no run: entries of the agenda, and buckets that are due."""

from collections.abc import Callable
from functools import partial

from skipper_engine.clock import SECOND
from skipper_engine.errors import CodecError, DefinitionError, RunConflict
from skipper_engine.host.engine import Engine
from skipper_engine.logs import log
from skipper_engine.runs import debouncing, early, ticking
from skipper_engine.store.agenda import Entry, EntryKind
from skipper_engine.store.lock_waits import impatient
from skipper_engine.store.rows import Run, WakeUp
from skipper_engine.store.store import Tables

_BATCH = 50
_AFTER_A_FAULT = 60 * SECOND
# Each is given a locked entry, and whether to wake new runs at once. It gives the runs it started.
_VISITS: dict[str, Callable[[Engine, Tables, Entry, bool], list[Run]]] = {
    EntryKind.SCHEDULE: ticking.visit,
    EntryKind.DEBOUNCE: debouncing.follow_up,
    EntryKind.EARLY: early.expire,
}


def serve_buckets(engine: Engine) -> int:
    """Serve a batch of the buckets that are due, and give their number."""
    count, wake_ups = engine.store.buckets.serve(engine.timing)
    engine.waker.wake(wake_ups)
    return count


def serve_agenda(engine: Engine, queue: str | None) -> int:
    """Visit a batch of the entries that are due, and give their number."""

    def work(tables: Tables) -> tuple[int, list[WakeUp]]:
        due = tables.agenda.lock_due(queue, engine.clock.now(), _BATCH)
        sends = len(due) < _BATCH  # a crowd is left to the sweeper's window
        return len(due), [one for entry in due for one in _visit(engine, entry, sends, tables)]

    with impatient():
        count, wake_ups = engine.store.atomically(work)
    engine.waker.wake(wake_ups)
    return count


def serve_entry(engine: Engine, kind: str, id: str) -> list[WakeUp]:
    """Visit one entry now, which spares it the wait for a sweep."""
    with impatient():
        if engine.store.agenda.get(kind, id) is None:
            return []
        return engine.store.atomically(partial(_visit_one, engine, kind, id))


def _visit_one(engine: Engine, kind: str, id: str, tables: Tables) -> list[WakeUp]:
    entry = tables.agenda.lock(kind, id)
    return _visit(engine, entry, True, tables) if entry else []


def _visit(engine: Engine, entry: Entry, sends: bool, tables: Tables) -> list[WakeUp]:
    try:
        started = _VISITS[entry.kind](engine, tables, entry, sends)
    except (CodecError, DefinitionError, RunConflict) as error:  # it must not hold up the others
        log.error("The %s entry %r is put off for a minute. %s", entry.kind, entry.id, error)
        tables.agenda.save(entry._replace(due_at=engine.clock.now() + _AFTER_A_FAULT))
        return []
    return [run.wake_up() for run in started if run.sent_at]
