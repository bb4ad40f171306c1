"""What the site and `skipper show` say about the less usual turns of a run."""

from concurrent.futures import Future
from contextlib import nullcontext
from types import SimpleNamespace

import pytest

import skipper_celery as sk
from skipper_engine.clock import FOREVER, Overdue
from skipper_engine.steps.overruns import Overrun
from tests.admin.conftest import ORDER
from tests.admin.shop import Verdict


@pytest.fixture(params=["site", "cli"])
def show(request, operators):
    return operators[request.param].show


@pytest.mark.parametrize("tool", ["site", "api", "cli"])
def test_unused_signals_are_listed(h, shop, waiting, operators, tool):
    waiting.signal(shop.Checkout.review, Verdict.DECLINE)
    waiting.signal(shop.Checkout.annotate, "call the customer")
    h.drain()
    listed = operators[tool].unused("waiting")
    assert "call the customer" in listed and "unused" in listed.lower()
    assert "DECLINE" not in listed.partition("State fields")[0]


def test_a_run_points_to_its_unused_signals(h, site, shop, waiting, operators):
    assert "nused" not in site.run("waiting").text + operators["cli"].show("waiting")
    waiting.signal(shop.Checkout.review, Verdict.DECLINE)
    waiting.signal(shop.Checkout.annotate, "late")
    h.drain()
    assert "1, which `skipper unused` lists" in operators["cli"].show("waiting")
    page = site.run("waiting")
    assert "ended without using 1 signal" in page.text
    assert "annotate" in site.open(page.links["1 signal"]).text


def test_the_overview_groups_long_retries(h, site, shop):
    shop.faults["r", "reserve"] = ConnectionRefusedError("the stock service is down")
    shop.Checkout.handle("r").start(ORDER)
    h.advance(60)
    assert "Retrying for long" not in site.open("/").text
    h.advance(3600)
    page = site.open("/")
    assert "down in Checkout, at reserve, first failed 1 h" in page.text
    assert "r" in site.open(page.links["1 run"]).links
    assert "Failing since" in site.run("r").text
    assert site.get("overview").json["retrying"][0]["example"]["id"] == "r"


def test_a_cancel_that_came_too_late(h, show):
    @sk.action
    def ship() -> None:
        run.cancel("changed my mind")

    @sk.action
    def take() -> None: ...

    @take.compensate
    def give_back(_: None) -> None: ...

    run = sk.workflow(name="order")(lambda: take() or ship()).handle("r").start()
    h.drain()
    assert "too late" in show("r").lower() and "nothing was left to stop" in show("r")


def test_an_inquiry(h, operators, show):
    @sk.action(retry=sk.Retry(attempts=1))
    def pay() -> None:
        raise TimeoutError

    @pay.compensate
    def pay_back(_: None) -> None: ...

    run = sk.workflow(name="order")(lambda: pay()).handle("r").start()
    h.drain()
    assert [entry.is_inquiry for entry in run.history()] == [False, True]
    assert "its outcome is unknown" in show("r")
    assert operators["cli"].repair("resolve", "r", None) is None
    h.drain()
    assert "to learn whether there is anything to undo" in show("r")
    assert run.describe().status == "FAILED" and "pay_back" in show("r")


@pytest.mark.parametrize(
    ("words", "undos"), [(["cancel", "--force"], []), (["resolve", "--value", "p"], ["refund"])]
)
def test_the_ways_on_for_a_cancel_that_waits_for_an_outcome(h, blocked, operators, words, undos):
    operators["cli"].run("cancel", "blocked")
    h.drain()
    assert blocked.describe().status == "BLOCKED"
    assert operators["cli"].run(*words, "blocked").exit_code == 0
    h.drain()
    assert blocked.describe().status == "CANCELLED"
    assert [entry.name for entry in blocked.history() if entry.kind == "undo"] == undos


def test_a_childs_undos_name_the_child(h, shop, show):
    @sk.workflow
    def basket() -> None:
        shop.Checkout.handle("kid").start(ORDER).result()
        raise ValueError("no")

    run = basket.handle("r").start()
    h.drain()
    shop.Checkout.handle("kid").signal(shop.Checkout.review, Verdict.APPROVE)
    h.drain()
    undos = [(entry.name, entry.child) for entry in run.history() if entry.kind == "undo"]
    assert undos == [("refund", "kid"), ("Checkout", "kid")]
    assert "for the child kid" in show("r")


@pytest.fixture
def overrun(h, skipper, monkeypatch):
    """The run of an attempt that has passed its timeout. No thread watches it."""

    def overdue(timeout, fn):
        raise Overdue(Future())

    monkeypatch.setattr(h.engine.clock, "call_within", overdue)
    heartbeat = SimpleNamespace(renewing=lambda *_: nullcontext(), has_room=False)
    monkeypatch.setattr(h.engine, "heartbeat", heartbeat)
    monkeypatch.setattr(Overrun, "watch", lambda self: None)
    slow = sk.action(name="slow", timeout=1, retry=sk.Retry(delay=0))(lambda: None)
    sk.workflow(name="order")(lambda: slow()).handle("r").start()
    h.drain()
    (found,) = skipper.runs(parent="r")
    return found.id


def test_an_attempt_that_passed_its_timeout(site, overrun, show):
    assert overrun in show("r")
    assert "stands for an attempt in run 'r'" in show(overrun)
    assert "doesn't have the code" not in show(overrun)
    assert "delayed action" not in site.open("/").text


def test_the_doctor_does_not_advise_a_timeout_that_it_has(h, skipper, overrun):
    h.engine.store.schedule.renew([h.engine.store.runs.get(overrun)], FOREVER)
    h.advance(4000)
    found = {problem.code: problem for problem in skipper.doctor()}
    assert "has passed its timeout" in found["long-action"].fix
    assert "passed its timeout" in found["long-retry"].what


def test_cancelling_it_is_not_too_late(h, site, overrun, show):
    page = site.run(overrun)
    assert "Undo its actions" not in page.text
    assert site.submit(page, "cancel").status == 200
    h.advance(40)
    assert "Nothing waits for that attempt" in show(overrun)
    assert "too late" not in show(overrun).lower()
