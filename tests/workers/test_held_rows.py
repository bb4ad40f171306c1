"""Callers' long transactions, and actions', take neither a worker's slots nor its connections."""

from contextlib import contextmanager

import pytest
import sqlalchemy as sa

import skipper_celery as sk
from skipper_celery.worker.sweeper import WINDOW
from tests.support import eventually, journal
from tests.workers import hazards, shop
from tests.workers.runs import SHORT_LEASE, outcomes, reaches, row

pytestmark = pytest.mark.parametrize("database", ["postgresql", "mariadb"])


@contextmanager
def holding(database_url, runs, *signal):
    with sa.create_engine(database_url, poolclass=sa.NullPool).begin() as connection:
        for run in runs:
            run.using(connection).signal(*signal)
        yield


def assert_other_work_goes_on(app):
    app.send_task("plain", ["meanwhile"])
    eventually(lambda: journal.read("plain", label="meanwhile"))
    shop.sleeper.handle("bystander").start(1).result(30)


@pytest.mark.cluster(concurrency=1, settings=SHORT_LEASE)
def test_a_result_waits_for_its_row_without_a_slot(celery_setup, database_url, skipper):
    journal.hold("run", "charge")
    run = shop.Order.handle("run").start()
    journal.wait_until_held("run", "charge")

    with holding(database_url, [run], shop.Order.review, True):
        journal.release("run", "charge")
        assert_other_work_goes_on(celery_setup.app)

    assert run.result(60) == "shipped"
    assert (journal.effects("run"), outcomes(run)) == (["charge", "ship"], ["ok", "ok"])


@pytest.mark.cluster(concurrency=1, settings=SHORT_LEASE)
def test_a_worker_that_is_told_to_stop_first_saves_that_result(celery_setup, cluster, database_url):
    journal.hold("run", "charge")
    run = shop.Order.handle("run").start()
    journal.wait_until_held("run", "charge")

    with holding(database_url, [run], shop.Order.review, True):
        journal.release("run", "charge")
        celery_setup.worker.wait_for_log("Run 'run' is set aside")
        celery_setup.worker.terminate()
        celery_setup.worker.wait_for_log("Warm shutdown")
    celery_setup.worker.wait()
    cluster.start_worker()

    assert run.result(60) == "shipped"
    assert journal.effects("run") == ["charge", "ship"]


@pytest.mark.cluster(concurrency=1)
def test_children_end_while_their_parent_is_held(celery_setup, database_url, skipper):
    journal.hold("parent", "0")
    parent = hazards.Parent.handle("parent").start(20)
    journal.wait_until_held("parent", "0")

    with holding(database_url, [parent], hazards.Parent.poke):
        journal.release("parent", "0")
        eventually(lambda: len(journal.effects("parent")) == 20)
        assert_other_work_goes_on(celery_setup.app)

    parent.result(60)
    assert sorted(journal.effects("parent")) == sorted(map(str, range(20)))


@pytest.mark.cluster(pool="threads")
def test_timers_behind_a_window_of_held_rows_fire(cluster, database_url, skipper, redis_server):
    held = shop.Order.start_many({f"held{n}": () for n in range(WINDOW + 20)})
    # Its message is lost, so only the sweeper can find it.
    behind = shop.steps.handle("behind").start("a")

    with holding(database_url, held, shop.Order.review, True):
        redis_server.flush()
        cluster.start_worker()
        behind.result(30)
        assert_other_work_goes_on(cluster.app)
        assert row(skipper, "held0").status == sk.Status.PENDING

    for run in held:
        assert run.result(60) == "shipped"


@pytest.mark.cluster(pool="threads", concurrency=30, settings=SHORT_LEASE)
def test_actions_that_hold_every_pooled_connection_starve_nothing(celery_setup, skipper):
    runs = hazards.occupier.start_many({f"run{n}": () for n in range(20)})
    eventually(lambda: len(journal.read("occupying")) == 15)

    assert_other_work_goes_on(celery_setup.app)
    journal.note("let go")

    for run in runs:
        reaches(run, sk.Status.COMPLETED)
        assert journal.effects(run.id) == ["charge"]
        assert "lost" not in outcomes(run)
