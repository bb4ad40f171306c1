"""Stores the rule of each limit, and tells operators how the limits are used."""

from collections.abc import Callable, Collection, Mapping
from typing import NamedTuple

import sqlalchemy as sa

from skipper_engine.clock import SECOND
from skipper_engine.history.declarations import Declaration, Override, Rule
from skipper_engine.store.database import Database
from skipper_engine.store.dialects import Dialect
from skipper_engine.store.queries import Queries
from skipper_engine.store.schema import buckets, limits

_ALL = sa.select(*limits.c["name", "precedence", "declared", "override"]).where(
    limits.c.namespace == sa.bindparam("_namespace")
)
_NAMED = _ALL.where(limits.c.name.in_(sa.bindparam("names", expanding=True)))
_IS_BUSY = buckets.c.waiting + buckets.c.granted + buckets.c.used > 0
_HURRY = buckets.update().where(buckets.c.id == sa.bindparam("_id"))
# The precedences of rates begin here, above those of all concurrencies.
_FIRST_RATE = 2**32


class StoredLimit(NamedTuple):
    """One row of `skipper_limits`."""

    name: str
    precedence: int
    declared: Declaration
    override: Override | None

    @property
    def rule(self) -> Rule:
        return self.with_override(Rule.unpack(self.declared.version))

    def with_override(self, rule: Rule) -> Rule:
        return self.override.over(rule) if self.override else rule


class Usage(NamedTuple):
    """How many hold a limit or one of its buckets, and how many wait for it."""

    name: str
    key: str | None
    holding: int
    waiting: int


def read(
    connection: sa.Connection, namespace: str, names: Collection[str] | None = None
) -> dict[str, StoredLimit]:
    query, values = (_ALL, {}) if names is None else (_NAMED, {"names": list(names)})
    rows = connection.execute(query, {"_namespace": namespace, **values})
    return {
        name: StoredLimit(name, order, Declaration.read(own), other and Override.read(other))
        for name, order, own, other in rows
    }


def add(connection: sa.Connection, dialect: Dialect, namespace: str, name: str, rule: Rule) -> None:
    # The narrowest first. Whoever waits for a limit then holds little of any that others need.
    a_day = (rule.rate or 0) * 86_400 * SECOND // rule.per
    precedence = rule.concurrency or _FIRST_RATE + min(a_day, 2**60)
    row = {"namespace": namespace, "name": name, "precedence": precedence}
    declared = Declaration(version=rule.pack()).seal()
    connection.execute(dialect.insert_new(limits), {**row, "declared": declared})


class LimitRules(Queries[Database]):
    """The operations on the table of limits."""

    def all(self) -> dict[str, StoredLimit]:
        return self._database.statement(lambda c: read(c, self._namespace))

    def declare(self, rules: Mapping[str, Rule], now: int, vouches_for: int = 0) -> None:
        """Offer this code's rules. If they are stored already, that costs one query."""
        stored, dialect = self.all(), self._database.dialect
        for name, rule in sorted(rules.items()):
            if name not in stored:
                self._database.statement(lambda c: add(c, dialect, self._namespace, name, rule))  # noqa: B023
            if name not in stored or stored[name].declared.revised(rule.pack(), now, vouches_for):
                self._offer(name, rule, now, vouches_for)

    def override(
        self, name: str, revise: Callable[[StoredLimit], Override | None], now: int
    ) -> None:
        self._change(name, lambda limit: limit._replace(override=revise(limit)), now)

    def usage(self) -> list[Usage]:
        """Gives the sums of each limit that is in use."""
        sums = (sa.func.sum(c) for c in (buckets.c.granted + buckets.c.used, buckets.c.waiting))
        query = sa.select(buckets.c.name, *sums).where(self._here(buckets), _IS_BUSY)
        rows = self._all(query.group_by(buckets.c.name))
        return [Usage(name, None, int(holding), int(waiting)) for name, holding, waiting in rows]

    def busiest(self, name: str, most: int) -> list[Usage]:
        """Gives the keys of a limit that have the most waiters."""
        holding = buckets.c.granted + buckets.c.used
        query = sa.select(buckets.c.name, buckets.c.label, holding, buckets.c.waiting)
        query = query.where(self._here(buckets), buckets.c.name == name, _IS_BUSY)
        query = query.where(buckets.c.label.is_not(None))
        query = query.order_by(buckets.c.waiting.desc(), holding.desc(), buckets.c.label)
        return [Usage(*row) for row in self._all(query.limit(most))]

    def _offer(self, name: str, rule: Rule, now: int, vouches_for: int) -> None:
        def revise(limit: StoredLimit) -> StoredLimit:
            revised = limit.declared.revised(rule.pack(), now, vouches_for)
            return limit._replace(declared=revised or limit.declared)

        self._change(name, revise, now)

    def _change(self, name: str, revise: Callable[[StoredLimit], StoredLimit], now: int) -> None:
        this = limits.update().where(self._here(limits), limits.c.name == name)

        def work(connection: sa.Connection) -> bool:
            connection.execute(this.values(precedence=limits.c.precedence))  # which locks it
            old = read(connection, self._namespace, [name])[name]
            new = revise(old)
            override = new.override.seal() if new.override else None
            connection.execute(this.values(declared=new.declared.seal(), override=override))
            return new.rule != old.rule

        if self._database.transaction(work):
            # The buckets are made due after the commit, so whoever serves them sees the new rule.
            its_own = sa.select(buckets.c.id).where(self._here(buckets), buckets.c.name == name)
            waited_for = self._all(its_own.where(buckets.c.waiting > 0).order_by(buckets.c.id))
            if rows := [{"_id": id, "due_at": now} for (id,) in waited_for]:
                self._database.statement(lambda c: c.execute(_HURRY, rows))
