"""Typed values cross JSON messages whole, or are refused."""

from dataclasses import dataclass, field
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from enum import Enum
from typing import Literal
from uuid import UUID

import pydantic
import pytest
from kombu.utils import json

import skipper_celery as sk
from skipper_celery.canvas import values
from skipper_engine.execution.draining import run_due


class Kind(Enum):
    CARD = "card"


class Buyer(pydantic.BaseModel):
    name: str = pydantic.Field(alias="fullName")
    limit: Decimal


@dataclass
class Line:
    price: Decimal
    count: int = 1


@dataclass
class Order:
    lines: tuple[Line, ...]
    kind: Kind
    at: datetime
    grace: timedelta
    tags: set[str]
    by_shelf: dict[int, Line]
    buyer: Buyer
    token: bytes
    extra: dict = field(default_factory=dict)


@dataclass
class Credit:
    price: Decimal
    count: int = 1


@dataclass
class Ledger:
    entries: list[Line | Credit]


class Paid(pydantic.BaseModel):
    kind: Literal["paid"] = "paid"


class Owed(pydantic.BaseModel):
    kind: Literal["owed"] = "owed"


ORDER = Order(
    (Line(Decimal("1.10"), 2),),
    Kind.CARD,
    datetime(2030, 1, 1, tzinfo=UTC),
    timedelta(days=1, microseconds=5),
    {"a", "b"},
    {7: Line(Decimal("3"))},
    Buyer(fullName="Ann", limit=Decimal("5.00")),
    b"\xff",
    {"fee": Decimal("0.30"), "id": UUID(int=1)},
)


@pytest.fixture
def echo(eager):
    """What a workflow with this annotation gets. Eager mode serializes arguments, too."""

    def send(hint, value):
        @sk.workflow
        def echo(value: hint) -> hint:
            return value

        return echo.s(value).delay().get()

    return send


@pytest.mark.parametrize(
    ("hint", "sent", "got"),
    [
        (Order, ORDER, ORDER),
        (list[Line] | None, [{"price": "1.10"}], [Line(Decimal("1.10"))]),
        (Paid | Owed, Owed(), Owed()),
        (Decimal, 3, Decimal(3)),
        (date, "2030-01-02", date(2030, 1, 2)),
        (set[UUID], [str(UUID(int=1))], {UUID(int=1)}),
        (Kind, "card", Kind.CARD),
    ],
)
def test_annotations_rebuild_an_argument(echo, hint, sent, got):
    made = echo(hint, sent)

    assert (made, type(made)) == (got, type(got))


@pytest.mark.parametrize(
    ("hint", "sent"),
    [
        (Line | Credit, Credit(Decimal(1))),
        (Ledger, Ledger([Credit(Decimal(1))])),
        (int, "5"),
        (int, 1.5),
        (bool, 1),
        (bool, "no"),
        (Decimal, 0.1),
        (float, Decimal("0.1")),
        (datetime, 1_900_000_000),
        (set[int], [1, 1]),
        (Line, {"price": "1", "cuont": 5}),
        (Line, {"price": "1", "count": True}),
        (dict[int, str], {"1": "a", "01": "b"}),
        (date, "2030-01-01T12:00:00"),
    ],
)
def test_nothing_is_guessed_or_dropped(app, echo, hint, sent):
    with pytest.raises(sk.ArgumentError, match="value"):
        echo(hint, sent)
    with pytest.raises(sk.ArgumentError, match="value"):  # from a sender that checks nothing
        app.tasks["skipper.echo"].delay(values.sendable(sent, ["json"])).get()


class Fee(pydantic.BaseModel):
    cents: int = pydantic.Field(0, exclude=True)


class Login(pydantic.BaseModel):
    token: pydantic.SecretStr


CHANGING = [
    (Line, Credit(Decimal(5))),
    (list[Line], [Credit(Decimal(5))]),
    (Fee, Fee(cents=5)),
    (Login, Login(token="secret")),
]


@pytest.mark.parametrize(("hint", "sent"), CHANGING)
def test_a_signature_refuses_what_would_arrive_changed(app, hint, sent):
    @sk.workflow
    def take(value: hint): ...

    @sk.workflow
    def second(first: int, value: hint): ...

    for make in (take.s, take.si, second.s, lambda value: take.s(value=value)):
        with pytest.raises(sk.ArgumentError, match="given as value"):
            make(sent)


def test_a_signature_leaves_room_for_what_a_chain_puts_in_front(eager):
    @sk.workflow
    def settle(line: Line, credit: Credit) -> Decimal:
        return line.price - credit.price

    assert settle.s(Credit(Decimal(1))).delay({"price": "3"}).get() == 2
    with pytest.raises(sk.ArgumentError, match="given as line"):
        settle.si(Credit(Decimal(1)))


@pytest.mark.parametrize(("hint", "sent"), [*CHANGING[::2], (Line, Line(Decimal(5)))])
def test_a_result_is_passed_on_only_unchanged(eager, hint, sent):
    taken = []

    @sk.workflow
    def make() -> type(sent):
        return sent

    @sk.workflow
    def take(value: hint):
        taken.append(value)

    make.apply_async(link=take.s())
    run_due(eager.engine)

    assert taken == ([sent] if type(sent) is Line else [])


def test_variadic_arguments(eager):
    @sk.workflow
    def many(*lines: Line, **kinds: Kind) -> str:
        return repr((lines, kinds))

    line = Line(Decimal(1))
    assert many.s(line, a=Kind.CARD).delay().get() == repr(((line,), {"a": Kind.CARD}))


def test_a_result_keeps_the_types_that_the_serializer_has():
    sent = json.loads(json.dumps(values.sendable(ORDER, ["json"])))

    assert sent["lines"] == [{"price": Decimal("1.10"), "count": 2}]
    assert (sent["at"], sent["kind"], sent["extra"]) == (ORDER.at, "card", ORDER.extra)
    assert values.sendable(ORDER, ["pickle"]) is ORDER
    assert values.sendable(ORDER.lines, ["msgpack"]) == [{"price": "1.10", "count": 2}]
