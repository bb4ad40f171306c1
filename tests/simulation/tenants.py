"""A third kind of work: limits, a schedule, debounced starts and early signals."""

from collections import defaultdict
from functools import partial
from itertools import pairwise

import skipper_celery as sk
from skipper_engine.clock import SECOND, instant
from skipper_engine.runs.reading import needs_a_person
from skipper_engine.status import FINAL
from tests.simulation import person
from tests.simulation.clients import Clients, insist
from tests.simulation.processes import held_lease
from tests.simulation.scheduler import MILLISECOND, this_thread
from tests.simulation.workflows import Listening

AT_ONCE, RATE, PER, EVERY = 2, 2, 1, 2
SLOTS = sk.Limit("simulation.slots", concurrency=AT_ONCE, key="tenant")
PACE = sk.Limit("simulation.pace", rate=RATE, per=PER, share="tenant")
TURNS = sk.Limit("simulation.turns", concurrency=1, key="tenant")
_LEFT = (
    "SELECT (SELECT count(*) FROM skipper_permits), "
    "(SELECT coalesce(sum(waiting + granted + used), 0) FROM skipper_buckets)"
)
_TO_COME = "SELECT count(*) FROM skipper_agenda WHERE kind != 'early'"


def _call(tenant, is_paced):
    process = this_thread().process
    world = process.world
    world.clients.note_call(tenant, held := held_lease.get().run, is_paced)
    try:
        process.sleep(world.random.choice((1, 200, 900)) * MILLISECOND)
        process.step()
        if world.faults.strike("failed attempts"):
            raise sk.RetryableError(tenant)
    finally:
        world.clients.note_return(tenant, held)


@sk.action(name="simulation.pull", limits=[PACE, SLOTS], retry=sk.Retry(delay=0.3, backoff=1))
def pull(tenant: str) -> None:
    _call(tenant, is_paced=True)


@sk.action(name="simulation.push", limits=[SLOTS], retry=sk.Retry(delay=0.3, backoff=1))
def push(tenant: str) -> None:
    _call(tenant, is_paced=False)


@sk.action(name="simulation.enter")
def enter(group: str, what: int) -> None:
    this_thread().process.world.clients.note_entry(group, held_lease.get().run, what)


@sk.workflow(name="simulation.sync")
def sync(tenant: str, steps: list[str]) -> None:
    for step in steps:
        if step == "fan":
            sk.gather([pull.delay(tenant), push.delay(tenant), push.delay(tenant)])
        else:
            (pull if step == "pull" else push)(tenant)


@sk.workflow(name="simulation.exclusive", limits=[TURNS], checkpoint_mode=sk.EVENTUAL)
def exclusive(tenant: str, steps: list[str]) -> None:
    enter(tenant, 0)
    sk.sleep(0.2)
    sync(tenant, steps)


@sk.workflow(name="simulation.tick")
def tick(seconds: float) -> None:
    enter("ticks", instant("tick", sk.scheduled_at()))
    sk.sleep(seconds)


@sk.workflow(name="simulation.reindex")
def reindex(version: int) -> None:
    enter("versions", version)
    sk.sleep(0.5)


class Awaited(Listening, name="simulation.Awaited"):
    def run(self) -> None:
        sk.wait_until(lambda: self.closed)


