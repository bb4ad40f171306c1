"""The sweeper's window and probes, with a fake clock and lists for queues."""

from collections import defaultdict, deque

import pytest
from celery import Celery

from skipper_celery.worker import publisher
from skipper_celery.worker.messages import PROBE_TASK, WAKE_TASK
from skipper_celery.worker.publisher import Publisher
from skipper_celery.worker.sweeper import LATEST_WINDOW, WINDOW
from skipper_engine.clock import SECOND, Clock
from skipper_engine.execution.executor import execute
from tests.workers import shop

INTERVAL = 2


def ids_in(wake_up):
    id, _, *more = wake_up.args
    return [id, *(more[0] if more else ())]


class World(Clock):
    """The clock, the broker and the workers."""

    def __init__(self, skipper):
        self.time = Clock().now()
        self.queues = defaultdict(deque)
        self.sent = []
        self.engine = skipper.engine
        self.engine.clock, self.engine.heartbeat = self, None
        self.sweeper = self.engine.waker.sweeper

    def now(self):
        return self.time

    def sleep(self, duration):
        self.time += duration

    def send(self, messages):
        self.sent += messages
        for message in messages:
            self.queues[message.queue].append(message)

    def start(self, count, queue="celery", countdown=None):
        for n in range(count):
            shop.nothing.handle(f"{queue}-{n}", queue=queue, countdown=countdown).start()

    def sweep(self, times=1, *, idle, queues=("celery",)):
        for _ in range(times):
            self.time += INTERVAL * SECOND
            self.sweeper.sweep(queues, idle)

    def work(self, queue="celery"):
        """Take messages until only ETA tasks are left. Returns the most that were ever waiting."""
        waiting, most = self.queues[queue], 0
        while message := next((m for m in waiting if m.eta <= self.time), None):
            most = max(most, sum(len(ids_in(m)) if m.task == WAKE_TASK else 1 for m in waiting))
            waiting.remove(message)
            if message.task == PROBE_TASK:
                self.sweeper.probe_arrived(*message.args)
            else:
                for id in ids_in(message):
                    execute(self.engine, id)
        return most

    def flush(self):
        self.queues.clear()
        self.sent.clear()

    def count(self, task):
        """A wake-up counts for each of its runs."""
        sent = [message for message in self.sent if message.task == task]
        return len(sent) if task == PROBE_TASK else sum(len(ids_in(one)) for one in sent)

    def unfinished(self, queue="celery"):
        return sum(run.queue == queue for run in self.engine.store.schedule.earliest(10_000))


@pytest.fixture
def world(make_skipper, monkeypatch):
    app = Celery("swept", set_as_current=False)
    world = World(make_skipper(app, database_url="sqlite://", sweep_interval=INTERVAL))
    monkeypatch.setattr(Publisher, "send", lambda _, messages: world.send(messages))
    monkeypatch.setattr(publisher, "BURST_GAP_SECONDS", -1)
    return world


