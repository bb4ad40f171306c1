"""Workers with missing code, broken code or missing settings."""

import pytest

import skipper_celery as sk
from skipper_engine.clock import SECOND
from skipper_engine.store.rows import WakeUp
from tests.support import eventually, journal
from tests.workers import shop
from tests.workers.runs import reaches, row


def test_a_worker_leaves_an_unknown_workflow_to_one_that_knows_it(cluster):
    cluster.start_worker(app="tests.workers.bare_app")
    run = shop.steps.handle("run").start("a")

    reason = eventually(lambda: run.describe().reason)
    assert "doesn't know the workflow 'workers.steps'" in reason
    reaches(run, sk.Status.PENDING)

    knowing = cluster.start_worker(pool="threads")
    assert run.result(90) == [knowing.pid]


def test_a_new_worker_with_fixed_code_heals_a_blocked_run_at_once(cluster, skipper):
    broken = cluster.start_worker(env={"SHOP_HAS_A_BUG": 1})
    run = shop.fragile.handle("run").start()
    assert "totl" in reaches(run, sk.Status.BLOCKED).reason
    broken.terminate()
    broken.wait()
    # As after hours of backing off.
    stored = row(skipper, "run")
    due = WakeUp("run", stored.queue, stored.due_at, stored.sent_at)
    later = due._replace(due_at=stored.due_at + 500 * SECOND, sent_at=None)
    assert skipper.engine.store.schedule.move([(due, later)])

    cluster.start_worker()

    run.result(30)
    assert journal.effects("run") == ["a", "b"]


@pytest.mark.parametrize(
    ("settings", "advice"),
    [
        ({"skipper_database_url": None}, "set skipper_database_url"),
        ({"skipper_lease": -1}, "setting lease is wrong"),
    ],
)
def test_a_worker_with_bad_settings_exits_and_says_why(cluster, settings, advice):
    worker = cluster.start_worker(settings=settings, wait=False)

    assert worker.wait() != 0
    assert advice in worker.logs().splitlines()[-1]
