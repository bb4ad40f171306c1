"""Reporting progress, and stopping an action that is under way."""

import asyncio
import threading
import time
from dataclasses import dataclass

import pytest

import skipper_celery as sk
from skipper_engine.execution import execute
from skipper_engine.store import schema
from tests.support import eventually
from tests.support.asserting import assert_blocked, status


@dataclass
class Place:
    page: int


@pytest.mark.parametrize("how", ["direct", "delayed", "transactional"])
def test_the_next_attempt_of_that_call_gets_the_last_progress(anywhere, how):
    seen = []

    @sk.action(transactional=how == "transactional")
    def export() -> None:
        seen.append(began := sk.last_progress(Place(0)))
        sk.progress(Place(began.page + 1))
        sk.progress(Place(sk.last_progress().page + 1))
        if sk.attempt() == 1:
            raise sk.RetryableError(after=10)

    @sk.workflow
    def report() -> None:
        for _ in range(2):
            export.delay().result() if how == "delayed" else export()

    run = report.handle().start()
    assert run.describe().progress is None
    anywhere.drain()
    assert run.describe().progress == Place(2)
    anywhere.advance(60)
    resumed = 0 if how == "transactional" else 2  # whose work was rolled back
    assert (seen, run.describe().progress) == ([Place(0), Place(resumed)] * 2, Place(resumed + 2))


def test_progress_outlasts_a_crash(h, process):
    @sk.action
    def export() -> int:
        if (done := sk.last_progress(0)) == 0:
            sk.progress(7)
            process.die()
        return done

    @sk.workflow
    def report() -> int:
        return export()

    with process.dies():
        report.handle("r").start_inline()
    process.recover()
    assert report.handle("r").result() == 7


@pytest.fixture
def exporting(h, shop):
    """Makes a run whose action is cancelled after its first page."""

    def exporting(undo="none", charges=False, delayed=False, attempts=None, **how):
        @sk.action(retry=sk.Retry(attempts=attempts))
        def export() -> str:
            for page in range(sk.last_progress(0), 3):
                shop.done.append(page)
                if page == 0:
                    run.cancel("enough", **how)
                    shop.during["pending"] = run.describe().pending_cancel
                    execute(h.engine, run.id)  # if it is delayed, its parent passes the cancel on
                sk.progress(page + 1)
            return "file"

        if undo != "none":

            @export.compensate(even_if_failed=undo)
            def delete(file: str | None) -> None:
                sk.progress("undoing")
                shop.done.append(f"delete {file}")

        @sk.workflow
        def report() -> None:
            if charges:
                shop.charge("x")
            try:
                export.delay().result() if delayed else export()
                sk.sleep(1)
            finally:
                shop.notify("closed")

        run = report.handle().start()
        h.advance(60)
        assert (status(run), run.describe().pending_cancel) == (sk.Status.CANCELLED, None)
        assert shop.during["pending"].reason == "enough"
        return [done for done in shop.done if done not in ("closed", "charge x")]

    return exporting


@pytest.mark.parametrize("delayed", [False, True])
@pytest.mark.parametrize(
    ("options", "done"),
    [
        ({}, [0]),
        ({"charges": True}, [0, "refund pay-x"]),
        ({"undo": None}, [0, 1, 2, "delete file"]),
        ({"undo": True}, [0, "delete None"]),
        ({"undo": False}, [0, 1, 2, "delete file"]),
        ({"undo": None, "attempts": 1}, [0, 1, 2, "delete file"]),
        ({"undo": None, "force": True}, [0]),
        ({"undo": None, "compensate": False}, [0]),
    ],
)
def test_a_cancel_stops_an_action_at_its_progress(exporting, options, done, delayed):
    assert exporting(delayed=delayed, **options) == done


def test_an_action_that_may_have_shipped_is_not_stopped(h, shop):
    @sk.action
    def ship() -> None:
        if sk.attempt() == 1:
            raise TimeoutError
        sk.progress("asking again")
        shop.done.append("shipped")

    @sk.workflow
    def order() -> None:
        shop.charge("x")
        ship()

    run = order.handle().start_inline()
    run.cancel()
    h.advance(60)
    assert (status(run), shop.done) == (sk.Status.COMPLETED, ["charge x", "shipped"])


@pytest.mark.parametrize("force", [False, True])
def test_cleanup_after_a_cancel_is_not_stopped(h, shop, force):
    @sk.action
    def tidy() -> None:
        job.handle(sk.run_id()).cancel(force=force)
        sk.progress(1)
        shop.done.append("tidied")

    @sk.workflow
    def job() -> None:
        try:
            sk.sleep(100)
        finally:
            tidy()

    job.handle().start_inline().cancel()
    h.drain()
    assert shop.done == ["tidied"]


