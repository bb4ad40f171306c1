"""Doing the workers' job in the calling thread, for tests and for eager mode."""

from skipper_engine.execution.cache import Cache
from skipper_engine.execution.executor import execute
from skipper_engine.host.engine import Engine
from skipper_engine.runs import chores
from skipper_engine.store.rows import WakeUp
from skipper_engine.store.schedule import Chores

_BATCH = 200


def run_due(engine: Engine, cache: Cache | None = None) -> int | None:
    """Run until nothing is due. Gives the instant at which something next will be."""
    done: Chores | None = None
    while True:
        upcoming, now = engine.store.schedule.earliest(_BATCH), engine.clock.now()
        if any([_take(engine, run, now, cache) for run in upcoming if run.due_at <= now]):  # noqa: C419
            done = None
            continue
        due = engine.store.schedule.chores()
        if due == done or due.first is None or due.first > now:
            times = [*(run.due_at for run in upcoming[:1]), due.first]
            return min((at for at in times if at is not None), default=None)
        served = chores.serve_buckets(engine) + chores.serve_agenda(engine, None)
        done = None if served else due  # another transaction has them locked


def armed(engine: Engine, run: WakeUp, now: int) -> WakeUp:
    """The run once a message is on its way. An owner that is only late gets time to show it."""
    first_noticed = run.leased and run.sent_at is None
    due_at = max(run.due_at, now + engine.policy.grace) if first_noticed else run.due_at
    return run._replace(due_at=due_at, sent_at=now)


def _take(engine: Engine, run: WakeUp, now: int, cache: Cache | None) -> bool:
    if run.leased and run.sent_at is None:
        return bool(engine.store.schedule.move([(run, armed(engine, run, now))]))
    return execute(engine, run.id, cache)
