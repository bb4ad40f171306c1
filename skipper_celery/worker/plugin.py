"""This module adds Skipper's two tasks to an app, and its bootsteps to each worker."""

import threading
import time
from functools import partial
from typing import Any, cast

from celery import bootsteps
from celery.concurrency import prefork, solo

from skipper_celery import celery_internals
from skipper_celery.hosts import Peer
from skipper_celery.worker import (
    acknowledging,
    batches,
    free_slots,
    housekeeping,
    interrupts,
    retimer,
    spawning,
)
from skipper_celery.worker.batches import Batch
from skipper_celery.worker.messages import PROBE_TASK, WAKE_TASK
from skipper_celery.worker.proxy_heartbeat import ProxyHeartbeat
from skipper_celery.worker.quarantine import Quarantine
from skipper_celery.worker.reconnecting import ReconnectStep
from skipper_celery.worker.sweeper import Sweeper
from skipper_celery.worker.waker import CeleryWaker
from skipper_engine.clock import SECOND
from skipper_engine.definitions import ACTIONS, WORKFLOWS
from skipper_engine.errors import StoreError
from skipper_engine.execution import Cache, execute
from skipper_engine.host import Engine
from skipper_engine.logs import log

# How far ahead of this machine's clock a sender's may be before its wake-up has to be sent again.
_SKEW = SECOND // 4
# These are set in a worker that takes several turns at once in one process.
_quarantine: Quarantine | None = None
_pool: Any = None
# One for the process, however many Skippers it has, so that its bounds are the process's.
_cache = Cache()


def install(skipper: housekeeping.Purgeable) -> None:
    app = skipper.app
    is_first = "skipper" not in vars(app)
    app.skipper = skipper
    if not is_first:
        return
    # Acknowledged early, whatever the app's default: the row brings back a run that is cut short.
    options: dict[str, Any] = {
        "shared": False,
        "lazy": True,
        "ignore_result": True,
        "acks_late": False,
    }
    options |= {"rate_limit": 0, "annotate": classmethod(_annotate_by_name)}

    @app.task(name=WAKE_TASK, **options)  # type: ignore[untyped-decorator]
    def wake(
        id: str,
        due_at: int,
        others: Batch = (),
        queue: str = "",
        priority: int | None = None,
        *newer: Any,
    ) -> None:
        if lineup := free_slots.lineup_of(wake):
            return lineup.work()
        if 0 < (early := due_at - time.time_ns()) < _SKEW:
            time.sleep(early / SECOND)
        engine = app.skipper.engine
        if not others:
            return _wake(engine, id)
        lineup = batches.Lineup([id, *others], partial(_wake, engine), celery_internals.is_stopping)
        seconds = batches.PATIENCE_IN_A_POOL_SECONDS if _pool else batches.PATIENCE_SECONDS
        with lineup.for_a_moment(seconds, partial(engine.waker.send_on, queue, priority, due_at)):
            if _pool:
                free_slots.help_with(lineup, wake, _pool, len(others))
            lineup.work()

    @app.task(name=PROBE_TASK, **options)  # type: ignore[untyped-decorator]
    def probe(queue: str, lost_before: int, priority: int | None = None, *newer: Any) -> None:
        try:
            _sweeper(app.skipper).probe_arrived(queue, lost_before, priority)
        except StoreError as error:
            log.warning("A probe failed, and will be repeated. %s", error)

    app.steps["worker"].add(SweeperStep)
    app.steps["worker"].add(PoolStep)
    app.steps["consumer"].add(ReconnectStep)


def _annotate_by_name(task: Any) -> None:
    """Apply only the annotations that name this task.

    One for every task, such as a rate limit, would apply to all runs together.
    """
    for annotation in celery_internals.annotations_by_name(task):
        for name, value in annotation.items():
            if name.startswith("@"):
                task.add_around(name[1:], value)
            else:
                setattr(task, name, value)


