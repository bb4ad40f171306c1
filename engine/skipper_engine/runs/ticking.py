"""Starts the runs of a schedule.

A tick's run is inserted in the transaction that moves the schedule on, under the lock of its entry.
So each tick starts exactly once, however many workers look.
"""

from skipper_engine.clock import SECOND, to_datetime
from skipper_engine.codec import failures
from skipper_engine.definitions.workflow import Definition
from skipper_engine.host.engine import Engine
from skipper_engine.logs import log
from skipper_engine.runs import creating
from skipper_engine.runs.plans import Plan, run_id
from skipper_engine.status import FINAL
from skipper_engine.store.agenda import Entry
from skipper_engine.store.rows import Run
from skipper_engine.store.store import Tables

_AT_ONCE = 50
# The end of a tick's run makes the entry due. This is in case the entry was locked then.
_LOOK_AGAIN = 60 * SECOND
_FIRST_RETRY, LONGEST_RETRY = 5 * SECOND, 60 * SECOND


def visit(engine: Engine, tables: Tables, entry: Entry, sends: bool) -> list[Run]:
    """Do what a locked schedule needs now. Gives the runs that it has started."""
    return Visit(engine, tables, entry, Plan.of(entry.body), sends).run()


class Visit:
    """One look at a schedule, which ends by saving it."""

    def __init__(
        self, engine: Engine, tables: Tables, entry: Entry, plan: Plan, sends: bool = True
    ) -> None:
        self._engine, self._tables, self._entry, self._plan = engine, tables, entry, plan
        self._sends, self._now = sends, engine.clock.now()
        self._started: list[Run] = []

    def run(self) -> list[Run]:
        engine, entry, plan = self._engine, self._entry, self._plan
        definition = engine.workflow(entry.workflow)
        if self._is_withdrawn(definition):
            log.info("The schedule %r is deleted, because no code declares it any more.", entry.id)
            self._tables.agenda.delete(entry)
            return []
        self._is_running = self._latest_is_open()
        skipped, problem = plan.skipped, None
        plan.collect(self._now, self._is_running)
        while self._may_start() and len(self._started) < _AT_ONCE and not problem:
            problem = self._start(definition, plan.startable[0])
        self._report(plan.skipped - skipped, problem)
        plan.note_problem(problem)
        queue = self._started[-1].queue if self._started else entry.queue
        self._tables.agenda.save(entry._replace(queue=queue, due_at=self._due(), body=plan.seal()))
        return self._started

    def _is_withdrawn(self, definition: Definition | None) -> bool:
        """Whether the code has dropped its `schedule=`.

        This worker may just have older code, so no other may be vouching for the schedule.
        """
        declared = self._plan.declaration
        if declared is None or definition is None or definition.options.schedule:
            return False
        return declared.vouched_until <= self._now

    def _latest_is_open(self) -> bool:
        if self._plan.latest is None or self._plan.overlap == "allow":
            return False
        seen = self._tables.runs.header(run_id(self._entry.id, self._plan.latest))
        return seen is not None and seen.status not in FINAL

    def _may_start(self) -> bool:
        return bool(self._plan.startable) and not self._is_running

    def _start(self, definition: Definition | None, tick: int) -> str | None:
        """Gives the problem, if there is one. The tick then stays in the queue."""
        engine, entry, plan = self._engine, self._entry, self._plan
        if definition is None:
            return (
                f"The last worker to try doesn't know the workflow {entry.workflow!r}. Have a "
                f"worker of the queue {entry.queue!r} import its module, or delete the schedule."
            )
        id, own = run_id(entry.id, tick), {"schedule": entry.id, "tick": tick, "zone": plan.zone}
        try:
            run = creating.run_of(engine, definition, id, plan.options, plan.input, **own)
        except Exception as error:  # the workflow's own code makes its fields
            return f"Making its run raises {failures.describe(error)}"
        run = creating.with_wake_up(engine, run) if self._sends else run
        taken = self._tables.runs.insert(run, plan.tags)
        plan.note_start()
        self._started += [] if taken else [run]
        self._is_running = plan.overlap != "allow" and (taken or run).status not in FINAL
        return None

    def _report(self, skipped: int, problem: str | None) -> None:
        entry, plan = self._entry, self._plan
        self._engine.observer.ticked(entry.workflow, len(self._started), skipped)
        if skipped:
            _, last, _, cause = plan.skips[-1]
            message = "The schedule %r has skipped ticks (%s): %d, the last at %s."
            log.warning(message, entry.id, cause, skipped, to_datetime(last))
        if problem and problem != plan.problem:
            log.error("The schedule %r can't start its tick. %s", entry.id, problem)

    def _due(self) -> int | None:
        plan, now = self._plan, self._now
        if plan.problem:
            return now + min(max((now - plan.startable[0]) // 10, _FIRST_RETRY), LONGEST_RETRY)
        if self._may_start():
            return now
        times = [now + _LOOK_AGAIN] if plan.startable else []
        if plan.next_tick is not None and not plan.paused_at:
            is_held_back = plan.next_tick <= now and plan.startable
            times += [] if is_held_back else [plan.next_tick]
        return min(times, default=None)
