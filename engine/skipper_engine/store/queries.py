"""Holds what the store's groups of operations share: their base, and the columns of a `Run`."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import fields, replace
from typing import Any, Generic, NamedTuple, TypeVar

import sqlalchemy as sa

from skipper_engine.codec import blob
from skipper_engine.store.cipher import Cipher
from skipper_engine.store.database import Database, Joined
from skipper_engine.store.mysql_chunks import Parcel, parcel
from skipper_engine.store.rows import Run
from skipper_engine.store.schema import PAUSES, THIS_RUN, runs

D = TypeVar("D", bound=Database | Joined)
Row = TypeVar("Row", bound=NamedTuple)

# In the order of the fields of `Run`, whose last are `PAUSES` and `PROGRESS`.
COLUMNS = [runs.c[field.name] for field in fields(Run)[:-2]]
PAYLOADS = ("start", "state", "history", "detail")
# A run without those.
OUTLINE = [sa.null().label(c.name) if c.name in PAYLOADS else c for c in COLUMNS]
GET = sa.select(*COLUMNS, PAUSES).where(THIS_RUN)
_LOCK_AT_ONCE = sa.select(runs.c.epoch).where(THIS_RUN).with_for_update(nowait=True)


class Queries(Generic[D]):
    """A group of operations on one namespace. `D` says whether an app's transaction will do."""

    def __init__(self, database: D, namespace: str, cipher: Cipher) -> None:
        self._database = database
        self._namespace = namespace
        self._cipher = cipher

    def refuse_if_held(self, id: str | None) -> None:
        """Raises `RowHeld` at once, where a write to the run would first wait for a moment."""
        if self._database.dialect.has_row_locks:
            self._all(_LOCK_AT_ONCE, self._key(id))

    def _all(self, query: sa.Executable, values: Mapping[str, Any] | None = None) -> Sequence[Any]:
        return self._database.statement(lambda c: c.execute(query, values).all())

    def _key(self, id: str | None) -> dict[str, Any]:
        """Gives the parameters of `THIS_RUN`."""
        return {"_namespace": self._namespace, "_id": id}

    def _keys(self, ids: Collection[str]) -> dict[str, Any]:
        """Gives the parameters of `THESE_RUNS`."""
        return {"_namespace": self._namespace, "_ids": list(ids)}

    def _here(self, table: sa.Table) -> sa.ColumnElement[bool]:
        """Gives the condition for the table's rows in this namespace."""
        return table.c.namespace == self._namespace

    def _run(self, row: Sequence[Any]) -> Run:
        """Makes a run of a row that has `COLUMNS`."""
        run = Run(*row)
        if self._cipher:
            blobs = {name: getattr(run, name) for name in (*PAYLOADS, "cancel", "progress")}
            return replace(run, **self._cipher.decrypted(run.uid, blobs))
        return run

    def _only_run(self, result: sa.CursorResult[Any]) -> Run | None:
        # Fetching all of it is what ends SQLite's statement, and so commits it.
        rows: Sequence[Any] = result.all()
        return self._run(rows[0]) if rows else None

    def _decrypted(self, uid: bytes, row: Row) -> Row:
        return row._replace(**self._cipher.decrypted(uid, row._asdict())) if self._cipher else row

    def _parcel(self, uid: bytes, values: dict[str, Any]) -> Parcel:
        """Gives the values of a run's row, or of a row of its, as they are to be sent."""
        return parcel(self._cipher.encrypted(uid, values), self._database.dialect.has_small_packets)


def head_of(column: sa.Column[bytes]) -> sa.ColumnElement[bytes]:
    """Gives the first bytes of a blob, which say whether it is encrypted, and with which key."""
    bounds = (sa.literal_column(str(number), sa.Integer) for number in (1, blob.HEAD_BYTES))
    return sa.func.substr(column, *bounds, type_=column.type)
