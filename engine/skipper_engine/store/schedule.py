"""Finds and moves the times at which runs are due. It skips locked rows, and so never waits."""

from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from functools import lru_cache, partial
from typing import Any, NamedTuple, TypeVar

import sqlalchemy as sa

from skipper_engine.batching import batches
from skipper_engine.clock import FOREVER
from skipper_engine.status import FINAL, Status
from skipper_engine.store.agenda import IS_KNOWN
from skipper_engine.store.database import Database
from skipper_engine.store.lock_waits import impatient
from skipper_engine.store.queries import COLUMNS, Queries
from skipper_engine.store.rows import BRIEF_STALLS, EARLY, Fence, Run, WakeUp
from skipper_engine.store.schema import PAUSES, THESE_RUNS, agenda, buckets, runs

_HERE = runs.c.namespace == sa.bindparam("namespace")
_IS_STALLED = sa.and_(
    ~runs.c.leased,
    runs.c.stalls > sa.case((runs.c.status == Status.BLOCKED.value, 0), else_=BRIEF_STALLS),
)
_DUE = sa.select(*runs.c[WakeUp._fields[:-1]], _IS_STALLED.label("is_stalled")).where(_HERE)
_LOCK_FREE = (
    sa.select(*runs.c["id", "uid", "epoch", "leased", "due_at", "sent_at"])
    .where(THESE_RUNS)
    .with_for_update(skip_locked=True)
)
_UPDATE = runs.update().where(THESE_RUNS)
_IS_OPEN = runs.c.status.not_in([*sorted(status.value for status in FINAL), EARLY])
_BATCH = 500


class Chores(NamedTuple):
    """When the next bucket is due, and the next entry of the agenda."""

    buckets: int | None
    agenda: int | None

    @property
    def first(self) -> int | None:
        return min((at for at in self if at is not None), default=None)


@lru_cache(maxsize=64)
def _upcoming(queues: int, with_chores: bool = False) -> sa.Executable:
    # A window for each queue, so that each is read in index order and none crowds out another.
    windows = [_window(n).subquery().select() for n in range(queues)]
    if with_chores:
        of_queues = (agenda.c.queue == sa.bindparam(f"queue{n}") for n in range(queues))
        windows += [_chore(buckets), *(_chore(agenda, IS_KNOWN, one) for one in of_queues)]
    return sa.union_all(*windows)


def _first_due(table: sa.Table, *conditions: Any) -> sa.Select[Any]:
    query = sa.select(table.c.due_at).where(table.c.namespace == sa.bindparam("namespace"))
    query = query.where(table.c.due_at <= sa.bindparam("until"), *conditions)
    return query.order_by(table.c.due_at).limit(sa.literal_column("1"))


def _chore(table: sa.Table, *conditions: Any) -> sa.Select[Any]:
    """Gives it in the shape of a `WakeUp` with no id, whose `sent_at` is 1 for the agenda."""
    due_at = _first_due(table, *conditions).subquery().c.due_at
    own = {"due_at": due_at, "sent_at": sa.literal_column("1" if table is agenda else "0")}
    return sa.select(*(own.get(name, sa.null()).label(name) for name in WakeUp._fields))


def _window(number: int) -> sa.Select[Any]:
    return (
        _DUE.where(runs.c.queue == sa.bindparam(f"queue{number}"))
        .where(runs.c.due_at <= sa.bindparam("until"))
        .where(~runs.c.leased | (runs.c.due_at <= sa.bindparam("expiring")))
        # With no tie-break, PostgreSQL would move each run that is sent behind its equals.
        .order_by(runs.c.due_at, runs.c.uid)
        .limit(sa.bindparam("most", type_=sa.Integer))
    )


_TAKEABLE = _window(0).where(~_IS_STALLED).with_for_update(skip_locked=True)
_LATEST = _TAKEABLE.order_by(None).order_by(runs.c.due_at.desc(), runs.c.uid.desc())
_CHORES = sa.select(
    _first_due(buckets).scalar_subquery(), _first_due(agenda, IS_KNOWN).scalar_subquery()
)

Held = TypeVar("Held", Run, Fence)


