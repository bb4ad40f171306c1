"""Lists the columns that make a `Run`, and holds the queries that several modules share."""

from collections.abc import Sequence
from dataclasses import fields
from typing import Any

import sqlalchemy as sa

from skipper_engine.store.database import Database, Joined
from skipper_engine.store.rows import Run
from skipper_engine.store.schema import PAUSES, THIS_RUN, runs

# In the order of the fields of `Run`, whose last is `PAUSES`.
COLUMNS = [runs.c[field.name] for field in fields(Run)[:-1]]
PAYLOADS = ("start", "state", "history", "detail")
# A run without those.
OUTLINE = [sa.null().label(c.name) if c.name in PAYLOADS else c for c in COLUMNS]
GET = sa.select(*COLUMNS, PAUSES).where(THIS_RUN)
_LOCK_AT_ONCE = sa.select(runs.c.epoch).where(THIS_RUN).with_for_update(nowait=True)


def refuse_if_held(database: Database | Joined, namespace: str, id: str | None) -> None:
    """Raises `RowHeld` at once, where a write to the run would first wait for a moment."""
    key = {"_namespace": namespace, "_id": id}
    if database.dialect.has_row_locks:
        database.statement(lambda c: c.execute(_LOCK_AT_ONCE, key).all())


def only_run(result: sa.CursorResult[Any]) -> Run | None:
    # Fetching all of it is what ends SQLite's statement, and so commits it.
    rows: Sequence[Any] = result.all()
    return Run(*rows[0]) if rows else None
