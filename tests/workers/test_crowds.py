"""Thousands of runs on real workers."""

import os
import time
from datetime import UTC, datetime, timedelta

import pytest
import sqlalchemy as sa

import skipper_celery as sk
from skipper_celery.worker.messages import WAKE_TASK
from skipper_celery.worker.sweeper import LATEST_WINDOW, WINDOW
from skipper_engine.store.schema import runs
from tests.support import eventually, journal
from tests.workers import shop
from tests.workers.runs import census, write_lock

pytestmark = pytest.mark.cluster(pool="threads")


def count(skipper, *conditions):
    query = sa.select(sa.func.count()).select_from(runs).where(*conditions)
    return skipper.engine.store.database.statement(lambda connection: connection.scalar(query))


def all_reach(skipper, status):
    eventually(lambda: not count(skipper, runs.c.status != status.value), 150, interval=0.2)


def clone(skipper, id, times):
    """Much quicker than starting that many, and the rows are the same."""

    def work(connection):
        original = connection.execute(runs.select().where(runs.c.id == id)).one()._asdict()
        copies = [original | {"id": f"{id}-{n}", "uid": os.urandom(16)} for n in range(times)]
        connection.execute(runs.insert(), copies)

    skipper.engine.store.database.transaction(work)


@pytest.mark.cluster(env={"NOTE_STATEMENTS": 1}, settings={"skipper_lease": 12})
def test_ten_thousand_parked_runs_cost_a_worker_nothing(celery_setup, skipper, redis_server):
    def park(ids):
        for id in ids:
            shop.Order.handle(id).start(3600)
        all_reach(skipper, sk.Status.WAITING)

    park(f"first{n}" for n in range(10))
    before = census(celery_setup.app)
    park(f"run{n}" for n in range(190))
    clone(skipper, "run0", 9800)
    assert count(skipper, runs.c.status == "WAITING") == 10_000

    eventually(lambda: "skipper-heartbeat" not in census(celery_setup.app).threads)
    seen, began = len(journal.read("statement")), time.monotonic()
    eventually(lambda: len(journal.read("statement")) >= seen + 8)
    statements = journal.read("statement")[seen:]
    sweeps = [s.sql for s in statements if "skipper_queues" not in s.sql]  # not the roll call
    assert len(statements) <= 1.2 * (time.monotonic() - began) / 0.25 + 3
    assert len(set(sweeps)) == 1

    after = census(celery_setup.app)
    assert after.runs == 0
    assert len(after.threads) <= len(before.threads) + 1  # The pool starts its two on demand.
    # Anything that is kept for each run adds 10,000. Caches that fill on first use add up to 1,500.
    assert after.objects < before.objects + 5000
    assert after.memory < before.memory + 10 * 2**20
    with redis_server.client() as redis:
        eventually(lambda: not redis.exists("celery", "unacked"), 5)

    last = shop.Order.handle("run0-9799")
    last.signal(shop.Order.review, True)
    assert last.result(60) == "shipped"


def test_a_flushed_backlog_drains_after_a_single_sweep(cluster, skipper, redis_server):
    shop.nothing.handle("run").start()
    clone(skipper, "run", 1999)
    with redis_server.client() as redis:
        eventually(lambda: redis.llen("celery"))
        redis.flushall()
        # The sweep at start is the only one, and takes these messages to be an hour old.
        an_hour_ago = time.time_ns() - 3600 * 10**9
        aged = runs.update().values(due_at=an_hour_ago, sent_at=an_hour_ago)
        skipper.engine.store.database.statement(lambda connection: connection.execute(aged))
        cluster.start_worker(settings={"skipper_sweep_interval": 3600})

        def drained():
            assert redis.llen("celery") <= WINDOW + LATEST_WINDOW + 1
            return not count(skipper, runs.c.status != "COMPLETED")

        eventually(drained, 150)

    assert count(skipper, runs.c.epoch != 1) == 0


def test_two_workers_share_a_sqlite_file_that_another_process_keeps_locking(cluster, skipper):
    workers = cluster.start_workers(2)

    for n in range(1000):
        shop.steps.handle(f"run{n}").start("a")
        if n % 50 == 25:
            with write_lock(cluster.database_url):
                time.sleep(6 if n == 525 else 0.1)  # Once for longer than SQLite's default wait.
    all_reach(skipper, sk.Status.COMPLETED)

    effects = journal.read("effect")
    assert len(effects) == len({effect.run for effect in effects}) == 1000
    assert {effect.pid for effect in effects} == {worker.pid for worker in workers}
    assert count(skipper, runs.c.epoch != 1) == 0


@pytest.mark.parametrize("pool", ["prefork", "gevent"])
def test_runs_that_share_a_message_do_not_wait_for_a_slow_one(cluster, skipper):
    cluster.start_worker(settings={"skipper_sweep_interval": 3600})
    journal.hold("run0", "a")
    runs = shop.steps.start_many({f"run{n}": ("a",) for n in range(100)})

    for run in runs[1:]:
        run.result(60)
    assert runs[0].describe().status == sk.Status.RUNNING
    journal.release("run0", "a")
    runs[0].result(60)
    assert len(journal.read("effect")) == 100
    assert [m.subject for m in journal.read("received", task=WAKE_TASK)][:2] == ["run0", "run5"]


@pytest.mark.parametrize("pool", ["threads", "gevent"])
def test_free_slots_take_the_runs_of_a_shared_message(cluster, skipper, pool):
    ids, settings = [f"run{n}" for n in range(8)], {"skipper_sweep_interval": 3600}
    for id in ids:
        journal.hold(id, "a")
    started = shop.steps.start_many(dict.fromkeys(ids, ("a", "b")), queue="shared")
    cluster.start_worker(pool=pool, concurrency=8, settings=settings)
    cluster.app.send_task(WAKE_TASK, (ids[0], 0, ids[1:], "shared"))

    for id in ids:
        journal.wait_until_held(id, "a")
    for id in ids:
        journal.release(id, "a")
    assert [len(run.result(60)) for run in started] == [2] * 8
    assert len(journal.read("effect")) == 16 and len(journal.read("received", task=WAKE_TASK)) == 1
    assert {"skipper-claims", "skipper-commits"} <= {*census(cluster.app).threads}


def test_a_cold_shutdown_counts_against_no_run_that_has_not_begun(cluster, skipper):
    ids = [f"run{n}" for n in range(50)]
    shop.napper.start_many(dict.fromkeys(ids, (0.2,)), queue="shared")
    worker = cluster.start_worker(concurrency=2, settings={"skipper_sweep_interval": 3600})
    cluster.app.send_task(WAKE_TASK, (ids[0], 0, ids[1:], "shared"))
    eventually(lambda: journal.read("effect"), interval=0.005)

    worker.quit()
    worker.wait()

    assert count(skipper, (runs.c.lost > 0) | runs.c.leased) <= 2  # one for each slot


def test_a_burst_of_timers_leaves_a_gevent_worker_its_connections_to_redis(cluster, skipper):
    worker = cluster.start_worker(pool="gevent", concurrency=60)
    eta = datetime.now(UTC) + timedelta(seconds=1)
    for n in range(120):
        cluster.app.send_task(WAKE_TASK, (f"run{n}", 0), eta=eta)

    eventually(lambda: worker.logs().count("succeeded") >= 120)
    assert "MaxConnectionsError" not in worker.logs()
