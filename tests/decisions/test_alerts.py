"""Failures and blocks are logged once, at ERROR and with their traceback, so Sentry sees them."""

import json
import logging
from itertools import count

import pytest
import sentry_sdk
from sentry_sdk.integrations.logging import LoggingIntegration
from sentry_sdk.transport import Transport

import skipper_celery as sk
from skipper_engine import limits
from tests.support.asserting import DAY, raising, status

SECRET = "s3cr3t" + "-value"


@pytest.fixture
def events():
    found = []

    class Collecting(Transport):
        def capture_envelope(self, envelope):
            found.extend(filter(None, [envelope.get_event()]))

    sentry_sdk.init(
        "http://public@127.0.0.1:1/1",
        transport=Collecting,
        default_integrations=False,
        integrations=[LoggingIntegration(event_level=logging.ERROR)],
    )
    yield found
    sentry_sdk.get_client().close()
    sentry_sdk.get_global_scope().set_client(None)


def raised_in(event):
    """The class of the event's error, and the function that raised it."""
    error = event["exception"]["values"][-1]
    return error["type"], error["stacktrace"]["frames"][-1]["function"]


def decline():
    url = f"https://bank.test/pay?api_key={SECRET}"
    raise ValueError(f"declined at {url}")


def misspell():
    return {}["trackng"]


@pytest.mark.parametrize(
    ("work", "word", "error"),
    [(decline, "failed", "ValueError"), (misspell, "BLOCKED", "KeyError")],
)
def test_an_actions_error_is_reported_once_with_its_frames(
    h, events, after_a_charge, work, word, error
):
    run = after_a_charge(work)
    h.advance(DAY)
    (event,) = events
    assert raised_in(event) == (error, work.__name__)
    assert word in event["logentry"]["formatted"] and event["extra"]["run_id"] == run.id
    assert SECRET not in json.dumps(event)


@pytest.mark.parametrize(
    ("work", "origin"),
    [
        (misspell, ("KeyError", "misspell")),
        (decline, ("ValueError", "decline")),
        (lambda: sk.sleep("a day"), ("RunBlocked", "<lambda>")),
    ],
)
def test_so_is_that_of_workflow_code_however_often_it_is_tried(h, events, work, origin):
    class Order(sk.Workflow):
        def run(self) -> None:
            work()

        def on_finished(self, status) -> None:
            sk.sleep(60)

    Order.handle().start()
    h.advance(DAY)
    assert [raised_in(event) for event in events] == [origin]


def test_another_cause_is_reported_anew_and_another_number_is_not(h, events, code):
    tries = count()

    @sk.workflow
    def order() -> None:
        misspell() if code.new else {}[next(tries)]

    order.handle().start()
    h.advance(60)
    code.new = True
    h.advance(600)
    assert [raised_in(event)[1] for event in events] == ["order", "misspell"]


def test_a_parent_does_not_report_its_blocked_child_again(h, shop, events):
    @sk.workflow
    def order() -> None:
        shop.step.delay("a").result()

    shop.during["a"] = raising(TypeError())
    run = order.handle().start()
    h.advance(DAY)
    assert (status(run), len(events)) == (sk.Status.BLOCKED, 1)


@pytest.mark.parametrize("fails_late", [False, True])
@pytest.mark.parametrize("then", ["drops it", "ends", "continues", "catches it"])
def test_a_delayed_failure_that_nobody_waited_for_is_reported_once(
    h, shop, caplog, then, fails_late
):
    @sk.action
    def announce() -> None:
        if fails_late and sk.attempt() == 1:
            raise sk.RetryableError(after=120)
        decline()

    @sk.workflow
    def order(is_first: bool) -> None:
        future = announce.delay() if is_first else None
        if then == "drops it":
            del future
        sk.sleep(60 if is_first and then != "drops it" else 2 * DAY)
        if then == "catches it":
            with pytest.raises(ValueError, match="declined"):
                future.result()
        elif then == "continues":
            sk.continue_as_new(False)

    order.handle().start(True)
    h.advance(DAY)
    errors = [record for record in caplog.records if record.levelno == logging.ERROR]
    assert len(errors) == (then != "catches it")
    assert ("nothing waits for it" in caplog.text, "in decline" in caplog.text) == (
        bool(errors),
    ) * 2


def test_a_history_at_half_its_limit_is_warned_of_once(h, shop, caplog, monkeypatch):
    monkeypatch.setattr(limits, "HISTORY_RECORDS", 20)

    @sk.workflow
    def long() -> None:
        for _ in range(8):
            shop.step("a")
            sk.sleep(1)

    long.handle("r").start()
    h.advance(10)
    assert caplog.messages == [
        "Run 'r' has 10 records, and blocks at 20. Have its code call sk.continue_as_new()."
    ]
