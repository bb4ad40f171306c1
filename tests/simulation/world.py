"""One seed, from its first step to its verdict."""

import logging
import traceback
from collections import Counter
from contextlib import contextmanager
from functools import partial
from random import Random
from typing import NamedTuple
from zlib import crc32

from skipper_celery import hosts
from skipper_engine.clock import SECOND
from skipper_engine.status import FINAL
from skipper_engine.store.rows import DELAYED
from tests.simulation import audit
from tests.simulation.broker import Broker
from tests.simulation.clients import Clients
from tests.simulation.database import SharedDatabase
from tests.simulation.faults import CALM, Faults
from tests.simulation.lanes import SimulatedLane
from tests.simulation.observer import Observer
from tests.simulation.processes import SETTINGS, Process
from tests.simulation.provider import Provider
from tests.simulation.scheduler import BEGINNING, Scheduler, this_thread
from tests.simulation.stopwatch import Stopwatch
from tests.simulation.tenants import Tenants
from tests.simulation.trips import Travellers
from tests.simulation.troubles import Troubles

_TOO_LATE = CALM + 240 * SECOND
_MOST_STEPS = 100_000
WORK = {"sagas": Clients, "branches": Travellers, "flow": Tenants}


class Report(NamedTuple):
    seed: int
    counts: Counter
    # The kind and the words of each.
    failures: list[tuple[str, str]]
    trace: list[str]


def simulate(seed, work="sagas", pool="prefork"):
    world = World(seed, work, pool)
    with _hosting(world):
        try:
            world.run()
        except Exception:
            world.fail("error", traceback.format_exc())
        finally:
            world.scheduler.close()
            for cache in world.caches:
                cache.clear()
    return Report(seed, world.counts, world.failures, world.trace)


class World:
    watcher = None

    def __init__(self, seed, work, pool):
        self.random = Random(seed)
        self.counts, self.failures, self.trace = Counter(), [], []
        self.caches = []
        self.shares_commits = pool == "threads"
        self.scheduler = Scheduler()
        self.database = SharedDatabase()
        self.faults = Faults(self)
        self.stopwatch = Stopwatch(self)
        self.broker = Broker(self)
        self.observer = Observer(self)
        self.troubles = Troubles(self)
        self.provider = Provider(self)
        self.clients = WORK[work](self)
        self.apps = [Process(self, f"app{n}") for n in range(2)]
        self.workers = [self._worker(f"worker{n}") for n in range(self.random.randint(2, 3))]

    @property
    def engine(self):
        """For handles, which thus use the process that calls them."""
        return this_thread().process.engine

    def wait_for(self, done, timeout):
        while not done() and timeout is None:
            self.scheduler.pause(SECOND)
        return done()

    def run(self):
        self.clients.begin()
        next_round = BEGINNING
        for _ in range(_MOST_STEPS):
            self.scheduler.step()
            if self.failures or self.scheduler.now > _TOO_LATE:
                break
            if self.scheduler.now >= next_round:
                if self.faults.are_over and self._is_quiet():
                    return self._audit()
                self.clients.operate()
                next_round = self.scheduler.now + SECOND
        if not self.failures:
            self.fail("lost", f"These never ended: {self._open_runs()}.")

    def replace(self, dead):
        down_for = self.random.randrange(3 * SECOND)
        if dead in self.workers:
            self.workers[self.workers.index(dead)] = self._worker(f"{dead.name}'", down_for)
        else:
            self.apps[self.apps.index(dead)] = Process(self, f"{dead.name}'", down_for)

    def count(self, what):
        self.counts[what] += 1
        self.note(f"+ {what}")

    def fail(self, kind, words):
        """Not an exception, which the engine would catch and recover from."""
        self.failures.append((kind, words))
        self.note(f"FAILED ({kind}): {words}")

    def note(self, words):
        process = getattr(this_thread(), "process", None)
        who = process.name if process else ""
        self.trace.append(f"{self.seconds(self.scheduler.now):>8} {who:<10} {words}")

    def seconds(self, instant):
        return "never" if instant is None else f"{(instant - BEGINNING) / SECOND:.4f}"

    def _worker(self, name, down_for=0):
        worker = Process(self, name, down_for)
        if self.shares_commits:
            first_mark = crc32(f"{name} {self.scheduler.now}".encode())
            worker.engine.store.share_commits(partial(SimulatedLane, worker), first_mark)
        worker.spawn(worker.sweep, self.random.randrange(SETTINGS.sweep_interval))
        return worker

    def _open_runs(self):
        return {id: run.status for id, run in self.observer.runs.items() if run.status not in FINAL}

    def _is_quiet(self):
        """A replaced owner may yet thaw, and do harm after its run has ended."""
        is_busy = self._open_runs() or self.database.writer or self.clients.expect_more()
        return not is_busy and not any(
            process.frozen_until >= self.scheduler.now or process.engine.heartbeat._leases
            for process in self.workers + self.apps
        )

    def _audit(self):
        for run in self.observer.runs.values():
            is_delayed = run.workflow.startswith(DELAYED)
            self.counts["delayed actions" if is_delayed else f"runs {run.status}"] += 1
            self.counts["child workflows"] += bool(run.parent and not is_delayed)
            self.counts["machines"] += run.workflow.endswith("Tab")
            self.counts["runs"] += not is_delayed
            is_too_late = run.status == "COMPLETED" and bool(run.cancel) and not is_delayed
            self.counts["cancels that were too late"] += is_too_late
        self.counts["undos"] += len(self.provider.effects["refund"])
        for failure in audit.failures(self):
            self.fail(*failure)


@contextmanager
def _hosting(world):
    def overhear(record):
        # The engine survives its own bugs, and logs them with a traceback. Its alerts have one too,
        # but they tell of failed and blocked runs, whose causes are judged from their rows.
        if record.exc_info and record.module != "alerts":
            world.fail("error", "".join(traceback.format_exception(*record.exc_info)))
        return False

    log = logging.getLogger("skipper")
    log.addFilter(overhear)
    hosts.harnesses.append(world)
    try:
        yield
    finally:
        hosts.harnesses.remove(world)
        log.removeFilter(overhear)