class Tenants(Clients):
    def __init__(self, world):
        super().__init__(world)
        self._starts, self._calls = [], defaultdict(list)
        # By group: the uid of each run that has entered, with what it has entered for.
        self._entries = defaultdict(dict)
        self._version, self._is_awaited = None, False

    def begin(self):
        random = self._random
        for number in range(random.randint(3, 5)):
            self._begin_one(f"r{number}")
        extra = random.choice((self._schedule, self._debounce, self._send_early))
        self._later(extra, random.randrange(SECOND))

    def _begin_one(self, id):
        random = self._random
        timeout = random.uniform(0.01, 6) if random.random() < 0.15 else None
        workflow, priority = random.choice((sync, exclusive)), random.choice((None, None, 1))
        handle = self._handles[id] = workflow.handle(id, timeout=timeout, priority=priority)
        steps = random.choices(("pull", "pull", "push", "fan"), k=random.randint(1, 2))
        start = handle.start_inline if random.random() < 0.3 else handle.start
        if timeout:
            self._world.stopwatch.start(id, timeout)
        self._later(partial(insist, partial(start, random.choice("aab"), steps)), self._some_time())
        if random.random() < 0.2:
            self._later(partial(self._cancel, handle), self._some_time())

    def _schedule(self):
        cron = sk.Cron(f"*/{EVERY} * * * * *", catch_up=True)
        insist(partial(tick.handle("s").schedule, cron, self._random.choice((0, 3))))

    def _debounce(self):
        handle = reindex.handle("doc", debounce=0.4, max_wait=1)
        for version in range(6):
            insist(partial(handle.start, version))
            self._version = version
            self._world.count("debounced starts")
            self._world.scheduler.pause(self._random.randrange(1500 * MILLISECOND))

    def _send_early(self):
        handle, self._is_awaited = Awaited.handle("awaited"), True
        self._later(partial(insist, handle.start), self._random.randrange(80 * MILLISECOND))
        for token in (2, 4, 8):
            once = handle.early(3600).once(str(token))
            self._world.counts["early signals"] += handle.id not in self._world.observer.runs
            receipt = insist(partial(once.signal, Listening.add, token))
            self.receipts.add((handle.id, receipt.number, token))

    def operate(self):
        world = self._world
        for run in filter(needs_a_person, world.observer.runs.values()):
            self._later(partial(person.repair, world, run))
        if world.faults.are_over:
            self._later(tick.handle("s").unschedule)
            if self._is_awaited:
                self._later(lambda: Awaited.handle("awaited").start().signal(Listening.close))

    def expect_more(self):
        is_missing = self._is_awaited and "awaited" not in self._world.observer.runs
        return is_missing or self._world.database.driver.execute(_TO_COME).fetchone()[0]

    def note_call(self, tenant, run, is_paced):
        """A process that has lost its lease may still be in its call. No limit can know of that."""
        world = self._world
        world.observer.look()
        world.count("limited calls")
        self._calls[tenant].append(run)
        if sum(map(self._is_leased, self._calls[tenant])) > AT_ONCE:
            world.fail("limit", f"{run.id} makes one call too many for {tenant}.")
        if is_paced:
            self._starts.append(world.scheduler.now)
            if (
                len(self._starts) > RATE
                and self._starts[-1] - self._starts[-1 - RATE] < PER * SECOND
            ):
                world.fail("rate", f"{run.id} starts a call too soon.")

    def note_return(self, tenant, run):
        self._calls[tenant] = [one for one in self._calls[tenant] if one is not run]

    def note_entry(self, group, run, what):
        world = self._world
        world.observer.look()
        if not self._is_leased(run):
            return
        open_runs = {one.uid for one in world.observer.runs.values() if one.status not in FINAL}
        if (self._entries[group].keys() & open_runs) - {run.uid}:
            world.fail("mutex", f"{run.id} has begun while another run of {group} is open.")
        self._entries[group][run.uid] = what

    def failures(self):
        world = self._world
        if (left := world.database.driver.execute(_LEFT).fetchone()) != (0, 0):
            yield "permit", f"All runs have ended, and the permits stored and counted are {left}."
        ticks, versions = (list(self._entries[group].values()) for group in ("ticks", "versions"))
        world.counts["ticks"] += len(ticks)
        if any(later - earlier != EVERY * SECOND for earlier, later in pairwise(ticks)):
            yield "tick", f"The ticks were {list(map(world.seconds, ticks))}."
        if self._version is not None and max(versions, default=-1) < self._version:
            yield "debounce", f"Version {self._version} was sent, and only {versions} have run."
        if versions != sorted(versions):
            yield "debounce", f"The versions have run as {versions}."

    def _is_leased(self, run):
        stored = self._world.observer.runs[run.id]
        return stored.leased and (stored.uid, stored.epoch) == (run.uid, run.epoch)
