"""Long runs stay warm on every pool, and a worker that stops with one in memory does no harm."""

import pytest

import skipper_celery as sk
from tests.support import eventually, journal
from tests.support.cluster import POOLS
from tests.workers.counting import Counter, lodger
from tests.workers.runs import reaches

pytestmark = pytest.mark.cluster(app="tests.workers.warm_app")

AHEAD, ROUNDS = 110, 20


def ask(run, number):
    run.signal(Counter.ask)
    eventually(lambda: journal.read("served", number=number))
    reaches(run, sk.Status.WAITING)


@pytest.mark.parametrize("pool", POOLS)
def test_each_process_or_thread_replays_a_long_run_once(cluster, pool):
    worker = cluster.start_worker()
    run = Counter.handle("run").start(AHEAD, ROUNDS + 1)
    reaches(run, sk.Status.WAITING)
    for number in range(ROUNDS):
        ask(run, number)
    for _ in range(4):
        cluster.app.send_task("warm.plain")
    eventually(lambda: len(journal.read("plain")) == 4)

    assert len(journal.read("replay")) <= (2 if pool in ("prefork", "threads") else 1)
    assert {note.customer for note in journal.read("served")} == {"acme"}
    assert {note.customer for note in journal.read("plain")} == {None}

    worker.terminate()
    worker.wait()
    assert journal.read("closed") == []
    assert "Exception ignored" not in worker.logs()

    cluster.start_worker()
    run.signal(Counter.ask)
    assert run.result(60) == [f"acme {number}" for number in range(ROUNDS + 1)]
    assert len(journal.read("served")) == AHEAD + ROUNDS + 1
    assert len(journal.read("closed")) == 1


@pytest.mark.parametrize("pool", ["gevent"])
def test_actions_see_a_thread_local_that_their_workflow_has_set(cluster, pool):
    cluster.start_worker()
    runs = {name: lodger.handle().start(name) for name in ("acme", "globex")}
    for name, run in runs.items():
        assert run.result(60) == [name, name, None]