@pytest.mark.parametrize("whose", ["attempt", "run"])
def test_a_timeout_stops_it(h, whose):
    pages = []

    @sk.action(timeout=25 if whose == "attempt" else None, retry=sk.Retry(attempts=1))
    def export() -> None:
        while True:
            h.advance(10)
            pages.append(1)
            sk.progress(len(pages))

    @sk.workflow
    def report() -> None:
        export()

    run = report.handle(timeout=25 if whose == "run" else None).start_inline()
    h.drain()
    ending = sk.Status.FAILED if whose == "attempt" else sk.Status.TIMED_OUT
    assert (len(pages), status(run)) == (3, ending)


def test_a_replaced_owner_is_stopped_and_stores_nothing(anywhere):
    stops = []

    @sk.action
    def export() -> None:
        replace = schema.runs.update().values(epoch=schema.runs.c.epoch + 1)
        anywhere.engine.store.database.statement(lambda c: c.execute(replace))
        sk.emit("late")
        with pytest.raises(sk.Cancelled, match="new owner") as stop:
            sk.progress("late")
        stops.append(stop)
        raise stop.value

    @sk.workflow
    def report() -> None:
        export()

    run = report.handle().start_inline()
    assert (len(stops), run.describe().progress, len(run.emitted())) == (1, None, 0)
    assert run.history() == []


def test_an_async_action_is_cancelled_with_no_progress(make_skipper, sqlite_url):
    make_skipper(sqlite_url)
    steps = []

    @sk.action
    async def think() -> None:
        await asyncio.to_thread(agent.handle("r").cancel)
        try:
            await asyncio.sleep(120)
        finally:
            await asyncio.sleep(0.01)
            steps.append("cleaned up")

    @sk.workflow
    def agent() -> None:
        think()

    assert (status(agent.handle("r").start_inline()), steps) == (
        sk.Status.CANCELLED,
        ["cleaned up"],
    )


def test_no_undo_overtakes_a_call_that_a_cancelled_coroutine_has_left_in_a_thread(h, shop):
    was_cut = threading.Event()

    def send():
        order.handle("r").cancel()
        sk.emit("which looks for a cancel")
        assert was_cut.wait(60)
        time.sleep(0.1)
        shop.done.append("charged")

    @sk.action
    async def charge_card() -> None:
        try:
            await asyncio.to_thread(send)
        finally:
            was_cut.set()

    @charge_card.compensate(even_if_failed=True)
    def refund_card(result: None) -> None:
        shop.done.append("refunded")

    @sk.workflow
    def order() -> None:
        charge_card()

    order.handle("r").start_inline()
    assert shop.done == ["charged", "refunded"]


def test_an_async_shipment_is_not_cut_at_an_await(h, shop):
    @sk.action
    async def ship() -> None:
        await asyncio.to_thread(order.handle("r").cancel)
        sk.emit("which looks for a cancel")
        await asyncio.sleep(0.05)
        shop.done.append("shipped")

    @sk.workflow
    def order() -> None:
        shop.charge("x")
        ship()

    run = order.handle("r").start_inline()
    assert (status(run), shop.done) == (sk.Status.COMPLETED, ["charge x", "shipped"])


def test_a_thread_that_was_left_behind_is_stopped(make_skipper, sqlite_url):
    make_skipper(sqlite_url)
    stopped = threading.Event()

    @sk.action(timeout=0.1)
    def export() -> None:
        try:
            while True:
                time.sleep(0.01)
                sk.progress("going")
        finally:
            stopped.set()

    @sk.workflow
    def report() -> None:
        export()

    run = report.handle().start_inline()
    assert stopped.wait(60)
    assert "TimeoutError" in str(run.history()[0].error)
    eventually(
        lambda: not {"skipper-output", "skipper-overrun"} & {t.name for t in threading.enumerate()}
    )


@pytest.mark.parametrize(
    ("call", "words"),
    [(lambda: sk.progress("x" * 70_000), "64 KiB"), (lambda: sk.emit(object()), "emitted value")],
)
def test_a_value_that_cannot_be_kept_blocks_the_run(h, call, words):
    @sk.action
    def export() -> None:
        call()

    @sk.workflow
    def report() -> None:
        export()

    assert_blocked(report.handle().start_inline(), words)


@pytest.mark.parametrize("call", [sk.progress, sk.last_progress, sk.emit])
def test_outside_a_run_they_only_work_in_an_action(h, call):
    with pytest.raises(sk.DefinitionError, match="only for"):
        call(1)
    assert sk.action(lambda: call(1), name="plain")() == (1 if call is sk.last_progress else None)
