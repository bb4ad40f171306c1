"""Time limits and shutdowns interrupt an attempt. They never fail a run or undo anything."""

import psutil
import pytest
import sqlalchemy as sa

import skipper_celery as sk
from tests.support import eventually, journal
from tests.support.cluster import POOLS
from tests.workers import shop
from tests.workers.runs import LEASE, SHORT_LEASE, outcomes, wait_for_heartbeats

pytestmark = pytest.mark.cluster(settings=SHORT_LEASE, concurrency=4)
soft_limit = pytest.mark.cluster(settings={"task_soft_time_limit": 3})
hard_limit = pytest.mark.cluster(settings={"task_time_limit": 3})

# Each is named for the action that it is held in. The last two hide what interrupted them.
HELD = ("b", "chained", "unchained")


def start_held_runs(labels=HELD):
    for label in labels:
        journal.hold(label, label)
    runs = [
        shop.steps.handle("b").start("a", "b", "c")
        if label == "b"
        else shop.wrapped.handle(label).start(label)
        for label in labels
    ]
    for label in labels:
        journal.wait_until_held(label, label)
    return runs


def assert_finished(runs, times):
    for run in runs:
        run.result(60)
        assert journal.effects(run.id) == ["a", *[run.id] * times, "c"]
    assert not journal.read("caught")


@soft_limit
def test_a_soft_limit_inside_an_action_repeats_that_action(celery_setup):
    runs = start_held_runs()

    assert_finished(runs, times=2)
    assert [outcomes(run) for run in runs] == [["ok", "lost", "ok", "ok"]] * 3


@soft_limit
def test_workflow_code_never_sees_a_soft_limit(celery_setup):
    journal.hold("run", "thinking")
    run = shop.thinker.handle("run").start()
    journal.wait_until_held("run", "thinking")

    celery_setup.worker.wait_for_log("Soft time limit")
    celery_setup.worker.assert_log_does_not_exist("interrupted")
    journal.release("run", "thinking")

    run.result(60)
    assert journal.effects("run") == ["a", "b"]


@soft_limit
def test_a_soft_limit_inside_a_checkpoint_loses_no_result(celery_setup, database_url):
    journal.hold("run", "charge")
    run = shop.Order.handle("run").start()
    journal.wait_until_held("run", "charge")

    with sa.create_engine(database_url, poolclass=sa.NullPool).begin() as connection:
        run.using(connection).signal(shop.Order.review, True)
        journal.release("run", "charge")
        celery_setup.worker.wait_for_log("Soft time limit")
        celery_setup.worker.assert_log_does_not_exist("interrupted")

    assert run.result(60) == "shipped"
    assert journal.effects("run") == ["charge", "ship"]


@soft_limit
def test_an_action_that_never_fits_the_limit_blocks_its_run(cluster):
    cluster.start_worker(settings={"task_soft_time_limit": 1})
    run = shop.napper.handle("run").start(60)

    with pytest.raises(sk.RunBlocked, match=r"SoftTimeLimitExceeded.*time limit"):
        run.result(90)
    assert journal.effects("run") == ["nap"] * 5


@hard_limit
@pytest.mark.parametrize("pool", ["prefork", "gevent"])  # The others have no time limits.
def test_a_hard_limit_repeats_the_action(celery_setup):
    assert_finished(start_held_runs(), times=2)


@pytest.mark.cluster(concurrency=1)
def test_a_child_that_is_told_to_exit_does_so_though_its_action_hides_that(celery_setup):
    runs = start_held_runs(["unchained"])
    child = psutil.Process(journal.read("effect", run="unchained")[-1].pid)

    child.terminate()

    assert_finished(runs, times=2)
    assert journal.read("effect", run="unchained")[-1].pid != child.pid
    eventually(lambda: not child.is_running(), message="the child to exit")


@pytest.mark.parametrize("pool", POOLS)
def test_a_warm_shutdown_lets_the_action_finish(celery_setup, cluster, skipper):
    runs = start_held_runs(["b"])

    celery_setup.worker.terminate()
    celery_setup.worker.wait_for_log("Warm shutdown")
    successor = cluster.start_worker(pool="threads")
    wait_for_heartbeats(skipper, "b", LEASE)
    journal.release("b", "b")

    assert celery_setup.worker.wait() == 0
    assert_finished(runs, times=1)
    assert runs[0].result()[1] != successor.pid


@pytest.mark.parametrize("pool", POOLS)
def test_a_cold_shutdown_leaves_the_run_to_another_worker(celery_setup, cluster, pool):
    runs = start_held_runs(["unchained"] if pool == "solo" else HELD)

    celery_setup.worker.quit()
    if pool == "threads":  # which can't be interrupted
        celery_setup.worker.wait_for_log("will terminate all running tasks")
        for run in runs:
            journal.release(run.id, run.id)
    celery_setup.worker.wait()
    cluster.start_worker(pool="threads")

    assert_finished(runs, times=1 if pool == "threads" else 2)
