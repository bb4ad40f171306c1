"""Workers and clients. Each has its own engine, clock and heartbeat."""

from contextlib import contextmanager, suppress
from contextvars import ContextVar
from types import SimpleNamespace

from skipper_celery.settings import Settings
from skipper_celery.worker.waker import CeleryWaker
from skipper_engine.clock import SECOND, Clock, Overdue
from skipper_engine.errors import StoreError
from skipper_engine.host.engine import Engine, Policy
from skipper_engine.store.store import Store
from skipper_engine.turn.heartbeat import Heartbeat
from tests.simulation.line import Line
from tests.simulation.scheduler import MILLISECOND
from tests.simulation.warmth import WarmthCheck, some_cache

# Short, because idle sweeps are most of what a long virtual time costs.
POLICY = Policy(lease=3 * SECOND, time_slice=SECOND)
SETTINGS = Settings(horizon=3 * SECOND, sweep_interval=2 * SECOND)
_APP = SimpleNamespace(
    conf=SimpleNamespace(
        task_always_eager=False,
        task_routes=None,
        task_default_priority=None,
        broker_write_url="amqp://",
        broker_transport=None,
    )
)

held_lease = ContextVar("held_lease", default=None)


class Shutdown(BaseException):
    """As from a time limit or a signal: the turn is cut short, and the process lives."""


class Process(Clock):
    def __init__(self, world, name, down_for=0):
        self.world, self.name = world, name
        self.alive = True
        self.frozen_until = world.scheduler.now + down_for
        self._skew = 0
        if world.faults.strike("skewed clocks"):
            most = world.random.choice((20 * MILLISECOND, SECOND, 2 * POLICY.lease))
            self._skew = world.random.randint(-most, most)
            world.stopwatch.skews.append(self._skew)
        engine = self.engine = Engine(Store(Line(self), "default"), POLICY, clock=self)
        engine.heartbeat = _Heartbeat(engine)
        engine.hooks = WarmthCheck(self)
        self.cache = some_cache(world.random)
        world.caches += [self.cache] if self.cache else []
        engine.waker = CeleryWaker(_APP, engine, SETTINGS)
        # It gathers no bursts, which would take a real clock and thread.
        engine.waker._publisher = SimpleNamespace(
            send=self.send, gather=lambda *_: False, note_a_wake_up=lambda: None
        )

    def now(self):
        return self.world.scheduler.now + (0 if self.world.faults.are_over else self._skew)

    def steady(self):
        return self.world.scheduler.now

    def shared_now(self, of_the_database):
        return self.world.scheduler.now

    def new_uid(self, run_id):
        return self.world.random.randbytes(16)

    def jitter(self):
        return self.world.random.uniform(0.75, 1)

    def sleep(self, duration):
        self.world.scheduler.pause(duration)

    def call_within(self, timeout, fn):
        began, result = self.world.scheduler.now, fn()
        if self.world.scheduler.now - began > timeout:
            raise Overdue
        return result

    def send(self, messages):
        if self.alive:
            for message in messages:
                self.world.broker.publish(message)

    def spawn(self, work, delay=0):
        def survive():
            with suppress(StoreError, Shutdown):
                work()

        return self.world.scheduler.spawn(self, survive, delay)

    def step(self):
        """A point at which others may go first, and at which this process may die or freeze."""
        world, strike = self.world, self.world.faults.strike
        self.sleep(world.random.randrange(3 * MILLISECOND))
        if strike("crashes"):
            self.crash()
        elif strike("freezes"):
            leases = 4
            if self._is_in_a_transaction():
                world.count("freezes inside a transaction")
                leases = 2  # it stops every writer, and should leave time for other faults
            self.frozen_until = world.scheduler.now + world.random.randrange(leases * POLICY.lease)
            self.sleep(0)
        elif strike("slow statements"):
            self.sleep(world.random.randrange(POLICY.lease))
        else:
            self.perhaps_interrupt()

    def perhaps_interrupt(self):
        if held_lease.get() and self.world.faults.strike("interruptions"):
            raise Shutdown

    def crash(self):
        self.alive = False
        if self._is_in_a_transaction():
            self.world.count("crashes inside a transaction")
            self.world.database.roll_back()
            self.world.observer.look()
        self.world.replace(self)
        self.sleep(0)

    def sweep(self):
        sweeper = self.engine.waker.sweeper
        while True:
            with suppress(StoreError):
                sweeper.sweep([POLICY.queue], idle=self.world.random.random() < 0.7)
            self.sleep(sweeper.interval)

    def _is_in_a_transaction(self):
        writer = self.world.database.writer
        return writer is not None and writer.process is self


class _Heartbeat(Heartbeat):
    """The real loop, in a greenlet."""

    @contextmanager
    def renewing(self, lease):
        if self._thread is None:
            self._thread = self._engine.clock.spawn(self._run)
        token = held_lease.set(lease)
        try:
            with super().renewing(lease):
                yield
        finally:
            held_lease.reset(token)

    def spawn(self, name, work):
        if name == "skipper-handover":
            self._engine.clock.world.count("turns that were set aside")
        self._engine.clock.spawn(work)

    def wait_for_the_background(self):
        """A simulated process just stops."""
