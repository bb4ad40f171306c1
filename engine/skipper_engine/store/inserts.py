"""Inserts new runs, singly or in bulk. An id that is taken is never overwritten."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from functools import cache, partial
from operator import attrgetter
from typing import Any

import sqlalchemy as sa

from skipper_engine.batching import batches
from skipper_engine.errors import SkipperError
from skipper_engine.store import placeholders
from skipper_engine.store.compiled import Compiled
from skipper_engine.store.database import Database, Joined
from skipper_engine.store.dialects import Dialect
from skipper_engine.store.mysql_chunks import Parcel
from skipper_engine.store.queries import COLUMNS, GET, Queries
from skipper_engine.store.rows import EARLY, Run
from skipper_engine.store.schema import PAUSES, THESE_RUNS, THIS_RUN, pauses, runs, tags

_NAMES = [column.name for column in COLUMNS]
_VALUES = attrgetter(*_NAMES)
_AMONG = sa.select(*COLUMNS).where(THESE_RUNS)
_UPDATE = runs.update().where(THIS_RUN)
_BATCH = 500


@cache
def _inserts(dialect: Dialect) -> tuple[Compiled, Compiled]:
    """Gives the usual insert, and one that does nothing while any workflow is paused."""

    def unless_paused(columns: dict[str, Any]) -> sa.Insert:
        is_paused = sa.exists().where(pauses.c.namespace == columns["namespace"])
        row = sa.select(*(value.label(name) for name, value in columns.items()))
        return dialect.insert_run.from_select(list(columns), row.where(~is_paused))

    return Compiled(runs, dialect.insert_run.values), Compiled(runs, unless_paused)


@contextmanager
def _all_or_none(connection: sa.Connection) -> Iterator[None]:
    """Undoes a refused batch, because the app may catch the refusal and go on to commit."""
    connection.exec_driver_sql("SAVEPOINT skipper_inserts")
    try:
        yield
    except SkipperError:
        connection.exec_driver_sql("ROLLBACK TO SAVEPOINT skipper_inserts")
        raise
    connection.exec_driver_sql("RELEASE SAVEPOINT skipper_inserts")


class Inserts(Queries[Database | Joined]):
    """The inserts of runs and their tags. `Runs` offers them to the rest of the engine."""

    def insert(self, run: Run, labels: Mapping[str, str]) -> Run | None:
        """Store a new run. If the id is taken, change nothing and give the run that has it."""
        row = self._row(run)
        work = partial(self._insert, run, row, labels)
        is_simple = not (labels or row.held_back)
        taken = (self._database.statement if is_simple else self._database.transaction)(work)
        if taken and taken.status == EARLY:
            return self._database.transaction(lambda c: self.insert_on(c, run, labels))
        return taken

    def insert_many(
        self, new: Sequence[Run], labels: Mapping[str, str], check: Callable[[Run], None]
    ) -> list[Run]:
        """Inserts in one transaction, and gives the new runs. `check` sees each id's holder."""
        # The ids that early signals are waiting for.
        awaited: set[str] = set()

        def note_or_check(taken: Run) -> None:
            if taken.status == EARLY:
                awaited.add(taken.id)
            else:
                check(taken)

        def work(connection: sa.Connection) -> list[Run]:
            stored = []
            awaited.clear()
            with _all_or_none(connection) if self._database.in_callers_hands else nullcontext():
                for batch in batches(new, _BATCH):
                    free = self._with_free_ids(batch, note_or_check, _AMONG, connection)
                    stored += self._insert_all(free, labels, note_or_check, connection)
                for run in (run for run in new if run.id in awaited):
                    if taken := self.insert_on(connection, run, labels):
                        check(taken)
                    else:
                        stored.append(run)
            return stored

        return self._database.transaction(work)

    def insert_on(
        self, connection: sa.Connection, run: Run, labels: Mapping[str, str]
    ) -> Run | None:
        """Does what `insert` does, as a part of a larger write."""
        while taken := self._insert(run, self._row(run), labels, connection):
            if taken.status != EARLY:
                return taken
            locked = self._only_run(connection.execute(GET.with_for_update(), self._key(run.id)))
            if locked and locked.status == EARLY:
                self._replace(locked, run, labels, connection)
                break
        return None

    def lock_or_add_on(self, connection: sa.Connection, placeholder: Run) -> Run:
        """Gives the row that has the id, which is this placeholder if there was none."""
        while True:
            self._insert(placeholder, self._row(placeholder), {}, connection)
            if run := self._only_run(
                connection.execute(GET.with_for_update(), self._key(placeholder.id))
            ):
                return run

    def _replace(
        self, placeholder: Run, run: Run, labels: Mapping[str, str], connection: sa.Connection
    ) -> None:
        """Make the placeholder's row that of the run, which so has the early signals."""
        fits = placeholders.awaited_workflow(placeholder.start) == run.workflow
        placeholders.drop_expired(connection, placeholder, run.created_at if fits else None)
        run.take_over(placeholder)
        row = self._row(run)
        columns = {name: row.values.get(name) for name in _NAMES if name != "id"}
        connection.execute(_UPDATE, self._key(run.id) | columns)
        row.complete(connection, runs, namespace=self._namespace, id=run.id)
        self._tag([run.id], labels, connection)

    def retire_on(self, connection: sa.Connection, ended: Run) -> bool:
        """Give an ended run its `retired_id`. Gives False if another has done so, or purged it."""
        id, here = ended.retired_id, self._here(runs)
        this = runs.update().where(here, runs.c.id == ended.id, runs.c.uid == ended.uid)
        if not connection.execute(this.values(id=id)).rowcount:
            return False
        connection.execute(tags.update().where(self._here(tags), tags.c.id == ended.id), {"id": id})
        connection.execute(runs.update().where(runs.c.parent == ended.uid), {"parent_id": id})
        return True

    def _insert(
        self, run: Run, row: Parcel, labels: Mapping[str, str], connection: sa.Connection
    ) -> Run | None:
        key = self._key(run.id)
        usual, unless_paused = _inserts(self._database.dialect)
        # A run that is inserted leased has no claim to tell it of a pause.
        insert = unless_paused if run.leased else usual
        while insert.execute(connection, row.values) != 1:
            if taken := self._only_run(connection.execute(self._current(GET), key)):
                run.note_pauses(taken.pauses)
                is_ours = taken.uid == run.uid and taken.status != EARLY  # a reply was lost
                return None if is_ours else taken
            run.note_pauses(connection.scalar(sa.select(PAUSES), key) or 0)
            insert = usual
        row.complete(connection, runs, namespace=self._namespace, id=run.id)
        self._tag([run.id], labels, connection)
        return None

    def _with_free_ids(
        self,
        new: Sequence[Run],
        check: Callable[[Run], None],
        query: sa.Select[Any],
        connection: sa.Connection,
    ) -> list[Run]:
        """Gives the runs whose id is free, or was taken by an earlier try of this insert."""
        by_id = {run.id: run for run in new}
        wanted = self._keys(by_id)
        row: Any
        for row in connection.execute(query, wanted):
            if row.uid != by_id[row.id].uid or row.status == EARLY:
                check(self._run(row))
                del by_id[row.id]
        return list(by_id.values())

    def _insert_all(
        self,
        new: list[Run],
        labels: Mapping[str, str],
        check: Callable[[Run], None],
        connection: sa.Connection,
    ) -> list[Run]:
        rows = {run.id: self._row(run) for run in new}
        insert, _ = _inserts(self._database.dialect)
        if insert.execute_many(connection, [row.values for row in rows.values()]) != len(new):
            # Someone else was quicker.
            new = self._with_free_ids(new, check, self._current(_AMONG), connection)
        for run in new:
            rows[run.id].complete(connection, runs, namespace=self._namespace, id=run.id)
        self._tag([run.id for run in new], labels, connection)
        return new

    def _current(self, query: sa.Select[Any]) -> sa.Select[Any]:
        # Only where it is needed: two callers that share a lock and go on to signal deadlock.
        may_be_stale = self._database.in_callers_hands and self._database.dialect.hides_duplicates
        return query.with_for_update(read=True) if may_be_stale else query

    def _tag(
        self, ids: Sequence[str], labels: Mapping[str, str], connection: sa.Connection
    ) -> None:
        rows = [
            {"namespace": self._namespace, "id": id, "name": name, "value": value}
            for name, value in labels.items()
            for id in ids
        ]
        if rows:
            connection.execute(tags.insert(), rows)

    def _row(self, run: Run) -> Parcel:
        values = {
            n: value for n, value in zip(_NAMES, _VALUES(run), strict=True) if value is not None
        }
        values["namespace"] = self._namespace
        return self._parcel(run.uid, values)
