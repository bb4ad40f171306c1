"""Stores what is to happen at a time and is not a run yet."""

from collections.abc import Collection, Iterator
from enum import StrEnum
from typing import Any, NamedTuple

import sqlalchemy as sa

from skipper_engine.codec import blob
from skipper_engine.store.database import Database, Joined
from skipper_engine.store.queries import Queries
from skipper_engine.store.schema import agenda


class EntryKind(StrEnum):
    """What an entry is for. Each kind has ids of its own."""

    SCHEDULE = "schedule"
    DEBOUNCE = "debounce"
    EARLY = "early"


class Entry(NamedTuple):
    """One row of `skipper_agenda`."""

    kind: str
    id: str
    workflow: str
    queue: str
    due_at: int | None = None
    # None only in an entry that has just been made.
    body: bytes | None = None


_PAGE = 200
_HERE = agenda.c.namespace == sa.bindparam("_namespace")
_THIS = sa.and_(_HERE, agenda.c.kind == sa.bindparam("_kind"), agenda.c.id == sa.bindparam("_id"))
_ALL = sa.select(*agenda.c[Entry._fields]).where(_HERE)
_GET = _ALL.where(_THIS)
_UPDATE, _DELETE = agenda.update().where(_THIS), agenda.delete().where(_THIS)
_LOCK_IF_FREE = sa.select(agenda.c.due_at).where(_THIS).with_for_update(skip_locked=True)
_TOUCH = _UPDATE.values(due_at=agenda.c.due_at)
# Kinds that a newer release adds are left to its workers.
IS_KNOWN = agenda.c.kind.in_([sa.literal_column(f"'{kind}'") for kind in EntryKind])
_LOCK_DUE = (
    _ALL.where(agenda.c.due_at <= sa.bindparam("now"), IS_KNOWN)
    .order_by(agenda.c.due_at)
    .limit(sa.bindparam("most", type_=sa.Integer))
    .with_for_update(skip_locked=True)
)


def owner_of(namespace: str, kind: str, id: str) -> bytes:
    """What an entry's body is bound to when it is encrypted, as a run's blobs are to its uid."""
    return blob.pack([namespace, str(kind), id])


def hurry(connection: sa.Connection, namespace: str, kind: str, id: str, now: int) -> None:
    """Make an entry due, as a part of a run's write. It waits for no app that has it locked."""
    this = {"_namespace": namespace, "_kind": kind, "_id": id}
    if connection.execute(_LOCK_IF_FREE, this).first():
        connection.execute(_UPDATE, {**this, "due_at": now})


class Agenda(Queries[Database | Joined]):
    """The operations on the agenda. Those that lock belong inside `Tables.atomically`."""

    def get(self, kind: str, id: str) -> Entry | None:
        return next(iter(self._entries(_GET, self._this(kind, id))), None)

    def among(self, kind: str, ids: Collection[str]) -> list[Entry]:
        return self._entries(_ALL.where(agenda.c.kind == str(kind), agenda.c.id.in_(list(ids))))

    def all(self, kind: str, after: str = "", workflow: str | None = None) -> Iterator[Entry]:
        """Gives them in the order of their ids, reading a page at a time."""
        query = _ALL.where(agenda.c.kind == str(kind)).order_by(agenda.c.id).limit(_PAGE)
        query = query if workflow is None else query.where(agenda.c.workflow == workflow)
        while page := self._entries(query.where(agenda.c.id > after)):
            yield from page
            after = page[-1].id

    def overdue(self, kind: str, due_by: int, most: int) -> list[Entry]:
        query = _ALL.where(agenda.c.kind == str(kind), agenda.c.due_at <= due_by)
        return self._entries(query.order_by(agenda.c.due_at).limit(most))

    def lock(self, kind: str, id: str) -> Entry | None:
        if not self._database.dialect.has_row_locks:
            self._execute(_TOUCH, self._this(kind, id))  # a caller may not have the write lock yet
        return next(iter(self._entries(_GET.with_for_update(), self._this(kind, id))), None)

    def lock_or_add(self, new: Entry) -> Entry:
        insert = self._database.dialect.insert_to_lock(agenda)
        row = {**new._asdict(), "namespace": self._namespace, "kind": str(new.kind)}
        while True:
            self._execute(insert, self._cipher.encrypted(self._owner(new), row))
            if found := self.lock(new.kind, new.id):
                return found

    def lock_due(self, queue: str | None, now: int, most: int) -> list[Entry]:
        query = _LOCK_DUE if queue is None else _LOCK_DUE.where(agenda.c.queue == queue)
        return self._entries(query, {"now": now, "most": most})

    def save(self, entry: Entry) -> None:
        columns = {name: getattr(entry, name) for name in Entry._fields[2:]}
        columns = self._cipher.encrypted(self._owner(entry), columns)
        self._execute(_UPDATE, self._this(entry.kind, entry.id) | columns)

    def delete(self, entry: Entry) -> None:
        self._execute(_DELETE, self._this(entry.kind, entry.id))

    def _this(self, kind: str, id: str) -> dict[str, Any]:
        return {**self._key(id), "_kind": str(kind)}

    def _entries(self, query: sa.Executable, values: dict[str, Any] | None = None) -> list[Entry]:
        rows = self._all(query, {"_namespace": self._namespace, **(values or {})})
        return [self._decrypted(self._owner(row), Entry(*row)) for row in rows]

    def _owner(self, entry: Entry) -> bytes:
        return owner_of(self._namespace, entry.kind, entry.id)

    def _execute(self, statement: sa.Executable, values: dict[str, Any]) -> None:
        self._database.statement(lambda c: c.execute(statement, values))
