"""Signals that may come before their run. `store.placeholders` says how they are kept."""

from collections.abc import Callable
from dataclasses import replace

from skipper_engine.clock import SECOND, after
from skipper_engine.definitions.workflow import Definition
from skipper_engine.history.documents import Start
from skipper_engine.host.engine import Engine
from skipper_engine.runs import creating
from skipper_engine.store.agenda import Entry, EntryKind
from skipper_engine.store.rows import EARLY, EARLY_WORKFLOW, Delivery, Run
from skipper_engine.store.store import Tables


def signal(
    engine: Engine,
    tables: Tables,
    definition: Definition,
    id: str,
    message: tuple[str, bytes],
    once: str | None,
    keep_for: int | None,
) -> Delivery:
    """Send a signal. With `keep_for`, it waits that long for a run that is not there yet."""
    name, body = message
    now, interjects = engine.clock.now(), name in definition.interjecting
    expires_at = None if keep_for is None else after(now, keep_for)

    def send(to: Tables) -> Delivery:
        return to.inboxes.signal(id, definition.name, name, body, once, now, interjects, expires_at)

    if expires_at is None:
        return send(tables)
    start = Start(input=b"", at=now, caller=definition.name).seal()
    queue, uid = creating.queue_of(engine, definition, None), engine.clock.new_uid(id)
    placeholder = Run(id, uid, EARLY_WORKFLOW, queue, EARLY, now, now, start)
    entry = Entry(EntryKind.EARLY, id, definition.name, queue, expires_at)
    return tables.atomically(lambda inside: _keep(inside, replace(placeholder), entry, send))


def _keep(
    tables: Tables, placeholder: Run, new: Entry, send: Callable[[Tables], Delivery]
) -> Delivery:
    is_early = tables.runs.lock_or_add(placeholder).status == EARLY
    delivery = send(tables)
    if is_early:
        entry = tables.agenda.lock_or_add(new)
        tables.agenda.save(new._replace(due_at=min(entry.due_at or 0, new.due_at or 0)))
    return delivery


def expire(engine: Engine, tables: Tables, entry: Entry, sends: bool) -> list[Run]:
    """Drop the entry's expired signals, and the entry once none is left. It starts no run."""
    now, due_at = engine.clock.now(), None
    # Senders lock the placeholder first, so waiting for it here could deadlock.
    run = tables.runs.lock(entry.id, if_free=True)
    if run is None and tables.runs.header(entry.id):
        due_at = now + SECOND
    elif run and run.status == EARLY:
        due_at = tables.runs.expire(run, now)
    if due_at:
        tables.agenda.save(entry._replace(due_at=due_at))
    else:
        tables.agenda.delete(entry)
    return []
