"""Runs that kill their process, or keep it from doing anything else."""

from contextlib import suppress

import psutil
import pytest

import skipper_celery as sk
from tests.support import eventually, journal
from tests.workers import hazards, shop
from tests.workers.runs import LEASE, SHORT_LEASE, outcomes, reaches


@pytest.mark.cluster(concurrency=8, settings={"skipper_lease": 1})
@pytest.mark.parametrize("pool", ["threads", "gevent"])
def test_only_the_run_that_kills_its_process_is_blocked(cluster):
    healthy = [shop.napper.handle(f"healthy{n}").start(1) for n in range(6)]
    killer = hazards.killer.handle("killer").start()

    def is_over():
        if not (cluster.workers and cluster.workers[-1].running):
            cluster.start_worker(wait=False)
        statuses = [run.describe().status for run in (killer, *healthy)]
        return all(status.is_final or status == sk.Status.BLOCKED for status in statuses)

    eventually(is_over, 150)

    assert [run.describe().status for run in healthy] == [sk.Status.COMPLETED] * 6
    assert "cut short 5 times" in killer.describe().reason
    assert any("lost" in outcomes(run) for run in healthy)


@pytest.mark.cluster(settings=SHORT_LEASE)
def test_an_action_that_holds_the_gil_keeps_its_lease(celery_setup):
    run = hazards.hogger.handle("run").start(3 * LEASE)

    run.result(60)
    assert (journal.effects("run"), outcomes(run)) == (["hog"], ["ok"])


@pytest.mark.cluster(settings=SHORT_LEASE)
def test_a_child_that_is_stopped_loses_it(celery_setup):
    journal.hold("run", "a")
    run = shop.steps.handle("run").start("a")
    journal.wait_until_held("run", "a")
    child = psutil.Process(journal.read("effect")[0].pid)
    # A stop in the middle of a renewal would keep SQLite's one write lock.
    celery_setup.app.skipper.engine.store.database.transaction(lambda _: child.suspend())

    assert run.result(60) != [child.pid]
    assert outcomes(run) == ["lost", "ok"]


@pytest.mark.cluster(settings={"skipper_lease": 1.5}, concurrency=1, database="postgresql")
def test_a_run_that_is_too_large_to_load_blocks_and_can_be_cancelled(celery_setup, skipper):
    run = hazards.hoarder.handle("run").start(100)
    reaches(run, sk.Status.WAITING)
    worker = psutil.Process(celery_setup.worker.pid)
    most = worker.memory_info().rss + 50 * hazards.MIB
    for child in worker.children():
        child.kill()

    def as_a_memory_limit_would(status):
        def is_there():
            for child in worker.children():
                with suppress(psutil.Error):
                    if child.memory_info().rss > most:
                        child.kill()
            return skipper.engine.store.runs.header("run").status == status

        eventually(is_there, 120, interval=0.005)

    run.cancel()
    as_a_memory_limit_would(sk.Status.BLOCKED)
    assert "a memory limit" in run.describe().reason
    run.cancel(force=True)
    as_a_memory_limit_would(sk.Status.CANCELLED)

    assert journal.effects("run") == ["charge", "undo charge"]
