"""Stores the limits and the schedules that this process's code declares."""

from collections.abc import Iterable

from skipper_engine.client import scheduling
from skipper_engine.client.scheduling import KIND
from skipper_engine.codec import blob
from skipper_engine.definitions.cron import Cron
from skipper_engine.definitions.limit_names import known_limits
from skipper_engine.definitions.workflow import WORKFLOWS, Definition
from skipper_engine.history.declarations import Declaration
from skipper_engine.host.engine import Engine
from skipper_engine.logs import log
from skipper_engine.runs import creating
from skipper_engine.runs.creating import StartOptions
from skipper_engine.runs.plans import Plan
from skipper_engine.store.agenda import Entry
from skipper_engine.store.lock_waits import impatient
from skipper_engine.store.store import Tables


def declare_all(engine: Engine, vouches_for: int) -> None:
    """Store the code's schedules and limits. A worker repeats this, at no cost if it has none."""
    with impatient():
        declare_schedules(engine, WORKFLOWS.unless_free(), vouches_for)
        if rules := {limit.name: limit.rule for limit, _ in known_limits()}:
            engine.store.limits.declare(rules, engine.clock.now(), vouches_for)


def declare_schedules(engine: Engine, definitions: Iterable[Definition], vouches_for: int) -> None:
    declared = {one.name: (one, cron) for one in definitions if (cron := one.options.schedule)}
    stored = {e.id: e for e in engine.store.agenda.among(KIND, declared)} if declared else {}
    for name, (definition, cron) in declared.items():
        offer = _Offer(engine, definition, cron, vouches_for)
        if name not in stored or offer.revised(stored[name]):
            engine.store.atomically(offer.make)


class _Offer:
    """This process's version of one schedule, which may replace the stored one."""

    def __init__(
        self, engine: Engine, definition: Definition, cron: Cron, vouches_for: int
    ) -> None:
        self._definition, self._cron, self._vouches_for = definition, cron, vouches_for
        self._now, self._queue = engine.clock.now(), creating.queue_of(engine, definition, None)
        parts = [cron.expression, cron.tz, cron.overlap, cron.catch_up, self._queue]
        self._version = blob.pack(parts)

    def revised(self, entry: Entry) -> Declaration | None:
        if entry.workflow != self._definition.name:
            message = "The schedule of %s can't be stored, because one of %s has that id."
            log.error(message, entry.id, entry.workflow)
            return None
        earlier = Plan.of(entry.body).declaration or Declaration(version=b"")
        return earlier.revised(self._version, self._now, self._vouches_for)

    def make(self, tables: Tables) -> None:
        name = self._definition.name
        entry = tables.agenda.lock_or_add(Entry(KIND, name, name, self._queue))
        if declaration := self.revised(entry):
            plan, input = Plan.of(entry.body), self._definition.signature.encode((), {})
            plan.set(self._cron, input, StartOptions(), self._now)
            plan.set_declaration(declaration)
            scheduling.save(tables, entry._replace(queue=self._queue), plan, self._now)
