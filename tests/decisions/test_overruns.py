"""An attempt that passed its timeout has ended before its retry or any undo begins."""

import threading
from types import SimpleNamespace

import pytest
from celery import Celery

import skipper_celery as sk
from skipper_celery import hosts
from skipper_engine.execution.draining import run_due
from skipper_engine.execution.executor import execute
from skipper_engine.host.ports import Waker
from tests.support.asserting import status
from tests.support.waiting import eventually


@pytest.fixture
def slow(database_url, monkeypatch):
    """Real threads and a real clock. The first attempt hangs until `slow.release` is set."""
    monkeypatch.setattr(hosts, "newest", None)
    skipper = sk.Skipper(Celery(set_as_current=False), database_url=database_url)
    skipper.engine.waker = Waker()
    slow = SimpleNamespace(effects=[], release=threading.Event(), skipper=skipper)
    began = threading.Event()

    def start(name, attempts, call=lambda pay: pay()):
        @sk.action(name=name, timeout=0.5, retry=sk.Retry(attempts=attempts, delay=0))
        def pay() -> None:
            if sk.attempt() == 1:
                began.set()
                slow.release.wait()
            slow.effects.append("charge")

        @pay.compensate(even_if_failed=True)
        def pay_back(_: None) -> None:
            slow.effects.append("refund")

        @sk.workflow(name=name)
        def order() -> None:
            call(pay)
            raise ValueError

        run = order.handle().start()
        run_due(skipper.engine)
        assert began.wait(30)
        return run

    def finish(run):
        def has_ended():
            run_due(skipper.engine)
            return status(run).is_final

        eventually(has_ended)

    slow.start, slow.finish = start, finish
    yield slow
    slow.release.set()
    for thread in threading.enumerate():
        if thread.name == "skipper-overrun":
            thread.join()
    skipper.engine.store.database.close()


@pytest.mark.parametrize(("attempts", "charges"), [(1, 1), (None, 2)])
def test_the_run_waits_for_the_thread_and_says_so(slow, attempts, charges):
    run = slow.start(f"slow with {attempts}", attempts)
    assert "passed its timeout and is still running" in run.describe().reason
    assert slow.effects == []
    slow.release.set()
    slow.finish(run)
    assert slow.effects == ["charge"] * charges + ["refund"]


def test_so_does_the_parent_of_a_delayed_action(slow):
    run = slow.start("slow and delayed", 1, lambda pay: pay.delay().result())
    assert (status(run), slow.effects) == (sk.Status.COMPENSATING, [])
    assert "still running" in run.describe().reason


def test_a_person_can_have_the_run_go_on_without_it(slow):
    run = slow.start("slow for ever", None)
    (overrun,) = slow.skipper.runs(parent=run.id)
    assert overrun.id in run.describe().reason
    slow.skipper.handle(overrun.id).cancel()
    slow.finish(run)
    assert slow.effects == ["charge", "refund"]


def test_the_death_of_its_process_ends_the_wait(slow):
    run, store = slow.start("slow and killed", None), slow.skipper.engine.store
    (overrun,) = slow.skipper.runs(parent=run.id)
    store.runs.abandon(store.runs.get(overrun.id), {"due_at": 0})
    assert execute(slow.skipper.engine, overrun.id)
    slow.finish(run)
    assert slow.effects == ["charge", "refund"]