def _wake(engine: Engine, id: str) -> None:
    try:
        (_quarantine.execute if _quarantine else execute)(engine, id, _cache)
    except StoreError as error:
        log.warning("Run %r was not claimed, and will be woken again. %s", id, error)
    except BaseException as error:
        # The run is handed back. Any other BaseException would take a solo worker down with it.
        from_pool = type(error).__module__.startswith(("gevent", "greenlet", "eventlet"))
        if from_pool or isinstance(error, Exception | SystemExit | KeyboardInterrupt):
            raise


def _sweeper(skipper: Peer) -> Sweeper:
    return cast(CeleryWaker, skipper.engine.waker).sweeper


class PoolStep(bootsteps.StartStopStep):  # type: ignore[misc]
    """This bootstep fits Skipper to the worker's kind of pool."""

    requires = ("celery.worker.components:Pool",)

    def __init__(self, worker: Any, **options: Any) -> None:
        self._proxy: ProxyHeartbeat | None = None
        if issubclass(worker.pool_cls, prefork.TaskPool):
            spawning.include_modules(worker.app, WORKFLOWS.modules() | ACTIONS.modules())
            self._proxy = ProxyHeartbeat(worker.app.skipper.engine)

    def start(self, worker: Any) -> None:
        global _quarantine, _pool
        interrupts.follow_hard_limits(worker.pool)
        if self._proxy:
            return self._proxy.start()
        celery_internals.announce_cold_shutdowns_early(worker)
        if worker.pool.is_green:
            acknowledging.take_turns(worker.app.tasks[WAKE_TASK], worker.app.tasks[PROBE_TASK])
        if not isinstance(worker.pool, solo.TaskPool):
            _quarantine, _pool = _quarantine or Quarantine(), worker.pool
            (store := worker.app.skipper.engine.store).share_commits()
            store.database.connections.expect_many_turns()


class SweeperStep(bootsteps.StartStopStep):  # type: ignore[misc]
    """This bootstep runs the sweeper in a thread, as the worker's timer stalls in the solo pool."""

    requires = ("celery.worker.components:Pool",)

    def __init__(self, worker: Any, **options: Any) -> None:
        # Here, so that a worker with bad settings stops at once and says why.
        self._sweeper = _sweeper(worker.app.skipper)
        self._stopping = threading.Event()
        if worker.app.skipper.settings.telemetry:
            from skipper_celery.telemetry.instruments import report_backlogs  # it is an extra

            report_backlogs(worker.app.skipper.engine)

    def start(self, worker: Any) -> None:
        self._stopping = threading.Event()
        threading.Thread(
            target=self._run, args=(worker, self._stopping), name="skipper-sweeper", daemon=True
        ).start()
        housekeeping.start_purging(worker.app.skipper, self._stopping)

    def stop(self, worker: Any) -> None:
        self._stopping.set()

    terminate = stop

    def _run(self, worker: Any, stopping: threading.Event) -> None:
        hurried, pause = False, 0.0
        reporter = housekeeping.QueueReporter(worker.app.skipper.engine, self._sweeper.interval)
        declarer = housekeeping.Declarer(worker.app.skipper.engine, self._sweeper.interval)
        while not stopping.wait(pause):
            consumer = worker.consumer.task_consumer
            queues = sorted(queue.name for queue in consumer.queues) if consumer else []
            pause = self._sweeper.interval / SECOND if queues or hurried else 0.05
            if not queues:
                continue
            try:
                with worker.app.skipper.engine.store.database.holding_off_forks():
                    if not hurried:
                        self._sweeper.hurry_stalled(queues)
                        retimer.start(worker.app.skipper.engine, queues, stopping)
                        hurried = True
                    idle = celery_internals.reserved_task_count() < worker.pool.num_processes
                    declarer.declare()
                    pause = self._sweeper.sweep(queues, idle) / SECOND
                    reporter.report(queues)
            except StoreError as error:
                log.warning("The sweep failed, and will be repeated. %s", error)
            except Exception:
                log.exception("The sweep failed, and will be repeated.")
