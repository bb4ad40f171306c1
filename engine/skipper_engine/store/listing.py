"""Finds and counts runs, for operators."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import sqlalchemy as sa

from skipper_engine.batching import batches
from skipper_engine.status import Status
from skipper_engine.store.database import Database
from skipper_engine.store.queries import OUTLINE, Queries
from skipper_engine.store.rows import EARLY, LEFT_OUT, Run
from skipper_engine.store.schema import PROGRESS, THESE_RUNS, runs, tags

_ORDER = ("created_at", "workflow", "id")
# A list brings along the payloads that are this small, which spares a query for each run.
SMALL_BYTES = 16 * 1024
# Each id is a parameter, and SQLite takes 32,766 of those in a statement.
_MOST_IDS = 10_000


@dataclass(frozen=True)
class Filter:
    """The conditions that the runs of a list must all meet."""

    statuses: Sequence[str] = tuple(status.value for status in Status)
    # Columns, and the values that they must have.
    equal: Mapping[str, object] = field(default_factory=dict)
    tags: Mapping[str, str] = field(default_factory=dict)
    search: str | None = None
    created_after: int | None = None
    created_before: int | None = None
    updated_before: int | None = None
    updated_after: int | None = None


class Place(NamedTuple):
    """The sort key of a run in a list, after which the next page begins."""

    created_at: int
    workflow: str
    id: str


class Listing(Queries[Database]):
    """The read-only queries over many runs."""

    def page(
        self, wanted: Filter, after: Place | None, most: int, payloads: Collection[str] = ()
    ) -> list[Run]:
        """Gives runs, newest first. Of the `payloads` asked for, the large ones are `LEFT_OUT`."""
        found = sa.select(*runs.c[_ORDER]).where(*self._conditions(wanted), _follows(after))
        if wanted.tags or wanted.search or wanted.equal.keys() & {"id", "parent"}:
            parts = [found.where(runs.c.status.in_(wanted.statuses))]  # another index leads
        else:
            # A window for each status, so that each is read in index order and no further.
            parts = [found.where(runs.c.status == status) for status in wanted.statuses]
        windows = sa.union_all(*(_first(part, most).select() for part in parts)).subquery()
        ids = _first(windows.select(), most)
        columns = (_if_small(c.name) if c.name in payloads else c for c in OUTLINE)
        query = sa.select(*columns, sa.literal_column("0"), PROGRESS if payloads else sa.null())
        query = query.join_from(ids, runs, self._here(runs) & (runs.c.id == ids.c.id))
        return [self._run(row) for row in self._all(query.order_by(*_newest_first(ids.c)))]

    def payload(self, run: Run, name: str) -> bytes | None:
        """Reads the present value of a blob that a page has left out."""
        query = sa.select(runs.c[name]).where(self._here(runs)).filter_by(id=run.id, uid=run.uid)
        return next(
            (self._cipher.decrypt(run.uid, name, blob) for (blob,) in self._all(query)), None
        )

    def existing(self, ids: Sequence[str]) -> list[str]:
        """Gives those of the ids that a run has."""
        query = sa.select(runs.c.id).where(THESE_RUNS)
        return [
            id for some in batches(ids, _MOST_IDS) for (id,) in self._all(query, self._keys(some))
        ]

    def count(self, wanted: Filter) -> int:
        query = sa.select(sa.func.count()).where(*self._conditions(wanted))
        return int(self._all(query.where(runs.c.status.in_(wanted.statuses)))[0][0])

    def counts(self) -> list[tuple[str, str, int]]:
        """Gives each workflow and status, with its number of runs."""
        kinds = runs.c["workflow", "status"]
        query = sa.select(*kinds, sa.func.count()).where(self._here(runs)).group_by(*kinds)
        return [tuple(row) for row in self._all(query) if row.status != EARLY]

    def backlogs(self, due_by: int) -> list[tuple[str, int, int]]:
        """Gives each queue, with how many of its runs are due by then, and since when."""
        query = sa.select(runs.c.queue, sa.func.count(), sa.func.min(runs.c.due_at))
        query = query.where(self._here(runs), runs.c.due_at <= due_by).group_by(runs.c.queue)
        return [tuple(row) for row in self._all(query)]

    def busy_since(self, before: int, now: int, most: int) -> list[Run]:
        """Gives the runs whose live owner has not got to a checkpoint since then."""
        busy = (Status.RUNNING.value, Status.COMPENSATING.value, Status.BLOCKED.value)
        query = sa.select(*OUTLINE).where(self._here(runs), runs.c.status.in_(busy), runs.c.leased)
        query = query.where(runs.c.due_at > now, runs.c.updated_at < before)
        query = query.where(sa.func.coalesce(runs.c.claimed_at, 0) < before)
        return [self._run(row) for row in self._all(query.order_by(runs.c.updated_at).limit(most))]

    def _conditions(self, wanted: Filter) -> list[sa.ColumnElement[bool]]:
        conditions = [self._here(runs), *(runs.c[c] == value for c, value in wanted.equal.items())]
        tagged = sa.select(tags.c.id).where(self._here(tags))
        for name, value in wanted.tags.items():
            conditions.append(runs.c.id.in_(tagged.filter_by(name=name, value=value)))
        if wanted.search:
            position = self._database.dialect.position_in
            named = sa.select(runs.c.id).where(
                self._here(runs), position(runs.c.id, sa.literal(wanted.search, runs.c.id.type)) > 0
            )
            ways = [named.correlate(None), tagged.filter_by(value=wanted.search)]
            name, equals, value = wanted.search.partition("=")
            ways += [tagged.filter_by(name=name, value=value)] if equals else []
            conditions.append(runs.c.id.in_(sa.union(*ways).subquery().select()))
        if wanted.created_after is not None:
            conditions.append(runs.c.created_at >= wanted.created_after)
        if wanted.created_before is not None:
            conditions.append(runs.c.created_at < wanted.created_before)
        if wanted.updated_before is not None:
            # The first is implied, and is the one that the index knows.
            conditions += [runs.c[c] <= wanted.updated_before for c in ("created_at", "updated_at")]
        if wanted.updated_after is not None:
            conditions.append(runs.c.updated_at >= wanted.updated_after)
        return conditions


def _if_small(name: str) -> sa.Label[Any]:
    column = runs.c[name]
    left_out = sa.literal(LEFT_OUT, column.type)
    return sa.case((sa.func.length(column) > SMALL_BYTES, left_out), else_=column).label(name)


def _newest_first(columns: Any) -> list[Any]:
    return [columns[name].desc() for name in _ORDER]


def _first(query: sa.Select[Any], most: int) -> sa.Subquery:
    return query.order_by(*_newest_first(query.selected_columns)).limit(most).subquery()


def _follows(place: Place | None) -> sa.ColumnElement[bool]:
    if place is None:
        return sa.true()
    # Spelt out, because MySQL makes no index range of a comparison of tuples.
    at, workflow, id = runs.c[_ORDER]
    tied = (workflow < place.workflow) | ((workflow == place.workflow) & (id < place.id))
    return (at <= place.created_at) & ((at < place.created_at) | tied)
