"""ETA tasks as timers, and what a deadline means to signals."""

import time

import pytest

import skipper_celery as sk
from skipper_celery.worker.messages import WAKE_TASK
from tests.support import eventually, journal
from tests.workers import shop
from tests.workers.runs import NO_SWEEPS, reaches, row, wake_ups


def deadline_of(run):
    waits = eventually(lambda: [entry for entry in run.history() if entry.until])
    return waits[0].until.timestamp()


@pytest.mark.cluster(settings=NO_SWEEPS)
def test_an_eta_task_fires_a_timer(celery_setup):
    run = shop.sleeper.handle("run").start(3)
    run.result(60)

    start, timer = wake_ups("run")
    assert start.eta is None
    assert timer.eta == pytest.approx(deadline_of(run), abs=0.001)
    fired, (after,) = wake_ups("run", "began")[-1], journal.read("effect", label="after")
    assert fired.eta is not None
    assert fired.pid == after.pid
    assert timer.at < timer.eta <= after.at


@pytest.mark.cluster(settings={"skipper_horizon": 3})
def test_a_deadline_stays_in_the_database_until_it_is_within_the_horizon(celery_setup):
    run = shop.sleeper.handle("run").start(6)
    run.result(60)

    _start, timer = wake_ups("run")
    assert timer.eta == pytest.approx(deadline_of(run), abs=0.001)
    assert timer.at >= timer.eta - 3


@pytest.mark.cluster(settings={"broker_transport_options": {"visibility_timeout": 2}})
def test_repeated_and_redelivered_wake_ups_repeat_no_action(cluster, skipper):
    def repeat_wake_up():
        due_at = row(skipper, "run").due_at
        for _ in range(20):
            cluster.app.send_task(WAKE_TASK, ["run", due_at], countdown=due_at / 1e9 - time.time())

    run = shop.sleeper.handle("run").start(10)
    repeat_wake_up()
    cluster.start_workers(3)
    reaches(run, sk.Status.WAITING)
    repeat_wake_up()
    # Workers look for timed-out messages only every 100 s, so do it for them.
    time.sleep(3)
    with cluster.app.connection_for_write() as connection:
        channel = connection.default_channel
        channel.client.delete(channel.unacked_mutex_key)
        channel.qos.restore_visible(num=100, interval=1)

    run.result(60)
    eventually(lambda: len(wake_ups("run", "ended")) >= 21 + 2 * 21)
    assert journal.effects("run") == ["before", "after"]
    assert row(skipper, "run").epoch == 2
    assert journal.read("effect", label="after")[0].at >= deadline_of(run)


def signal_around_deadlines(runs):
    """Returns what each run must decide, or None where its signal straddled the deadline."""
    verdicts = {}
    for moment, run in sorted(((deadline_of(r) + runs[r], r) for r in runs), key=lambda x: x[0]):
        deadline = moment - runs[run]
        time.sleep(max(0, moment - time.time()))
        began = time.time()
        run.signal(shop.Race.review, True)
        verdicts[run] = True if time.time() < deadline else False if began > deadline else None
    return verdicts


@pytest.mark.parametrize("workers", ["up", "down"])
def test_a_signal_and_a_deadline_have_one_outcome(cluster, workers):
    if workers == "up":
        cluster.start_worker()
    offsets = [-3, -0.1, -0.02, -0.005, -0.002, -0.001, 0, 0.001, 0.005, 0.1, 1]
    runs = {
        shop.Race.handle().start_inline(5 + 0.1 * n): offset for n, offset in enumerate(offsets)
    }

    verdicts = signal_around_deadlines(runs)
    if workers == "down":
        cluster.start_worker()

    assert {True, False} <= set(verdicts.values())
    for run, verdict in verdicts.items():
        (first_pass,) = eventually(lambda: journal.effects(run.id))  # noqa: B023
        reaches(run, sk.Status.WAITING)
        run.signal(shop.Race.finish)
        replayed = run.result(60)
        assert journal.effects(run.id) == [first_pass] == ["in time" if replayed else "too late"]
        assert verdict in (replayed, None)
