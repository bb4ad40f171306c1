"""What an operator needs when many runs are in trouble, or one is in deep trouble."""

import html
import re
import time

import pytest
from werkzeug import Client
from werkzeug.exceptions import abort
from werkzeug.utils import redirect

import skipper_celery as sk
from skipper_celery.admin import User, bulk, wsgi_app
from tests.admin.reader import Page, Visitor
from tests.admin.shop import Standing
from tests.recovery.ledger import Ledger
from tests.support.asserting import status


@pytest.fixture
def incident(h, code):
    """Twelve runs are blocked by three bugs, which all raise KeyError."""

    @sk.action
    def ship(number: int) -> None:
        if code.new:
            return
        if number < 7:
            {}[f"customer-{'abcdefg'[number]}"]
        {}["trackng" if number < 10 else "adress"]

    @sk.workflow
    def order(number: int) -> None:
        ship(number)

    code.order = order
    runs = [order.handle(f"o{n:02}", tags={"customer": str(n)}).start(n) for n in range(12)]
    h.drain()
    return runs


def send(site, page, **more):
    action, values = page.form("runs/")
    return Page(site.client.post(action, data=values | more))


def to_the_end(site, page, **more):
    page = send(site, page, **more)
    while "to go" in page.text:
        page = send(site, page)
    return page


def test_groups_go_by_the_line_and_then_by_the_message(skipper, incident):
    groups = skipper.overview().blocked
    causes = [(re.sub(r":\d+", "", group.cause), group.count) for group in groups]
    assert causes == [
        ("KeyError at test_incident.py", 7),
        ("KeyError at test_incident.py: 'trackng'", 3),
        ("KeyError at test_incident.py: 'adress'", 2),
    ]
    assert [skipper.runs(reason=group.cause).count() for group in groups] == [7, 3, 2]


def test_a_group_is_retried_at_once_and_only_as_far_as_it_was_agreed(h, site, code, incident):
    confirm = site.open(site.open("/").links["Retry…"])
    assert "Retry 7 runs" in confirm.text
    late = code.order.handle("late").start(0)
    h.drain()
    code.new = True
    incident[0].retry()

    page = to_the_end(site, confirm, rate="1000")

    assert "Finished. Made due: 6. Left as they were: 1." in page.text
    h.drain()
    assert [status(run) for run in (*incident, late)] == ["COMPLETED"] * 7 + ["BLOCKED"] * 6
    assert [entry.by for entry in incident[1].history() if entry.kind == "repair"] == ["ann"]


def test_the_work_is_paced_and_shows_its_progress(site, incident, monkeypatch):
    clock = [0.0]
    monkeypatch.setattr(time, "monotonic", lambda: clock[0])
    monkeypatch.setattr(time, "sleep", lambda seconds: clock.append(clock.pop() + seconds))
    confirm = site.open(site.open("/runs?status=BLOCKED").links["Cancel…"])
    page = send(site, confirm, rate="4", reason="a recall")
    assert "8 to go. Cancels stored: 4." in page.text
    assert "4 to go" in send(site, page).text and clock == [2]
    assert incident[7].describe().pending_cancel.reason == "a recall"
    assert incident[7].describe().pending_cancel.compensate


def test_a_list_that_is_too_long_for_one_form_is_done_in_parts(site, incident, monkeypatch):
    monkeypatch.setattr(bulk, "_MOST_BYTES", 120)
    assert "the oldest of 12" in site.open("/runs/retry?status=BLOCKED").text


def test_what_no_bulk_repair_takes(skipper, site, incident):
    assert "Retry…" not in site.open("/runs").links
    assert site.open("/runs/cancel").status == site.open("/runs/rerun?status=WAITING").status == 400
    confirm = site.open("/runs/retry?status=BLOCKED")
    for wrong, code in [({"job": "x"}, 400), ({"rate": "0"}, 400), ({"csrf": ""}, 403)]:
        assert send(site, confirm, **wrong).status == code
    reader = wsgi_app(skipper, authorize=lambda _: User("bob", may_change=False))
    assert "Retry…" not in Visitor(Client(reader)).open("/").links
    assert {status(run) for run in incident} == {"BLOCKED"}


@pytest.fixture
def refunded(h):
    ledger = Ledger()

    @sk.workflow
    def order(what: str) -> None:
        ledger.charge(what)
        ledger.send("parcel")

    ledger.declined = {"parcel", "refund stuck"}
    ledger.runs = {what: order.handle(what).start(what) for what in ("a", "b", "stuck")}
    h.drain()
    return ledger


def test_failed_runs_are_rerun_from_the_overview(h, site, refunded):
    refunded.mend()
    confirm = site.open(site.open("/").links["Rerun…"])
    assert "Rerun 2 runs" in confirm.text and "charge@0 It was undone." in confirm.text
    assert "Reruns started: 2." in to_the_end(site, confirm, rate="1000").text
    assert "Left as they were: 2" in to_the_end(site, confirm, rate="1000").text
    h.drain()
    assert refunded.standing == {"a": 1, "b": 1, "stuck": 1, "parcel": 2}
    assert "Rerun…" not in site.open("/").links


