"""A broker that loses, repeats and reorders messages."""

from functools import partial

from skipper_celery.worker.messages import WAKE_TASK
from skipper_engine.clock import SECOND
from skipper_engine.execution.executor import execute
from tests.simulation.scheduler import MILLISECOND


class Broker:
    def __init__(self, world):
        self._world = world
        self._flushes = 0

    def publish(self, message):
        world, strike = self._world, self._world.faults.strike
        if strike("lost messages"):
            return
        for _ in range(1 + strike("repeated messages")):
            longest = 3 * SECOND if strike("reordered messages") else 5 * MILLISECOND
            # Runs only share commits if they meet in one worker.
            worker = world.random.choice(
                world.workers + world.workers[:1] * 6 * world.shares_commits
            )
            take = partial(self._take, worker, message, self._flushes)
            worker.spawn(take, world.random.randrange(longest))
        self._flushes += strike("broker flushes")

    def _take(self, worker, message, flushes):
        """A worker holds an ETA task until its own clock says so, and loses it if it dies."""
        while (early := message.eta - worker.now()) > 0:
            worker.sleep(early)
        if flushes != self._flushes:
            return
        if message.task == WAKE_TASK:
            if worker.cache and worker.cache.count and self._world.faults.strike("emptied caches"):
                worker.cache.clear()
            id, _, *more = message.args
            for one in (id, *(more[0] if more else ())):
                execute(worker.engine, one, worker.cache)
        else:
            worker.engine.waker.sweeper.probe_arrived(*message.args)
