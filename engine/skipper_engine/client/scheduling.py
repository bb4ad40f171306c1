"""Makes, changes and deletes schedules, for an app and for its operators."""

from collections.abc import Callable
from itertools import islice, takewhile
from typing import TypeVar

from skipper_engine.definitions.cron import Cron
from skipper_engine.definitions.workflow import Definition
from skipper_engine.errors import LimitExceeded, RunConflict, RunNotFound, did_you_mean
from skipper_engine.host.engine import Engine
from skipper_engine.limits import BACKFILLED_TICKS, SCHEDULE_ID_LENGTH, checked_name
from skipper_engine.runs import creating
from skipper_engine.runs.creating import StartOptions
from skipper_engine.runs.plans import Plan, run_id
from skipper_engine.runs.ticking import Visit
from skipper_engine.store.agenda import Entry, EntryKind
from skipper_engine.store.rows import Run
from skipper_engine.store.store import Tables

T = TypeVar("T")
KIND = EntryKind.SCHEDULE.value
_MICROSECOND = 1000


def schedule(
    engine: Engine,
    tables: Tables,
    definition: Definition,
    id: str,
    cron: Cron,
    options: StartOptions,
    input: bytes,
) -> None:
    """Make the schedule, or change it. Its pause and its queued ticks stay."""
    checked_name("A schedule's id", id, SCHEDULE_ID_LENGTH)
    definition.check_start(definition.new_start(input, engine.clock.now()))
    new = Entry(KIND, id, definition.name, creating.queue_of(engine, definition, options.queue))

    def work(inside: Tables) -> None:
        entry = inside.agenda.lock_or_add(new)
        plan = Plan.of(entry.body)
        _check_ours(entry, definition.name)
        if plan.declared:
            raise RunConflict(f"The schedule {id!r} is declared in code. Use another id.")
        plan.set(cron, input, options, engine.clock.now())
        save(inside, entry._replace(queue=new.queue), plan, engine.clock.now())

    tables.atomically(work)


def unschedule(engine: Engine, tables: Tables, id: str, workflow: str | None) -> bool:
    """Gives whether there was one. Runs that it has started go on."""

    def work(inside: Tables) -> bool:
        if (entry := inside.agenda.lock(KIND, id)) is None:
            return False
        _check_ours(entry, workflow)
        declared, known = Plan.of(entry.body).declaration, engine.workflow(entry.workflow)
        is_vouched_for = declared and declared.vouched_until > engine.clock.now()
        if is_vouched_for or (declared and known and known.options.schedule):
            raise RunConflict(
                f"The schedule {id!r} is declared in code, so workers would make it again. Pause "
                "it, or remove its schedule= and deploy."
            )
        inside.agenda.delete(entry)
        return True

    return tables.atomically(work)


class Operator:
    """An operator's changes to one schedule."""

    def __init__(
        self, engine: Engine, tables: Tables, id: str, wake: Callable[[list[Run]], None]
    ) -> None:
        """`wake` is given the runs that a change has started."""
        self._engine, self._tables, self._id, self._wake = engine, tables, id, wake
        self._now = engine.clock.now()

    def pause(self, by: str | None) -> None:
        self._change(lambda plan, _: plan.pause(self._now, by))

    def resume(self) -> None:
        self._change(lambda plan, _: plan.resume(self._now))

    def trigger(self) -> str:
        """Gives the id of the run, which may have to wait for the one before it."""

        def ask(plan: Plan, tables: Tables) -> int:
            tick = self._now // _MICROSECOND * _MICROSECOND  # an id has nothing finer
            while tick == plan.next_tick or not self._ask_for(tables, plan, [tick]):
                tick += _MICROSECOND
            return tick

        return run_id(self._id, self._change(ask))

    def backfill(self, since: int, until: int | None) -> list[str]:
        """Queue the past ticks of that time that have no run. Gives the ids of their runs."""
        if until is not None and since > until:
            raise ValueError("A backfill must begin before it ends.")
        last = self._now if until is None else min(until, self._now)

        def ask(plan: Plan, tables: Tables) -> list[int]:
            ticks = takewhile(lambda tick: tick <= last, plan.cron.ticks_after(max(since, 1) - 1))
            return self._ask_for(tables, plan, list(islice(ticks, BACKFILLED_TICKS + 1)))

        return [run_id(self._id, tick) for tick in self._change(ask)]

    def _ask_for(self, tables: Tables, plan: Plan, ticks: list[int]) -> list[int]:
        if len(ticks) > (room := BACKFILLED_TICKS - len(plan.waiting) - len(plan.asked)):
            raise LimitExceeded(
                f"That is more ticks than the {max(room, 0):,} that the queue of {self._id!r} has "
                "room for. Ask for a shorter time, and for the rest once those have run."
            )
        new = [tick for tick in ticks if not tables.runs.header(run_id(self._id, tick))]
        return plan.ask_for(new)

    def _change(self, change: Callable[[Plan, Tables], T]) -> T:
        def work(tables: Tables) -> tuple[T, list[Run]]:
            if (entry := tables.agenda.lock(KIND, self._id)) is None:
                raise not_found(tables, self._id)
            plan = Plan.of(entry.body)
            result, definition = change(plan, tables), self._engine.workflow(entry.workflow)
            if definition and (definition.options.schedule or not plan.declared):
                return result, Visit(self._engine, tables, entry, plan).run()
            save(tables, entry, plan, self._now)
            return result, []

        result, started = self._tables.atomically(work)
        self._wake(started)
        return result


def save(tables: Tables, entry: Entry, plan: Plan, now: int) -> None:
    """Save it for a worker to look at, as soon as there may be something to start."""
    due_at = now if plan.startable else None if plan.paused_at else plan.next_tick
    tables.agenda.save(entry._replace(due_at=due_at, body=plan.seal()))


def not_found(tables: Tables, id: str) -> RunNotFound:
    known = [entry.id for entry in islice(tables.agenda.all(KIND), 1000)]
    return RunNotFound(f"There is no schedule with the id {id!r}.{did_you_mean(id, known)}")


def _check_ours(entry: Entry, workflow: str | None) -> None:
    if workflow not in (None, entry.workflow):
        raise RunConflict(f"The schedule {entry.id!r} is one of {entry.workflow}. Use another id.")