class Schedule(Queries[Database]):
    """The operations on many runs at once, for the sweeper, the heartbeat and the checks."""

    def upcoming(self, queues: Sequence[str], until: int, expiring: int, most: int) -> list[WakeUp]:
        """Gives the first `most` runs of each queue that are due by `until`, in one query.

        Leased runs count only if their lease ends by `expiring`.
        """
        return self._windows(queues, False, until=until, expiring=expiring, most=most)

    def upcoming_with_chores(
        self, queues: Sequence[str], until: int, expiring: int, most: int
    ) -> tuple[list[WakeUp], Chores]:
        """Gives the same, and in the same query what else is due by then."""
        found = self._windows(queues, True, until=until, expiring=expiring, most=most)
        chores = [[one.due_at for one in found if not one.id and one.sent_at == n] for n in (0, 1)]
        return [one for one in found if one.id], Chores(*(min(c, default=None) for c in chores))

    def chores(self) -> Chores:
        """Gives those of any queue, for a process that stands in for all workers."""
        return Chores(*self._all(_CHORES, {"namespace": self._namespace, "until": FOREVER})[0])

    def _windows(self, queues: Sequence[str], with_chores: bool, **values: Any) -> list[WakeUp]:
        if not queues:
            return []
        names = {f"queue{n}": queue for n, queue in enumerate(queues)}
        with impatient():
            return self._due(_upcoming(len(queues), with_chores), values | names)

    def takeable(
        self, queue: str, until: int, expiring: int, most: int, from_the_end: bool = False
    ) -> list[WakeUp]:
        """Gives what `upcoming` does, less stalled runs and held rows. It costs more."""
        query = _LATEST if from_the_end else _TAKEABLE
        values = {"namespace": self._namespace, "queue0": queue, "until": until, "most": most}
        values["expiring"] = expiring
        has_locks = self._database.dialect.has_row_locks
        run = self._database.transaction if has_locks else self._database.statement
        with impatient():
            return run(lambda c: [WakeUp._make(row) for row in c.execute(query, values)])

    def earliest(self, most: int) -> list[WakeUp]:
        """Gives the next runs of any queue, for a process that stands in for all workers."""
        query = _DUE.where(runs.c.due_at.is_not(None)).order_by(runs.c.due_at, runs.c.id)
        return self._due(query.limit(most), {})

    def stalled(self, queues: Collection[str], after: int, until: int) -> list[WakeUp]:
        """Gives the runs that are backing off until a worker has code that fits them."""
        query = _DUE.where(runs.c.queue.in_(queues), runs.c.due_at.between(after, until))
        return self._due(query.where(runs.c.stalls > 0, ~runs.c.leased), {})

    def count_open(self) -> int:
        query = sa.select(sa.func.count()).select_from(runs).where(_HERE, _IS_OPEN)
        return int(self._all(query, {"namespace": self._namespace})[0][0])

    def open(self, after: str, most: int) -> list[Run]:
        """Gives a page of the runs that have not ended, by id."""
        return self._page(_IS_OPEN, after, most)

    def every_run(self) -> list[Run]:
        """Gives all runs at once, which only suits a test's namespace."""
        return self._page(sa.true(), "", 2**31 - 1)

    def timings(self) -> list[int]:
        """Gives the digest of each version of code that has parked a machine."""
        query = sa.select(runs.c.timing).where(_HERE, runs.c.timing.is_not(None)).distinct()
        return [timing for (timing,) in self._all(query, {"namespace": self._namespace})]

    def parked(
        self, timing: int, queues: Collection[str] | None, after: str, most: int
    ) -> list[Run]:
        """Gives a page of the machines that this version of code has parked, by id."""
        parked = sa.and_(runs.c.timing == timing, runs.c.status == Status.WAITING.value)
        return self._page(
            parked if queues is None else parked & runs.c.queue.in_(queues), after, most
        )

    def _page(self, wanted: sa.ColumnElement[bool], after: str, most: int) -> list[Run]:
        query = sa.select(*COLUMNS, PAUSES).where(_HERE, wanted, runs.c.id > after)
        query = query.order_by(runs.c.id).limit(most)
        here = {"namespace": self._namespace, "_namespace": self._namespace}
        return [self._run(row) for row in self._all(query, here)]

    def move(self, moves: Sequence[tuple[WakeUp, WakeUp]]) -> list[WakeUp]:
        """Give each run its new due_at and sent_at, unless it has changed since it was read."""
        planned = {old.id: (old, new) for old, new in moves}

        def change(row: sa.Row[Any]) -> tuple[int, int | None] | None:
            old, new = planned[row.id]
            same = (row.due_at, row.sent_at, row.leased) == (old.due_at, old.sent_at, old.leased)
            return (new.due_at, new.sent_at) if same else None

        return [planned[id][1] for id, _ in self._reschedule(list(planned), change)]

    def renew(self, leased: Collection[Held], until: int) -> list[Held]:
        """Extend the leases that are still held. Gives the runs that it renewed."""
        held = {(run.uid, run.epoch): run for run in leased}

        def change(row: sa.Row[Any]) -> tuple[int, int | None] | None:
            return (until, None) if row.leased and (row.uid, row.epoch) in held else None

        renewed = self._reschedule([run.id for run in leased], change)
        return [held[fence] for _, fence in renewed]

    def _due(self, query: sa.Executable, values: dict[str, Any]) -> list[WakeUp]:
        return [WakeUp(*row) for row in self._all(query, {"namespace": self._namespace, **values})]

    def _reschedule(
        self, ids: list[str], change: Callable[[sa.Row[Any]], tuple[int, int | None] | None]
    ) -> list[tuple[str, tuple[bytes, int]]]:
        def work(batch: list[str], connection: sa.Connection) -> list[sa.Row[Any]]:
            rows = connection.execute(_LOCK_FREE, self._keys(batch))
            changes = [(row, times) for row in rows.all() if (times := change(row))]
            alike = defaultdict(list)
            for row, (due, sent) in changes:
                alike[None if due == row.due_at else due, sent].append(row.id)
            for (moved_to, sent), those in alike.items():
                values = self._keys(those) | {"sent_at": sent}
                connection.execute(_UPDATE, values | ({"due_at": moved_to} if moved_to else {}))
            return [row for row, _ in changes]

        changed = []
        for batch in batches(ids, _BATCH):
            with impatient():
                changed += self._database.transaction(partial(work, batch))
        return [(row.id, (row.uid, row.epoch)) for row in changed]
