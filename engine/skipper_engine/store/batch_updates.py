"""Updates the rows of many runs together, each with its own columns and its own fence."""

import json
from collections.abc import Collection, Sequence
from functools import cache
from operator import attrgetter
from typing import Any, NamedTuple, Self

import sqlalchemy as sa

from skipper_engine.store.lock_waits import WithinAMoment
from skipper_engine.store.rows import Columns, Run, Write
from skipper_engine.store.schema import PAUSES, THESE_RUNS, runs
from skipper_engine.store.types import Exact, escaped

# A larger write would keep the others waiting, and has little to gain.
_MOST_BYTES = 32 * 1024
_SETTABLE = [name for name in (*Columns.__annotations__, "revision") if name != "start"]
_BITS = {name: 1 << number for number, name in enumerate(_SETTABLE)}
# With the pauses, these are the fence of a write that must have met no news.
COMPARED = ("uid", "epoch", "revision", "inbox", "reports")
_FENCE_OF = attrgetter(*COMPARED, "pauses")


class Update(NamedTuple):
    """New values for a run's row, which hold only if nobody has written to it or sent it news."""

    id: str
    # The `COMPARED` columns as the run's owner knows them, and then the pauses.
    fence: tuple[Any, ...]
    # As in `Write`.
    withdrawn: int | None
    values: dict[str, Any]

    @classmethod
    def of(cls, run: Run, write: Write, values: dict[str, Any]) -> Self | None:
        """Gives None for a write that has to have a commit of its own."""
        size = sum(len(value) for value in values.values() if isinstance(value, bytes))
        if write.touches_other_rows or "start" in values or size > _MOST_BYTES:
            return None
        return cls(run.id, _FENCE_OF(run), write.withdrawn, values)


def given_rows(*columns: sa.ColumnClause[Any]) -> tuple[Any, sa.ColumnElement[bool]]:
    """For PostgreSQL: a table of the JSON rows in `_rows`, and a condition that joins it to runs.

    The condition locks each run that has a row's `_id`, and passes over those that are locked.
    """
    rows = sa.func.json_to_recordset(sa.cast(sa.bindparam("_rows", type_=sa.Text), sa.JSON))
    own = sa.column("number", sa.Integer), sa.column("_id", sa.Text)
    given = rows.table_valued(*own, *columns).render_derived("given", with_types=True)
    other = runs.alias("other")
    address: sa.ColumnClause[Any] = sa.column("ctid")
    free = sa.select(address).where(other.c.namespace == sa.bindparam("_namespace"))
    free = free.where(other.c.id == given.c["_id"]).with_for_update(skip_locked=True)
    # While the table is small the planner would rather scan it, and then keep that plan. So each
    # row is found by its address, and this condition makes the planner expect only one.
    is_rare = given.c.number == given.c.number + sa.literal_column("0")
    is_there = address == free.correlate(given).scalar_subquery()
    return given, is_there & (runs.c.id == given.c["_id"]) & is_rare


def as_json(rows: list[dict[str, Any]]) -> str:
    return json.dumps(rows, default=lambda blob: f"\\x{blob.hex()}")


@cache
def _from_json() -> sa.Executable:
    def like(name: str, alias: str) -> sa.ColumnClause[Any]:
        kind = runs.c[name].type
        return sa.column(alias, sa.Text if isinstance(kind, Exact) else kind)

    given, is_free = given_rows(
        *(sa.column(name, sa.BigInteger) for name in ("sets", "_pauses")),
        *(like(name, f"_{name}") for name in ("withdrawn", *COMPARED)),
        *(like(name, name) for name in _SETTABLE),
    )
    is_set = {name: sa.text(f"given.sets & {bit} > 0") for name, bit in _BITS.items()}
    return (
        runs.update()
        .where(is_free, WithinAMoment())
        .where(*(runs.c[name] == given.c[f"_{name}"] for name in COMPARED))
        .where(given.c["_pauses"] == PAUSES)
        .where(runs.c.withdrawn == sa.func.coalesce(given.c["_withdrawn"], runs.c.withdrawn))
        .values({n: sa.case((is_set[n], given.c[n]), else_=runs.c[n]) for n in _SETTABLE})
        .returning(given.c.number)
    )


_FENCE_NAMES = [f"_{name}" for name in (*COMPARED, "pauses")]
_LOCK = (
    sa.select(*runs.c[("id", "withdrawn", *COMPARED)], PAUSES)
    .where(THESE_RUNS)
    .with_for_update(skip_locked=True)
)


def at_once(namespace: str, updates: Sequence[Update], connection: sa.Connection) -> set[int]:
    """One statement, for PostgreSQL. Gives the indexes of the updates that it has made."""
    rows = []
    for number, (id, fence, withdrawn, values) in enumerate(updates):
        row = dict(zip(_FENCE_NAMES, fence, strict=True), _id=escaped(id), _withdrawn=withdrawn)
        row.update(values, number=number, sets=sum(map(_BITS.__getitem__, values)))
        if action := values.get("action"):
            row["action"] = escaped(action)
        rows.append(row)
    return set(connection.scalars(_from_json(), {"_namespace": namespace, "_rows": as_json(rows)}))


def in_steps(namespace: str, updates: Sequence[Update], connection: sa.Connection) -> set[int]:
    """The same inside a transaction, for the other databases."""
    wanted = {"_namespace": namespace, "_ids": [update.id for update in updates]}
    locked = {id: now for id, *now in connection.execute(_LOCK, wanted).all()}
    sound = {}
    for number, update in enumerate(updates):
        withdrawn, *fence = locked.get(update.id, [None])
        if tuple(fence) == update.fence and update.withdrawn in (None, withdrawn):
            sound[number] = update
            del locked[update.id]
    if sound:
        connection.exec_driver_sql(*_by_cases(namespace, sound.values(), connection))
    return set(sound)


def _by_cases(
    namespace: str, updates: Collection[Update], connection: sa.Connection
) -> tuple[str, tuple[Any, ...]]:
    """It is written by hand, since SQLAlchemy would take longer to compile it than it saves."""
    dialect = connection.dialect
    quote, mark = dialect.identifier_preparer.quote, "?" if dialect.paramstyle == "qmark" else "%s"

    def bound(name: str, value: Any) -> Any:
        kind = runs.c[name].type
        return kind.process_bind_param(value, dialect) if isinstance(kind, Exact) else value

    ids, cases = [bound("id", one.id) for one in updates], dict[str, list[Any]]()
    for id, update in zip(ids, updates, strict=True):
        for name, value in update.values.items():
            cases.setdefault(name, []).extend((id, bound(name, value)))
    when = f" WHEN {mark} THEN {mark}"
    sets = (
        f"{quote(n)} = CASE id{when * (len(c) // 2)} ELSE {quote(n)} END" for n, c in cases.items()
    )
    table = ".".join(map(quote, filter(None, (connection.schema_for_object(runs), runs.name))))
    where = f"namespace = {mark} AND id IN ({', '.join([mark] * len(ids))})"
    parameters = (*(one for case in cases.values() for one in case), bound("id", namespace), *ids)
    return f"UPDATE {table} SET {', '.join(sets)} WHERE {where}", parameters
