"""What `doctor` finds."""

import pytest
from kombu import Queue

import skipper_celery as sk
from skipper_celery.operating import doctor
from skipper_engine.clock import FOREVER
from tests.store.helpers import sql
from tests.support.asserting import DAY, raising


@pytest.fixture
def codes(h, skipper, monkeypatch):
    # Other tests have left definitions with queues of their own.
    monkeypatch.setattr(doctor, "WORKFLOWS", [])
    monkeypatch.setattr(doctor, "ACTIONS", [])
    h.engine.store.queues.mark_swept(["celery"], FOREVER)
    return lambda: [problem.code for problem in skipper.doctor()]


def test_workers(h, skipper, codes):
    assert codes() == []
    sk.workflow(name="late")(lambda: None).handle(queue="video").start()
    h.engine.clock.at += 60 * 10**9
    assert codes() == ["unserved-queue", "overdue"]
    assert all("'video'" in problem.what for problem in skipper.doctor())
    h.engine.store.queues.mark_swept(["celery", "video"], h.engine.clock.at + 1)
    assert codes() == ["overdue"]
    h.advance(1)
    assert codes() == ["no-sweeper"]


def test_runs(h, skipper, shop, codes):
    seen = []

    def take_long():
        seen.append(codes())
        h.advance(7200)
        h.engine.store.schedule.renew([h.engine.store.runs.get("r")], FOREVER)
        seen.append(codes())
        raise TypeError

    shop.during["a"] = take_long
    slow = sk.workflow(name="slow")(lambda: shop.step("a"))
    slow.handle("r", countdown=7200).start()
    h.advance(7200)
    skipper.pause(slow)
    assert [*seen, codes()] == [[], ["long-action"], ["blocked", "paused"]]


def test_long_retries_of_actions_and_undos(h, run, skipper, codes):
    @sk.action
    def book(fails: bool) -> None:
        if fails:
            raise ConnectionRefusedError("the hotel is down")

    @book.compensate
    def unbook(_: None, fails: bool) -> None:
        raise ConnectionResetError

    @sk.workflow
    def trip(fails: bool) -> None:
        book(fails)
        raise ValueError("no flight")

    for id, fails in [("first", True), ("second", True), ("undoing", False)]:
        trip.handle(id).start(fails)
        h.advance(60)
    assert (codes(), skipper.overview().retrying) == ([], [])
    assert "long-retry" in run("doctor", "--long-retry", "30s", code=1)

    h.advance(3600)
    trip.handle("young").start(True)
    h.advance(60)

    groups = skipper.overview().retrying
    assert [(g.workflow, g.action, g.cause.split()[0], g.count, g.example.id) for g in groups] == [
        ("trip", "book", "ConnectionRefusedError", 2, "first"),
        ("trip", "unbook", "ConnectionResetError", 1, "undoing"),
    ]
    (problem,) = run("doctor", "--json", code=1)
    assert problem["code"] == "long-retry" and ": 3, the longest for 1.1 h" in problem["what"]
    assert "2 x ConnectionRefusedError at test_doctor.py:" in problem["what"]
    assert ": the hotel is down in trip at book, such as 'first'" in problem["what"]
    assert "Failing since" in run("show", "first")


def test_recent_failures_are_reported_and_wake_nobody(h, run, shop, codes):
    order = sk.workflow(name="order")(lambda: sk.sleep(3 * DAY) or shop.charge("a"))
    for id in ("old", "new"):
        shop.during["charge a"] = raising(sk.NonRetryableError("declined"))
        order.handle(id).start()
        h.advance(3 * DAY)

    (notice,) = run("doctor", "--json")
    assert (notice["code"], notice["is_notice"]) == ("failed", True)
    assert ": 1. 1 x NonRetryableError at" in notice["what"]
    assert "declined in order, such as 'new'." in notice["what"]
    assert "failed (notice)" in run("doctor", "--strict", code=1)
    assert "2 x NonRetryableError" in run("doctor", "--failed-within", "1w")
    h.advance(2 * DAY)
    assert codes() == []


def test_the_schema(h, skipper, codes):
    sql(h.engine.store, "UPDATE skipper_version SET version_num = '0000'")
    h.engine.store.database.is_ready = False
    (problem,) = skipper.doctor()
    assert "version 0000" in problem.what and "skipper migrate" in problem.fix


@pytest.mark.parametrize(
    ("settings", "code"),
    [
        ({}, None),
        ({"worker_eta_task_limit": 100}, "eta-limit"),
        ({"broker_transport_options": {"visibility_timeout": 20}}, "visibility-timeout"),
        (
            {"task_queues": [Queue("q", queue_arguments={"x-consumer-timeout": 20_000})]},
            "consumer-timeout",
        ),
        ({"task_queues": [Queue("q", queue_arguments={"x-consumer-timeout": 90_000})]}, None),
        ({"skipper_horizon": 2000, "broker_url": "amqp://"}, "horizon"),
        ({"skipper_horizon": 2000, "broker_url": "redis://"}, None),
    ],
)
def test_settings(skipper, sqlite_url, tmp_path, settings, code):
    skipper.app.conf.update(settings, skipper_database_url=sqlite_url)
    assert [problem.code for problem in skipper.doctor()] == [*filter(None, [code]), "schema"]
    assert list(tmp_path.iterdir()) == []
