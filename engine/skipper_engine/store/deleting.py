"""Deletes runs, with all that belongs to them."""

from collections.abc import Callable, Collection, Iterator
from typing import Any, NamedTuple

import sqlalchemy as sa

from skipper_engine.store import erasures, schema
from skipper_engine.store.database import Database
from skipper_engine.store.erasures import Eraser
from skipper_engine.store.queries import OUTLINE, Queries
from skipper_engine.store.rows import Run, retired_id
from skipper_engine.store.schema import (
    BY_UID,
    agenda,
    buckets,
    limits,
    pauses,
    permits,
    runs,
    tags,
)

# No index has a parent's children in order, so each page sorts them. Large pages keep that rare.
_CHILDREN_AT_ONCE = 10_000


class Deletable(NamedTuple):
    """A finished run that is to be deleted."""

    id: str
    uid: bytes
    parent: bytes | None
    # The id that the run of its canvas reply has, if there is such a run.
    reply: str | None
    # As it was read. A run that has been rerun since stays, or its rerun could not be found.
    rerun: str | None


class Deleting(Queries[Database]):
    """The reads and deletes of a purge. `client.purging` decides what goes."""

    def runs(self, ids: Collection[str | None]) -> list[Run]:
        """Gives the runs that have these ids, without their payloads."""
        query = sa.select(*OUTLINE).where(self._here(runs), runs.c.id.in_(list(ids)))
        return [self._run(row) for row in self._all(query)] if ids else []

    def earlier(self, id: str) -> list[Run]:
        """Gives the runs that had this id until a restart or a rerun took it over."""
        found = self.beginning_with(retired_id(id, b""))
        return [run for run in found if run.id == retired_id(id, run.uid)]

    def beginning_with(self, prefix: str) -> list[Run]:
        """Gives the runs in whose ids a digit, or a hex digit, follows the prefix."""
        query = sa.select(*OUTLINE).where(self._here(runs))
        query = query.where(runs.c.id > prefix, runs.c.id < prefix + "g")
        return [self._run(row) for row in self._all(query)]

    def children(self, parents: Collection[bytes]) -> Iterator[str]:
        """Gives the ids of the children of the runs with these uids, of every generation."""
        query = sa.select(*runs.c["id", "uid"]).where(runs.c.parent.in_(parents))
        query = query.order_by(runs.c.uid).limit(_CHILDREN_AT_ONCE)
        page = self._all(query) if parents else ()
        while page:
            yield from (row.id for row in page)
            is_full = len(page) == _CHILDREN_AT_ONCE
            page = self._all(query.where(runs.c.uid > page[-1].uid)) if is_full else ()

    def finished(self, deletable: Collection[Deletable], eraser: Eraser | None = None) -> int:
        """Delete these in one transaction, and give how many it deleted.

        It skips what others have locked, and each run that would leave a descendant behind.
        """
        chosen = {run.id: run for run in deletable}
        lock = sa.select(*runs.c["id", "uid", "rerun"])
        lock = lock.where(self._here(runs), runs.c.id.in_(chosen))

        def work(connection: sa.Connection) -> int:
            rows = connection.execute(lock.with_for_update(skip_locked=True)).all()
            # Since it was read, another process may have purged a run and used its id again.
            found = ((chosen[id], (uid, rerun)) for id, uid, rerun in rows)
            locked = {run.uid: run for run, now in found if now == (run.uid, run.rerun)}
            going = self._leaving_nothing(connection, locked)
            for table in BY_UID:
                connection.execute(table.delete().where(table.c.uid.in_(going)))
            ids = [run.id for run in going.values()]
            for table in (tags, runs):
                connection.execute(table.delete().where(self._here(table), table.c.id.in_(ids)))
            if eraser:
                erasures.count(connection, self._namespace, eraser, "runs", len(going))
            return len(going)

        return self._database.transaction(work) if chosen else 0

    def _leaving_nothing(
        self, connection: sa.Connection, locked: dict[bytes, Deletable]
    ) -> dict[bytes, Deletable]:
        """Keeps the runs whose descendants are gone or going. A finished run gets no new ones."""
        left_out = runs.c.uid.not_in(locked)
        children = sa.select(runs.c.parent).where(runs.c.parent.in_(locked), left_out).distinct()
        staying: list[bytes | None] = list(connection.scalars(children))
        replied = {run.reply: run.uid for run in locked.values() if run.reply}
        replies = sa.select(runs.c.id).where(self._here(runs), runs.c.id.in_(replied), left_out)
        staying += [replied[id] for id in connection.scalars(replies)]
        going = dict(locked)
        for uid in staying:
            if uid in going:
                staying.append(going.pop(uid).parent)
        return going

    def everything(self) -> None:
        """Deletes all that is in the namespace, after a test."""
        self._database.transaction(lambda c: erase(c, lambda name: name == self._namespace))


def erase(connection: sa.Connection, matches: Callable[[Any], Any]) -> None:
    """Deletes all that is in the namespaces for whose column `matches` holds."""
    uids = sa.select(runs.c.uid).where(matches(runs.c.namespace))
    for table in (*BY_UID, permits):
        connection.execute(table.delete().where(table.c.uid.in_(uids)))
    for table in (tags, pauses, buckets, limits, agenda, schema.erasures, runs):
        connection.execute(table.delete().where(matches(table.c.namespace)))
