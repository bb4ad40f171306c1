"""Lets the turns of one process share their claims and their writes.

Each run is fenced by itself, and a locked row is passed over. Whatever a shared call has not done,
for whichever reason, its turn then tries with a statement of its own.

A claim is only asked for by a thread that is about to begin the run. So no lease is held for a run
that still waits for a slot, and a crash can't count against such a run.
"""

from collections.abc import Callable, Collection, Sequence
from functools import partial
from typing import Any

import sqlalchemy as sa

from skipper_engine.store import batch_updates
from skipper_engine.store.batch_updates import Update, as_json, given_rows
from skipper_engine.store.cipher import Cipher
from skipper_engine.store.claims import CLAIM, MAY_BE_CLAIMED, Claim
from skipper_engine.store.database import Database, T
from skipper_engine.store.lanes import Lane
from skipper_engine.store.lock_waits import impatient
from skipper_engine.store.queries import COLUMNS, Queries
from skipper_engine.store.rows import Run
from skipper_engine.store.schema import PAUSES, runs
from skipper_engine.store.types import escaped

_HERE = runs.c.namespace == sa.bindparam("_namespace")
_AMONG = _HERE & runs.c.id.in_(sa.bindparam("_ids", expanding=True))
_CLAIM_THE_FREE = CLAIM.where(given_rows()[1]).returning(*COLUMNS, PAUSES)
_LOCK = sa.select(runs.c.id).where(_AMONG, MAY_BE_CLAIMED).with_for_update(skip_locked=True)
_CLAIM, _GET = CLAIM.where(_AMONG), sa.select(*COLUMNS, PAUSES).where(_AMONG)


class SharedCommits(Queries[Database]):
    """A lane for claims, and one for writes. The tests have lanes of their own kind."""

    def __init__(
        self, database: Database, namespace: str, cipher: Cipher, lane: Callable[..., Any] = Lane
    ) -> None:
        super().__init__(database, namespace, cipher)
        self._is_postgresql = database.engine.name == "postgresql"
        self.claims: Lane[Claim, Run] = lane("skipper-claims", self._claim)
        self.updates: Lane[Update, bool] = lane("skipper-commits", self._update)

    def _claim(self, claims: list[Claim]) -> list[Run | None]:
        ids, nows, untils, most_lost = zip(*claims, strict=True)
        terms = Claim("", max(nows), max(untils), min(most_lost)).terms
        work = self._claim_at_once if self._is_postgresql else self._claim_in_steps
        rows = self._commit(partial(work, ids, {"_namespace": self._namespace, **terms}))
        found = {run.id: run for run in map(self._run, rows)}
        return [found.pop(id, None) for id in ids]  # of two wake-ups for one run, one wins

    def _claim_at_once(
        self, ids: Collection[str], values: dict[str, Any], connection: sa.Connection
    ) -> Sequence[Any]:
        rows = as_json([{"number": 0, "_id": escaped(id)} for id in ids])
        return connection.execute(_CLAIM_THE_FREE, values | {"_rows": rows}).all()

    def _claim_in_steps(
        self, ids: Collection[str], values: dict[str, Any], connection: sa.Connection
    ) -> Sequence[Any]:
        if not (free := connection.scalars(_LOCK, values | {"_ids": ids}).all()):
            return []
        connection.execute(_CLAIM, values | {"_ids": free})
        return connection.execute(_GET, values | {"_ids": free}).all()

    def _update(self, updates: list[Update]) -> list[bool | None]:
        work = batch_updates.at_once if self._is_postgresql else batch_updates.in_steps
        done = self._commit(partial(work, self._namespace, updates))
        return [number in done or None for number in range(len(updates))]

    def _commit(self, work: Callable[[sa.Connection], T]) -> T:
        database = self._database
        with impatient():
            return (database.statement if self._is_postgresql else database.transaction)(work)
