"""What the forms do."""

from datetime import UTC, datetime, timedelta
from decimal import Decimal
from typing import Literal

import pytest

import skipper_celery as sk
from tests.admin.conftest import ORDER
from tests.admin.shop import Order, Standing, Verdict

OPERATE = ("section", {"class": "card operate", "id": "operate"})


def signed(run):
    return [(entry.kind, entry.name, entry.by) for entry in run.history() if entry.by]


@pytest.fixture
def typed(h):
    class Typed(sk.Workflow):
        def run(self) -> None:
            sk.wait_until(lambda: False)

        @sk.signal
        def scalars(
            self, id: str, cents: int, total: Decimal, at: datetime, wait: timedelta | None
        ) -> None: ...

        @sk.signal
        def choices(self, ok: bool | None, size: Literal["s", 1], csrf: bool = True) -> None: ...

        @sk.signal
        def nested(self, order: Order, anything) -> None: ...

        @sk.signal
        def spread(self, first: int = 1, /, *more: Decimal, **named: int) -> None: ...

    run = Typed.handle("typed").start()
    h.drain()
    return run


@pytest.mark.parametrize(
    ("signal", "texts", "values"),
    [
        (
            "scalars",
            {"id": '"42"', "cents": "42", "total": "49.90", "at": "2030-01-31T09:00:00Z"},
            ['"42"', 42, Decimal("49.90"), datetime(2030, 1, 31, 9, tzinfo=UTC), None],
        ),
        ("choices", {"ok": "None", "size": "1"}, [None, 1, True]),
        ("choices", {"ok": "False", "size": "'s'", "csrf": "False"}, [False, "s", False]),
        (
            "nested",
            {"order": '{"customer": "acme", "total": "49.90"}', "anything": "[1]"},
            [ORDER, [1]],
        ),
        ("spread", {"more": '["1.5"]', "named": '{"a": 2}'}, [1, (Decimal("1.5"),), {"a": 2}]),
    ],
)
def test_fields_come_from_the_types(site, typed, signal, texts, values):
    assert "The signal is stored" in site.submit(site.run("typed"), signal, **texts).text
    assert list(typed.history()[-1].arguments.values()) == values


def test_a_refused_form_says_why_and_keeps_what_was_typed(site, typed, machine):
    good = {"id": "a", "cents": "1", "total": "1", "at": "2030-01-31T09:00:00Z"}
    for id, form, texts, words in [
        ("typed", "scalars", good | {"cents": "4.5"}, "cents"),
        ("typed", "scalars", good | {"total": ""}, "Fill in total"),
        ("typed", "choices", {"ok": "True", "size": ""}, "Fill in size"),
        ("typed", "nested", {"order": "</textarea>{", "anything": "1"}, "order"),
        ("typed", "spread", {"more": "[" * 5000}, "more must be JSON"),
        ("machine", "Paid", {"amount": "-1"}, "a payment is positive"),
        ("machine", "Paid", {"amount": "much"}, "such as 1049.90"),
    ]:
        page = site.submit(site.run(id), form, **texts)
        assert page.status == 400 and words in page.text.partition("That was refused")[2][:200]
        assert {name: page.form(form)[1][f"field.{name}"] for name in texts} == texts
    assert signed(typed) == signed(machine) == []


def test_a_form_sent_twice_signals_once_unless_it_was_edited(h, site, waiting):
    page = site.run("waiting")
    for note in ("a", "a", "b"):
        site.submit(page, "annotate", note=note)
    site.submit(site.run("waiting"), "annotate", note="a")
    h.drain()
    assert waiting.fields()["notes"] == ["a", "b", "a"]


def test_an_event(h, site, machine):
    page = site.run("machine")
    site.submit(page, "Paid", amount="49.90")
    assert machine.result() is Standing.RECOVERED
    assert site.submit(page, "Paid", amount="49.90").status == 200
    assert signed(machine) == [("event", "Paid", "ann")]

    late = site.submit(page, "CardUpdated", card="visa")
    assert late.status == 409 and late.form("CardUpdated")[1]["field.card"] == "visa"


def test_retry(h, site, shop, blocked):
    shop.faults.clear()
    site.submit(site.run("blocked"), "retry")
    h.drain()
    assert blocked.describe().status == "WAITING"
    assert "repair retry by ann" in site.run("blocked").text


def test_resolve(h, site, blocked):
    site.submit(site.run("blocked"), "resolve", value="42")
    h.drain()
    assert [entry.result for entry in blocked.history() if entry.outcome == "resolved"] == ["42"]
    assert signed(blocked) == [("repair", "resolve", "ann")]


def test_a_stale_resolve_never_reaches_a_later_action(h, site, shop):
    shop.faults |= {("r", "reserve"): TypeError(), ("r", "charge"): TypeError()}
    run = shop.Checkout.handle("r").start(ORDER)
    h.drain()
    page = site.run("r")
    site.submit(page, "resolve", value="1")
    h.drain()

    again = site.submit(page, "resolve", value="1")

    assert again.status == 409 and "has moved on" in again.text
    assert (run.describe().status, run.describe().action) == ("BLOCKED", "charge")
    assert "1" not in again.form("resolve")[1].values()
    assert not any("open" in attrs for _, attrs in again.elements[: again.elements.index(OPERATE)])


def test_discard(h, site, shop, waiting):
    waiting.signal(shop.Checkout.annotate, "bug")
    waiting.signal(shop.Checkout.review, Verdict.APPROVE)
    h.drain()
    page = site.run("waiting")
    assert "Discard signal 2" in page.text
    for number, status in (("x", 400), ("9" * 30, 400), ("7", 409)):
        assert site.submit(page, "discard", signal=number).status == status

    site.submit(page, "discard")

    assert waiting.result() and signed(waiting) == [("repair", "discard", "ann")]


@pytest.mark.parametrize(("undo", "undos"), [({}, ["refund"]), ({"compensate": ""}, [])])
def test_cancel(h, site, waiting, undo, undos):
    site.submit(site.run("waiting"), "cancel", reason="null", **undo)
    h.drain()
    assert (waiting.describe().status, waiting.describe().reason) == ("CANCELLED", "null")
    assert [entry.name for entry in waiting.history() if entry.kind == "undo"] == undos
    assert signed(waiting) == [("repair", "cancel", "ann")]


def test_pause_and_resume(site, skipper, waiting):
    page = site.submit(site.open("/"), "pause")
    assert "Checkout was paused just now by ann" in page.text
    site.submit(page, "resume")
    assert skipper.overview().paused == []