def test_reruns_that_have_failed_are_only_rerun_if_that_is_asked_for(h, site, refunded):
    refunded.runs["a"].rerun()
    h.drain()
    confirm = site.open("/runs/rerun?workflow=order")
    assert "Rerun 1 run" in confirm.text and "are left out: 1" in confirm.text
    both = site.open(confirm.links["Include them"])
    assert "Reruns started: 2." in to_the_end(site, both, rate="1000").text


def test_one_run_is_rerun_after_a_look_at_the_plan(h, site, refunded):
    assert "has been undone" in site.open("/run/rerun?id=a&from_step=send").text
    plan = site.open(site.run("a").links["Rerun…"])
    new = site.submit(plan, "run/rerun")
    assert "This is the new run" in new.text and new.links["a"] == "/run?id=a"
    assert "already been rerun" in site.submit(plan, "run/rerun").text
    assert "a~rerun1" in site.run("a").links and "Rerun…" not in site.run("a").links
    assert site.post("run/rerun", {"dry_run": True}, id="b").json["again"][0]["effect"] == "undone"
    assert site.post("run/rerun", {"id": "c"}, id="b").json == {"id": "c", "created": True}


def test_a_stuck_undo_shows_its_call_what_it_reverses_and_why(h, site, refunded):
    page, payment = site.run("stuck"), refunded.runs["stuck"].history()[0].result
    assert 'The call refund(what="stuck")' in page.text
    assert f'Reverses charge(what="stuck"), which gave "{payment}"' in page.text
    assert "Ending for Declined: parcel" in page.text
    assert not any(name.startswith("field.") for name in page.form("resolve")[1])
    site.post("run/resolve", {"value": "by phone"}, id="stuck")
    assert refunded.runs["stuck"].history()[-2].result == "by phone"


def test_a_cancel_of_a_run_that_is_undoing_says_what_it_did(h, site, refunded, operators):
    run, page = refunded.runs["stuck"], site.run("stuck")
    assert "changed nothing" in site.submit(page, "cancel").text
    assert "Left as they were: 1" in operators["cli"].run("cancel", "stuck").output
    h.advance(60)
    assert "The cancel is stored" in site.submit(page, "cancel", waive="on").text
    h.drain()
    assert status(run) == "FAILED"
    assert [entry.kind for entry in run.history()][-3:] == ["undo", "cancel", "repair"]


def test_a_message_is_shown_once(site, waiting):
    action, values = site.open("/").form("pause")
    response = site.client.post(action, data=values)
    assert response.headers["Location"] == "/"
    assert "paused the" not in site.client.get("/", headers={"Skipper-Follow": "1"}).text
    assert "You paused the" in site.open("/").text
    assert "You paused the" not in site.open("/").text


@pytest.mark.parametrize("meanwhile", [0, 10])
def test_a_retry_that_is_not_needed_any_more_is_no_refusal(h, site, code, incident, meanwhile):
    page, code.new = site.run("o00"), True
    site.submit(page, "retry")
    if meanwhile:
        h.advance(meanwhile)
    again = site.submit(page, "retry")
    assert again.status == 200 and "needed no retry" in again.text


def test_an_event_with_no_handler_is_set_apart_and_asks_first(h, site, shop, machine):
    page = site.run("machine")
    handled, _, apart = page.text.partition("Events that this state doesn't handle (1)")
    assert "Send Paid" in handled and "Send CardUpdated" in apart
    asked = site.submit(page, "CardUpdated", card="visa")
    assert asked.status == 409 and "no handler for CardUpdated" in asked.text
    action, values = asked.form("CardUpdated")
    assert machine.unused_signals() == []
    site.client.post(action, data=values | {"anyway": "on"})
    assert [entry.name for entry in machine.unused_signals()] == ["CardUpdated"]
    assert machine.state() is Standing.SUSPENDED


def test_a_form_outlives_its_session(h, skipper, waiting):
    session = ["ann"]
    app = wsgi_app(skipper, authorize=lambda _: session[0] or abort(redirect("/login")))
    site = Visitor(Client(app))
    page, session[0] = site.run("waiting"), None
    action, values = page.form("annotate")

    asked = site.client.post(action, data=values | {"field.note": '"<kept>'})
    assert asked.status_code == 401 and 'href="/login"' in asked.text
    assert site.get("runs").status_code == 401 and site.open("/").status == 302

    session[0] = "ann"
    kept = re.findall(r'name="([^"]+)" value="([^"]*)"', asked.text)
    site.client.post(action, data={name: html.unescape(value) for name, value in kept})
    h.drain()
    assert waiting.fields()["notes"] == ['"<kept>']
    assert site.client.get(action).headers["Location"] == "/run?id=waiting"


@pytest.mark.parametrize("typed", ["customer=7", "o07 ", " o07"])
def test_a_search_takes_what_people_paste(site, incident, operators, typed):
    assert [run["id"] for run in site.get("runs", search=typed).json["runs"]] == ["o07"]
    assert operators["cli"].run("list", "--search", typed, "--count").output == "1\n"
