"""Keeps the record of erasures, and deletes what they cover besides runs."""

from typing import NamedTuple

import sqlalchemy as sa

from skipper_engine.store.agenda import Entry, EntryKind
from skipper_engine.store.database import Database
from skipper_engine.store.queries import Queries
from skipper_engine.store.rows import EARLY
from skipper_engine.store.schema import agenda, erasures, inbox, runs


class Eraser(NamedTuple):
    """One erasure, whose row counts each delete in the transaction of that delete."""

    number: int
    at: int
    who: str


def count(
    connection: sa.Connection, namespace: str, eraser: Eraser, what: str, deleted: int
) -> None:
    if not deleted:
        return
    this = erasures.update().filter_by(namespace=namespace, number=eraser.number)
    if not connection.execute(this.values({what: erasures.c[what] + deleted})).rowcount:
        counts = {"runs": 0, "signals": 0, "schedules": 0, what: deleted}
        connection.execute(
            erasures.insert(), {"namespace": namespace, **eraser._asdict(), **counts}
        )


class Erasures(Queries[Database]):
    """`Deleting` deletes the runs themselves."""

    def latest(self, most: int) -> list[tuple[int, str, int, int, int]]:
        query = sa.select(*erasures.c["at", "who", "runs", "signals", "schedules"])
        query = query.where(self._here(erasures)).order_by(erasures.c.at.desc()).limit(most)
        return [tuple(row) for row in self._all(query)]

    def count_early(self, id: str) -> int:
        uid = self._placeholder(id).scalar_subquery()
        return int(self._all(sa.select(sa.func.count()).where(inbox.c.uid == uid))[0][0])

    def delete(self, entry: Entry, eraser: Eraser) -> int:
        """Delete an entry of the agenda. Gives how many early signals or schedules have gone."""

        def work(connection: sa.Connection) -> int:
            signals = self._delete_early(connection, entry.id) if is_early else 0
            this = agenda.delete().where(self._here(agenda)).filter_by(id=entry.id)
            deleted = connection.execute(this.filter_by(kind=str(entry.kind))).rowcount
            schedules = deleted * (entry.kind == EntryKind.SCHEDULE)
            count(connection, self._namespace, eraser, "signals", signals)
            count(connection, self._namespace, eraser, "schedules", schedules)
            return signals + schedules

        is_early = entry.kind == EntryKind.EARLY
        return self._database.transaction(work)

    def _delete_early(self, connection: sa.Connection, id: str) -> int:
        if (uid := connection.scalar(self._placeholder(id).with_for_update())) is None:
            return 0
        connection.execute(runs.delete().where(self._here(runs), runs.c.id == id))
        return connection.execute(inbox.delete().where(inbox.c.uid == uid)).rowcount

    def _placeholder(self, id: str) -> sa.Select[tuple[bytes]]:
        return sa.select(runs.c.uid).where(self._here(runs)).filter_by(id=id, status=EARLY)
