"""Workers that are killed."""

import time

import pytest

import skipper_celery as sk
from tests.support import eventually, journal
from tests.workers import shop
from tests.workers.runs import LEASE, SHORT_LEASE, outcomes, row, wake_ups

pytestmark = pytest.mark.cluster(settings=SHORT_LEASE)


@pytest.mark.cluster(settings={"skipper_lease": 6, "skipper_sweep_interval": 2})
def test_a_new_worker_finishes_after_a_kill_and_a_flush(celery_setup, cluster, redis_server):
    journal.hold("run", "b")
    run = shop.steps.handle("run").start("a", "b", "c")
    journal.wait_until_held("run", "b")

    celery_setup.worker.kill()
    killed = time.time()
    redis_server.flush()
    cluster.start_worker()

    run.result(60)
    assert run.describe().finished_at.timestamp() - killed < 6 + 10
    assert journal.effects("run") == ["a", "b", "b", "c"]
    assert len({effect.key for effect in journal.read("effect", label="b")}) == 1
    assert outcomes(run) == ["ok", "lost", "ok", "ok"]


def test_an_eta_task_recovers_a_crashed_run(cluster):
    owner = cluster.start_worker()
    journal.hold("run", "a")
    run = shop.steps.handle("run").start("a")
    journal.wait_until_held("run", "a")
    cluster.start_worker()

    owner.kill()
    (pid,) = run.result(60)

    # On a busy machine, a heartbeat that was only late may have armed an earlier one.
    start, safety_net = wake_ups("run")[0], [one for one in wake_ups("run") if one.eta][-1]
    assert start.eta is None
    fired = [one for one in wake_ups("run", "began") if one.eta][-1]
    assert fired.pid == pid
    assert safety_net.at < safety_net.eta <= journal.read("effect")[-1].at


def test_a_kill_between_a_commit_and_its_message_only_delays(cluster, skipper, redis_server):
    run = shop.sleeper.handle("run").start(1)
    journal.hold("run", "publish")
    worker = cluster.start_worker(settings={"skipper_sweep_interval": 3600})
    journal.wait_until_held("run", "publish")

    worker.kill()
    redis_server.flush()
    assert run.describe().status == sk.Status.WAITING
    assert row(skipper, "run").sent_at is not None
    cluster.start_worker()

    run.result(60)
    assert journal.effects("run") == ["before", "after"]


@pytest.mark.cluster(settings={"skipper_lease": LEASE / 2})
def test_a_run_that_keeps_killing_its_process_is_blocked(celery_setup):
    poison = shop.crasher.handle("poison").start()
    eventually(lambda: "crash" in journal.effects("poison"))
    shop.steps.handle("meanwhile").start("a").result(60)

    with pytest.raises(sk.RunBlocked, match=r"5 times in a row in .*workers\.crash"):
        poison.result(120)

    shop.steps.handle("afterwards").start("a").result(60)
    assert journal.effects("poison") == ["a"] + ["crash"] * 5


def test_a_kill_inside_each_undo_keeps_the_reverse_order(cluster):
    undos = ["undo c", "undo b", "undo a"]
    for undo in undos:
        journal.hold("run", undo)
    run = shop.doomed.handle("run").start("a", "b", "c")

    for undo in undos:
        worker = cluster.start_worker()
        journal.wait_until_held("run", undo)
        worker.kill()
        assert run.describe().status == sk.Status.COMPENSATING
    cluster.start_worker()

    with pytest.raises(sk.RunFailed, match="out of stock"):
        run.result(60)
    assert journal.effects("run") == ["a", "b", "c", *(undo for undo in undos for _ in "12")]
    assert len({effect.key for effect in journal.read("effect")}) == 6


def test_an_undo_that_fails_for_good_after_a_kill_blocks_there(celery_setup, cluster):
    journal.hold("run", "undo irreversible")
    run = shop.doomed.handle("run").start("a", "irreversible", "c")
    journal.wait_until_held("run", "undo irreversible")

    celery_setup.worker.kill()
    cluster.start_worker()

    with pytest.raises(sk.RunBlocked, match=r"undo_step.*it has been shipped"):
        run.result(60)
    assert journal.effects("run")[3:] == ["undo c", "undo irreversible", "undo irreversible"]