@pytest.mark.slow
def test_a_backlog_behind_busy_workers_is_not_sent_again(world):
    world.start(3 * WINDOW)

    world.sweep(600 // INTERVAL, idle=False)
    assert world.count(PROBE_TASK) <= 10
    world.work()

    assert world.unfinished() == 0
    assert world.count(WAKE_TASK) == 3 * WINDOW


@pytest.mark.parametrize("idle", [True, False])
@pytest.mark.slow
def test_a_flushed_backlog_drains_as_fast_as_workers_take_it(world, idle):
    world.start(2000)
    world.flush()

    world.sweep(idle=idle)
    most_waiting = world.work()

    assert world.unfinished() == 0
    assert most_waiting <= WINDOW + LATEST_WINDOW + 1
    assert world.count(WAKE_TASK) == 2000 and len(world.sent) < 500


@pytest.mark.slow
def test_many_sweepers_probing_at_once_send_each_run_once(world):
    world.start(3 * WINDOW)
    world.flush()

    world.sweep(20, idle=True)
    most_waiting = world.work()

    assert world.unfinished() == 0
    assert most_waiting <= WINDOW + LATEST_WINDOW + 20
    assert world.count(WAKE_TASK) == 3 * WINDOW


def test_a_message_lost_under_steady_load_is_soon_sent_again(world):
    for n in range(200):
        shop.nothing.handle(f"run{n}").start()
        if n == 195:
            world.flush()
        world.sweep(idle=False)
        world.work()

    assert world.unfinished() == 0


@pytest.mark.parametrize("countdown", [20, 100], ids=["within the horizon", "beyond it"])
@pytest.mark.slow
def test_a_burst_of_timers_is_armed_a_window_at_a_time(world, countdown):
    world.start(5 * WINDOW, countdown=countdown)

    world.sweep(countdown // INTERVAL - 1, idle=True)
    # The process that starts them arms a window of its own, if they are within the horizon.
    most = WINDOW * (2 if countdown == 20 else 1)
    assert WINDOW <= len(world.queues["celery"]) <= most + 1
    world.time += INTERVAL * SECOND
    world.sweep(idle=False)
    most_waiting = world.work()

    assert world.unfinished() == 0
    assert most_waiting <= most + LATEST_WINDOW + 2
    assert world.count(WAKE_TASK) == 5 * WINDOW


@pytest.mark.parametrize("swept", [["celery"], ["celery", "stuck"]])
def test_a_queue_that_does_not_move_starves_no_other(world, swept):
    world.start(2 * WINDOW, queue="stuck")
    world.time += SECOND
    world.start(5)
    world.flush()

    world.sweep(idle=True, queues=swept)
    world.work()

    assert world.unfinished() == 0
    assert world.unfinished("stuck") == 2 * WINDOW


def test_an_owner_gets_its_grace_even_if_the_sweeper_waited_for_a_lock(world, monkeypatch):
    world.start(1)
    schedule, policy = world.engine.store.schedule, world.engine.policy
    world.engine.store.runs.claim("celery-0", world.time, world.time + policy.lease)
    world.time += policy.lease
    world.flush()
    move, waits = schedule.move, iter([20 * SECOND])

    def move_after_a_wait(moves):
        world.time += next(waits, 0)
        return move(moves)

    monkeypatch.setattr(schedule, "move", move_after_a_wait)
    world.sweep(idle=True)

    (safety_net,) = world.sent
    assert safety_net.eta == world.time + policy.grace
    assert not execute(world.engine, "celery-0")


@pytest.mark.slow
def test_blocked_runs_that_try_again_never_go_ahead_of_healthy_work(world, monkeypatch):
    monkeypatch.setenv("SHOP_HAS_A_BUG", "yes")
    for number in range(2 * WINDOW):
        shop.fragile.handle(f"blocked{number}").start()
    world.work()
    shop.nothing.handle("healthy", countdown=40).start()  # too far off to have a message
    world.flush()
    monkeypatch.delenv("SHOP_HAS_A_BUG")

    world.time += 40 * SECOND
    world.sweep(idle=True)
    most_waiting = world.work()
    world.sweep(idle=True)
    most_waiting = max(most_waiting, world.work())

    assert next(m.args[0] for m in world.sent if m.task == WAKE_TASK) == "healthy"
    # That many at most are ever ahead of a task that comes meanwhile.
    assert most_waiting < 15
    assert world.unfinished() == 0


def test_a_probe_follows_runs_that_were_sent_on_behind_it_but_not_for_ever(world):
    world.start(2 * WINDOW, countdown=3600)
    world.time += 3600 * SECOND
    world.sweep(idle=True)
    waiting = world.queues["celery"]
    waiting.rotate(-next(n for n, m in enumerate(waiting) if m.task == PROBE_TASK))

    world.work()
    assert world.engine.store.schedule.count_open() == 0

    world.start(WINDOW, "lossy", countdown=3600)
    world.time += 3600 * SECOND
    world.sweep(idle=True, queues=["lossy"])
    world.queues["lossy"] = deque(m for m in world.queues["lossy"] if m.task == PROBE_TASK)
    began = world.time
    world.work("lossy")
    assert world.time - began < 2 * INTERVAL * SECOND
