"""Rewrites blobs with the newest key, while workers go on.

Each blob says which key it has, so a pass needs no state and can be begun again at any time. A row
is read and written under its lock, and its content stays the same, so its run notices nothing.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import sqlalchemy as sa

from skipper_engine.codec import blob
from skipper_engine.limits import MIB
from skipper_engine.store import schema
from skipper_engine.store.agenda import owner_of
from skipper_engine.store.cipher import PAYLOADS
from skipper_engine.store.database import Database
from skipper_engine.store.queries import Queries, head_of
from skipper_engine.store.schema import agenda, runs

_PAGE = 200
# A batch holds its locks for a moment only, and fits in memory.
_BATCH_ROWS, _BATCH_BYTES = 50, 4 * MIB


class StaleRow(NamedTuple):
    """A row that has a blob which is plain, or is encrypted with an older key."""

    table: sa.Table
    key: dict[str, Any]
    # What its blobs are bound to, and the id of its run or its schedule.
    owner: bytes
    id: str
    size: int


@dataclass
class Rewrite:
    """What has come of some stale rows."""

    done: int
    busy: list[StaleRow]
    unreadable: list[StaleRow]


class Rekeying(Queries[Database]):
    """The reads and writes of `skipper rekey`."""

    def stale(self) -> Iterator[tuple[int, list[StaleRow]]]:
        """Gives how many runs it has looked at, and their stale rows. The agenda comes first."""
        entries = self._stale(agenda, self._here(agenda), *agenda.c["namespace", "kind", "id"])
        yield 0, [StaleRow(agenda, k, owner_of(*k.values()), k["id"], n) for k, n in entries]
        query = sa.select(*runs.c["uid", "id"]).where(self._here(runs))
        query, after = query.order_by(runs.c.id).limit(_PAGE), ""
        while ids := dict(self._all(query.where(runs.c.id > after))):
            yield len(ids), list(self._stale_of(ids))
            after = [*ids.values()][-1]

    def rewrite(self, rows: list[StaleRow]) -> Rewrite:
        whole = Rewrite(0, [], [])
        for batch in _batches(rows):
            part = self._database.transaction(lambda c: self._rewrite(c, batch))  # noqa: B023
            whole = Rewrite(
                whole.done + part.done, whole.busy + part.busy, whole.unreadable + part.unreadable
            )
        return whole

    def _stale_of(self, ids: dict[bytes, str]) -> Iterator[StaleRow]:
        for table in (runs, *schema.BY_UID):
            wanted: sa.ColumnElement[bool] = table.c.uid.in_(list(ids))
            if table is runs:  # which has no index of uids
                wanted = self._here(runs) & runs.c.id.in_(list(ids.values()))
            for key, size in self._stale(table, wanted, *{*table.primary_key, table.c.uid}):
                yield StaleRow(table, key, key["uid"], key.get("id") or ids[key["uid"]], size)

    def _stale(
        self, table: sa.Table, wanted: sa.ColumnElement[bool], *key: sa.Column[Any]
    ) -> list[tuple[dict[str, Any], int]]:
        blobs = _payloads(table)
        is_stale = sa.or_(*(head_of(column) != self._cipher.head for column in blobs))
        sizes = (sa.func.coalesce(sa.func.length(column), 0) for column in blobs)
        rows = self._all(sa.select(*key, *sizes).where(wanted, is_stale))
        return [
            ({c.name: v for c, v in zip(key, r, strict=False)}, sum(r[len(key) :])) for r in rows
        ]

    def _rewrite(self, connection: sa.Connection, batch: list[StaleRow]) -> Rewrite:
        done, busy, unreadable = 0, [], []
        for row in batch:
            query = sa.select(*_payloads(row.table)).filter_by(**row.key)
            found = connection.execute(query.with_for_update(skip_locked=True)).first()
            if found is None:
                is_there = connection.scalar(query.with_only_columns(*row.table.primary_key))
                busy += [row] * (is_there is not None)
                continue
            plain = self._cipher.decrypted(row.owner, found._asdict())
            readable = {n: b for n, b in plain.items() if b and not blob.is_encrypted(b)}
            if readable:
                new = self._parcel(row.owner, readable)
                connection.execute(row.table.update().filter_by(**row.key).values(new.values))
                new.complete(connection, row.table, **row.key)
            if any(plain[name] for name in plain.keys() - readable.keys()):
                unreadable.append(row)
            else:
                done += 1
        return Rewrite(done, busy, unreadable)


def _payloads(table: sa.Table) -> list[sa.Column[Any]]:
    return [column for column in table.c if column.name in PAYLOADS]


def _batches(rows: list[StaleRow]) -> Iterator[list[StaleRow]]:
    batch, size = list[StaleRow](), 0
    for row in rows:
        if batch and (len(batch) == _BATCH_ROWS or size + row.size > _BATCH_BYTES):
            yield batch
            batch, size = [], 0
        batch.append(row)
        size += row.size
    if batch:
        yield batch
