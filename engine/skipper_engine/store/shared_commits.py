"""Lets the turns of one process share their claims and their writes.

Each run is fenced by itself, and a locked row is passed over. Whatever a shared call has not done,
for whichever reason, its turn then tries with a statement of its own.

A claim is only asked for by a thread that is about to begin the run. So no lease is held for a run
that still waits for a slot, and a crash can't count against such a run.
"""

import secrets
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache, partial
from itertools import count
from typing import Any

import sqlalchemy as sa

from skipper_engine.errors import RowHeld, StoreUnavailable
from skipper_engine.store import batch_updates
from skipper_engine.store.batch_updates import Update, as_json, given_rows
from skipper_engine.store.cipher import Cipher
from skipper_engine.store.claims import CLAIM, MAY_BE_CLAIMED, Claim
from skipper_engine.store.database import Database, T
from skipper_engine.store.lanes import Lane
from skipper_engine.store.lock_waits import impatient
from skipper_engine.store.queries import COLUMNS, Queries
from skipper_engine.store.rows import Run
from skipper_engine.store.schema import PAUSES, THESE_RUNS, runs
from skipper_engine.store.types import escaped

_LOCK = sa.select(runs.c.id).where(THESE_RUNS, MAY_BE_CLAIMED).with_for_update(skip_locked=True)
_CLAIM, _GET = CLAIM.where(THESE_RUNS), sa.select(*COLUMNS, PAUSES).where(THESE_RUNS)
_CLAIMED = _GET.where(
    runs.c.leased,
    runs.c.claimed_at == sa.bindparam("_now"),
    runs.c.due_at == sa.bindparam("_until"),
)
# Each claim's leases are longer by a number of nanoseconds below this, by which it knows them.
_MARKS = 1_000_000
_PAUSES = (0.25, 0.5, 1, 2)


class SharedCommits(Queries[Database]):
    """A lane for claims, and one for writes. The tests have lanes of their own kind."""

    def __init__(
        self,
        database: Database,
        namespace: str,
        cipher: Cipher,
        lane: Callable[..., Any] = Lane,
        first_mark: int | None = None,
    ) -> None:
        super().__init__(database, namespace, cipher)
        self._is_postgresql = database.engine.name == "postgresql"
        self._marks = count(secrets.randbelow(_MARKS) if first_mark is None else first_mark)
        self.claims: Lane[Claim, Run] = lane("skipper-claims", self._claim)
        self.updates: Lane[Update, bool] = lane("skipper-commits", self._update)

    def _claim(self, claims: list[Claim]) -> list[Run | None]:
        ids, nows, untils, most_lost = zip(*claims, strict=True)
        until = max(untils) + 1 + next(self._marks) % _MARKS
        values = self._keys(ids) | Claim("", max(nows), until, min(most_lost)).terms
        tries = 0

        def work(connection: sa.Connection) -> Sequence[Any]:
            nonlocal tries
            tries += 1
            return (_claim_at_once if self._is_postgresql else _claim_in_steps)(values, connection)

        # A try may take effect and lose its reply. Its runs would then wait out their leases.
        try:
            rows = self._commit(work)
        except StoreUnavailable as error:
            if not tries or isinstance(error, RowHeld):
                raise
            rows = self._claimed(values)
        else:
            if tries > 1:
                with suppress(StoreUnavailable), impatient():
                    rows = self._all(_CLAIMED, values)
        found = {run.id: run for run in map(self._run, rows)}
        return [found.pop(id, None) for id in ids]  # of two wake-ups for one run, one wins

    def _claimed(self, values: dict[str, Any]) -> Sequence[Any]:
        """Gives the rows that have the claim's mark, and outlasts a short outage for that."""
        with impatient():
            for seconds in _PAUSES:
                with suppress(StoreUnavailable):
                    return self._all(_CLAIMED, values)
                self.claims.pause(seconds)
            return self._all(_CLAIMED, values)

    def _update(self, updates: list[Update]) -> list[bool | None]:
        work = batch_updates.at_once if self._is_postgresql else batch_updates.in_steps
        done = self._commit(partial(work, self._namespace, updates))
        return [number in done or None for number in range(len(updates))]

    def _commit(self, work: Callable[[sa.Connection], T]) -> T:
        database = self._database
        with impatient():
            return (database.statement if self._is_postgresql else database.transaction)(work)


@cache
def _claim_the_free() -> sa.Executable:
    return CLAIM.where(given_rows()[1]).returning(*COLUMNS, PAUSES)


def _claim_at_once(values: dict[str, Any], connection: sa.Connection) -> Sequence[Any]:
    rows = [{"number": number, "_id": escaped(id)} for number, id in enumerate(values["_ids"])]
    given = {name: value for name, value in values.items() if name != "_ids"}
    return connection.execute(_claim_the_free(), given | {"_rows": as_json(rows)}).all()


def _claim_in_steps(values: dict[str, Any], connection: sa.Connection) -> Sequence[Any]:
    if not (free := connection.scalars(_LOCK, values).all()):
        return []
    connection.execute(_CLAIM, values | {"_ids": free})
    return connection.execute(_GET, values | {"_ids": free}).all()
