"""Stores a rerun, with all that it takes over from the run before it, in one transaction."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import sqlalchemy as sa

from skipper_engine.batching import batches
from skipper_engine.errors import RunConflict
from skipper_engine.store import audit
from skipper_engine.store.cipher import Cipher
from skipper_engine.store.database import Database
from skipper_engine.store.inserts import Inserts
from skipper_engine.store.queries import Queries
from skipper_engine.store.rows import Run
from skipper_engine.store.schema import inbox, runs
from skipper_engine.store.segments import Segments


class Rerun(NamedTuple):
    """A new run that goes on from an ended one."""

    run: Run
    # None for a delayed action, which has nothing to take over.
    of: Run | None = None
    tags: Mapping[str, str] = {}
    segments: Sequence[bytes] = ()
    # By number, the signals to copy, with the outcome that each is to have.
    signals: Mapping[int, bytes | None] = {}
    # The ids of the completed children whose steps it keeps, and which so become its own.
    adopted: Sequence[str] = ()


class Reruns(Queries[Database]):
    """The one write that makes reruns."""

    def __init__(self, database: Database, namespace: str, cipher: Cipher) -> None:
        super().__init__(database, namespace, cipher)
        self._inserts = Inserts(database, namespace, cipher)
        self._segments = Segments(database, namespace, cipher)

    def insert(
        self, family: Sequence[Rerun], signed: Mapping[bytes, bytes], above: Sequence[Run]
    ) -> None:
        """Store a rerun, followed by those of its children. Parents come before their children.

        The runs `above` it are marked as changed, so that no rerun of theirs can race with it.
        """

        def work(connection: sa.Connection) -> None:
            for ancestor in reversed(above):
                self._mark(connection, ancestor, revision=runs.c.revision + 1)
            for rerun in family:
                self._insert(connection, rerun)
            audit.add(connection, self._cipher, signed)

        self._database.transaction(work)

    def _insert(self, connection: sa.Connection, rerun: Rerun) -> None:
        run, old, uid = rerun.run, rerun.of, rerun.run.uid
        mine = runs.update().where(self._here(runs))
        if old:
            self._mark(connection, old, runs.c.revision == old.revision, rerun=run.id)
            if run.id == old.id:
                self._inserts.retire_on(connection, old)
        # Early signals would give it their own uid, and their numbers clash with the kept ones.
        if self._inserts.insert_on(connection, run, rerun.tags) or run.uid != uid:
            raise RunConflict(f"The id {run.id!r} is in use. Give the rerun another.")
        self._segments.add_on(connection, run, rerun.segments, 0)
        for ids in batches(rerun.adopted):
            connection.execute(mine.where(runs.c.id.in_(ids)).values(parent=uid, parent_id=run.id))
        for numbers in batches(list(rerun.signals)):
            self._copy_signals(connection, rerun, numbers)

    def _mark(self, connection: sa.Connection, ended: Run, *conditions: Any, **values: Any) -> None:
        update = runs.update().where(self._here(runs), runs.c.rerun.is_(None), *conditions)
        if not connection.execute(
            update.filter_by(id=ended.id, uid=ended.uid).values(values)
        ).rowcount:
            raise RunConflict(f"Run {ended.id!r} has changed meanwhile. Look at it again.")

    def _copy_signals(self, connection: sa.Connection, rerun: Rerun, numbers: list[int]) -> None:
        assert rerun.of
        old, new = rerun.of.uid, rerun.run.uid
        found = connection.execute(
            inbox.select().where(inbox.c.uid == old, inbox.c.seq.in_(numbers))
        )
        rows = []
        for row in found.mappings():
            copy = {**row, **self._cipher.decrypted(old, dict(row)), "uid": new}
            rows.append(self._cipher.encrypted(new, copy | {"outcome": rerun.signals[row["seq"]]}))
        if len(rows) != len(numbers):
            raise RunConflict(f"Run {rerun.of.id!r} has changed meanwhile. Look at it again.")
        connection.execute(inbox.insert(), rows)
