"""Ordinary values come back equal, with the real libraries."""

import dataclasses
import enum
import io
import ipaddress
import pathlib
import re
import threading
from collections import ChainMap, UserDict, defaultdict
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from fractions import Fraction
from types import MappingProxyType
from typing import Any, NamedTuple
from zoneinfo import ZoneInfo

import attrs
import dateutil.tz
import numpy as np
import pendulum
import pydantic
import pytest
import pytz
import requests
import stripe
from kombu.utils import json
from moneyed import Money
from werkzeug.datastructures import MultiDict

import skipper_celery as sk
from skipper_celery.canvas import values
from skipper_celery.operating import entering
from skipper_celery.operating.plain import plain
from tests.codec.helpers import exact
from tests.support.asserting import assert_blocked

BERLIN = ZoneInfo("Europe/Berlin")
# This hour comes twice in Berlin.
TWICE = datetime(2030, 10, 27, 2, 30)


def giving(value, hint=Any):
    def give():
        return value

    give.__annotations__["return"] = hint
    return sk.action(give)


class Tier(enum.StrEnum):
    GOLD = "gold"


class Level(enum.IntEnum):
    HIGH = 3


class Sku(str):
    __slots__ = ()


@pytest.mark.parametrize(
    ("value", "hint", "wanted"),
    [
        (Tier.GOLD, str, "gold"),
        (Level.HIGH, int, 3),
        ({Tier.GOLD: [Level.HIGH]}, dict[str, list[int]], {"gold": [3]}),
        (Sku("a"), Any, "a"),
        (defaultdict(list, a=[1]), dict[str, list[int]], {"a": [1]}),
        (defaultdict(lambda: 5, a=1), Any, {"a": 1}),
        (MappingProxyType({"a": 1}), Any, {"a": 1}),
        (ChainMap({"a": 1}), Any, {"a": 1}),
        (UserDict(a=1), Any, {"a": 1}),
        ({"b": 1, "a": 2}.keys(), Any, ["b", "a"]),
        (np.int64(3), int, 3),
        (np.float32(0.5), float, 0.5),
        (np.float64(0.1), Any, 0.1),
        (np.bool_(True), bool, True),
        (np.str_("a"), str, "a"),
        (np.datetime64("2030-01-02"), date, date(2030, 1, 2)),
        (pendulum.date(2030, 1, 2), date, date(2030, 1, 2)),
        (pendulum.duration(days=9, seconds=5), timedelta, timedelta(days=9, seconds=5)),
        *(
            (moment, datetime, TWICE.replace(tzinfo=BERLIN, fold=fold))
            for fold in (0, 1)
            for moment in (
                pytz.timezone("Europe/Berlin").localize(TWICE, is_dst=not fold),
                TWICE.replace(tzinfo=dateutil.tz.gettz("Europe/Berlin"), fold=fold),
                pendulum.datetime(2030, 10, 27, 2, 30, tz="Europe/Berlin", fold=fold),
            )
        ),
    ],
    ids=lambda part: type(part).__name__,
)
def test_what_no_annotation_names_comes_back_plain(seen_twice, value, hint, wanted):
    assert exact(seen_twice(giving(value, hint))) == exact([wanted, wanted])


@pytest.mark.parametrize(
    "zone", [pytz.utc, pytz.FixedOffset(90), dateutil.tz.tzutc(), dateutil.tz.tzlocal()], ids=repr
)
def test_any_other_zone_keeps_its_offset(seen_twice, zone):
    moment = datetime(2030, 1, 1, tzinfo=UTC).astimezone(zone)
    assert [back.isoformat() for back in seen_twice(giving(moment))] == [moment.isoformat()] * 2


@attrs.frozen(cache_hash=True)
class Address:
    city: str = attrs.field(converter=lambda city: f"{city}!")
    _door: int = 0


class Card:
    @dataclasses.dataclass
    class Details:
        last4: str


class Bank:
    @dataclasses.dataclass
    class Details:
        iban: str


class Doubling:
    def __get__(self, instance, owner):
        return 0 if instance is None else instance._cents

    def __set__(self, instance, cents):
        instance._cents = cents * 2


@dataclasses.dataclass
class Price:
    cents: int = Doubling()


class Point(NamedTuple):
    x: int
    y: int


class Scrambled(pydantic.BaseModel):
    name: str
    note: str | None = None
    _seen: list[int] = pydantic.PrivateAttr(default_factory=list)

    def __getattribute__(self, name):
        found = super().__getattribute__(name)
        return found + "?" if name == "name" else found


@pytest.mark.parametrize(
    ("value", "hint"),
    [
        (Tier.GOLD, Tier),
        (Sku("a"), Sku),
        (defaultdict(list, a=[1]), defaultdict[str, list[int]]),
        (pendulum.datetime(2030, 1, 1, tz="Asia/Tokyo"), pendulum.DateTime),
        (Address("Oslo", 3), Address),
        (Address("Oslo", 3), Any),
        ([Card.Details("4242"), Bank.Details("DE")], list[Card.Details | Bank.Details]),
        (Price(5), Price),
        (pathlib.Path("/a"), Any),
        (Fraction(1, 3), Any),
        (re.compile("a", re.IGNORECASE), Any),
        (Point(1, 2), Any),
        (Scrambled(name="a"), pydantic.BaseModel),
    ],
    ids=lambda part: type(part).__name__,
)
def test_other_classes_come_back_as_they_were(seen_twice, value, hint):
    for back in seen_twice(giving(value, hint)):
        assert (type(back), back) == (type(value), value)


@dataclasses.dataclass
class Outcome: ...


@dataclasses.dataclass
class Upgraded(Outcome):
    tier: Tier
    sku: Sku


@pytest.mark.parametrize("hint", [Outcome, Any])
def test_a_records_own_annotations_count_wherever_it_is_found(seen_twice, hint):
    for back in seen_twice(giving(Upgraded(Tier.GOLD, Sku("a")), hint)):
        assert (type(back.tier), type(back.sku)) == (Tier, Sku)


class Amount(Decimal):
    def __new__(cls, number, currency="USD"):
        made = super().__new__(cls, number)
        made.currency = currency
        return made


class Page(list):
    def __init__(self, items, more):
        super().__init__(items)
        self.more = more


CHARGE = {"id": "ch_1", "object": "charge", "outcome": {"type": "authorized"}}


@pytest.mark.parametrize(
    ("value", "read"),
    [
        (Amount(500, "JPY"), lambda amount: (amount + 0, amount.currency)),
        (Page([1], "next"), lambda page: (list(page), page.more)),
        (pendulum.duration(months=1), lambda month: pendulum.date(2030, 1, 31) + month),
        (pendulum.datetime(2030, 1, 1, tz="Europe/Berlin"), lambda at: str(at.add(months=6))),
        (pendulum.naive(2030, 1, 1), str),
        (defaultdict(Decimal), lambda totals: repr(totals["new"])),
        (defaultdict(lambda: None), lambda found: found["new"]),
        (defaultdict(lambda: defaultdict(list)), lambda tree: tree["new"]["newer"]),
        (stripe.Charge.construct_from(CHARGE, "sk_test_none"), lambda got: got.outcome.type),
    ],
    ids=lambda part: type(part).__name__,
)
def test_a_named_class_keeps_what_its_equality_ignores(seen_twice, value, read):
    assert [read(back) for back in seen_twice(giving(value, type(value)))] == [read(value)] * 2


def test_a_model_keeps_its_raw_unset_and_private_fields(seen_twice):
    model = Scrambled(name="a")
    model._seen.append(1)
    for back in seen_twice(giving(model, Scrambled)):
        assert (back.name, back.model_fields_set, back._seen) == ("a?", {"name"}, [1])


STOCK_FIELDS = [
    (pydantic.AnyUrl, "ftp://a.example/b"),
    (pydantic.HttpUrl, "https://a.example"),
    (pydantic.PostgresDsn, "postgres://u:p@a:1,b:2/db"),
    (pydantic.RedisDsn, "redis://a"),
    (pydantic.FileUrl, "file:///a"),
    (pydantic.EmailStr, "a@example.com"),
    (pydantic.NameEmail, "Ann <a@example.com>"),
    (pydantic.SecretStr, "hush"),
    (pydantic.SecretBytes, b"hush"),
    (pydantic.Secret[int], 7),
    (pydantic.ByteSize, "1KiB"),
    (pydantic.IPvAnyAddress, "::1"),
    (pydantic.IPvAnyInterface, "10.0.0.1/8"),
    (pydantic.IPvAnyNetwork, "10.0.0.0/8"),
    (ipaddress.IPv4Address, "10.0.0.1"),
    (pydantic.Json, '{"a": [1]}'),
    (pydantic.Json[list[int]], "[1]"),
    (pydantic.JsonValue, {"a": [1, None]}),
    (pydantic.Base64Str, "YQ=="),
    (pydantic.Base64Bytes, b"YQ=="),
    (pydantic.ImportString, "decimal.Decimal"),
    (pydantic.ImportString, "math.cos"),
    (pydantic.UUID4, "12345678-1234-4234-8234-123456789012"),
    (pydantic.AwareDatetime, "2030-01-01T00:00:00+02:00"),
    (pydantic.NaiveDatetime, "2030-01-01T00:00:00"),
    (pydantic.PastDate, "2000-01-01"),
    (pydantic.PastDatetime, "2000-01-01T00:00:00Z"),
    (pydantic.DirectoryPath, "/"),
    (pydantic.PositiveInt, 1),
    (pydantic.StrictBool, True),
    (pydantic.FiniteFloat, 1),
    (pydantic.condecimal(max_digits=3), "1.50"),
    (pydantic.conset(int), [1]),
    (pydantic.InstanceOf[Address], Address("Oslo")),
    (pydantic.SerializeAsAny[Scrambled], {"name": "a"}),
    (pydantic.SkipValidation[int], 1),
    (pydantic.RootModel[list[int]], [1]),
    (re.Pattern, "(?i)a+"),
    (ZoneInfo, "Europe/Berlin"),
    (type[Address], Address),
    (defaultdict[str, list[int]], {"a": [1]}),
    (Fraction, "1/3"),
    (complex, "1+2j"),
]


@pytest.mark.parametrize(("hint", "given"), STOCK_FIELDS, ids=lambda part: str(part)[-25:])
def test_every_stock_field_of_pydantic(seen_twice, hint, given):
    model = pydantic.create_model("Holder", part=(hint, ...))
    value = model(part=given)
    for back in seen_twice(giving(value, model)):
        assert (back, type(back.part)) == (value, type(value.part))


GENERICS = """
    import dataclasses, sys
    from typing import Generic, TypeVar
    import pydantic
    import skipper_celery as sk
    from skipper_celery.testing import Harness

    T = TypeVar("T")

    @dataclasses.dataclass
    class Line:
        sku: str

    class Reply(pydantic.BaseModel, Generic[T]):
        data: T

    class Paged(Reply[T], Generic[T]):
        page: int = 1

    @dataclasses.dataclass
    class Box(Generic[T]):
        item: T

    @dataclasses.dataclass
    class LineBox(Box[Line]): ...

    @sk.action
    def ask(n: int) -> Reply:
        return [Reply[int](data=1), Reply[Line](data=Line("a")), Paged[str](data="b")][n]

    @sk.action
    def pack(n: int) -> Box:
        return [Box[int](1), LineBox(Line("c"))][n]

    @sk.workflow
    def gather() -> bool:
        got = [ask(0), ask(1), ask(2), pack(0), pack(1)]
        sk.sleep(60)
        return got == [ask.fn(0), ask.fn(1), ask.fn(2), pack.fn(0), pack.fn(1)]

    with Harness("sqlite:///runs.db") as h:
        run = gather.handle("one").start()
        h.advance(int(sys.argv[1]))
        print(run.describe().status, run.describe().reason, run.describe().result)
"""


def test_generic_classes_read_in_a_process_that_has_not_spelt_them_out(python):
    assert python(GENERICS, "0").startswith("WAITING")
    assert python(GENERICS, "120") == "COMPLETED None True"


DJANGO = """
    import django
    from django.conf import settings
    settings.configure(INSTALLED_APPS=["django.contrib.contenttypes"])
    django.setup()
    from django.contrib.contenttypes.models import ContentType
    from django.db import models
    from django.http import QueryDict
    from django.template import Context, Engine
    from django.utils.functional import SimpleLazyObject
    from django.utils.translation import gettext_lazy
    import skipper_celery as sk
    from skipper_celery.testing import Harness

    class Size(models.TextChoices):
        SMALL = "s"

    @sk.action
    def render() -> list[str]:
        page = Engine().from_string("Hi {{ name }}").render(Context({"name": "<b>"}))
        return [page, gettext_lazy("Yes"), Size.SMALL, SimpleLazyObject(lambda: "late")]

    @sk.action
    def form():
        return QueryDict("a=1")

    @sk.action
    def row():
        return ContentType(pk=1)

    @sk.workflow
    def mail() -> None:
        print([(type(text).__name__, text) for text in render()], form())
        row()

    with Harness():
        print(mail.handle().start_inline().describe().reason)
"""


def test_djangos_strings_come_back_plain_and_its_rows_are_refused(python):
    values, reason = python(DJANGO).splitlines()
    texts = [("str", text) for text in ("Hi &lt;b&gt;", "Yes", "s", "late")]
    assert values == f"{texts} {{'a': '1'}}"
    assert "pass its primary key" in reason


def test_a_stripe_object_that_nothing_names_comes_back_as_a_dict(seen_twice):
    charge = stripe.Charge.construct_from(CHARGE, "sk_test_none")
    assert exact(seen_twice(giving(charge))) == exact([CHARGE, CHARGE])


class Opaque: ...


class Unknown: ...


@dataclasses.dataclass
class Invoice:
    total: Money


def test_a_converter_teaches_any_other_class(h):
    sk.converter(Money, lambda m: (m.amount, m.currency.code), lambda pair: Money(*pair))

    @sk.action
    def double(invoice: Invoice) -> Money:
        return invoice.total * 2

    class Billing(sk.Workflow):
        owed: dict[str, Money] = sk.state_field(factory=dict)

        def run(self, total: Money):
            self.owed["a"] = double(Invoice(total))
            sk.wait_until(lambda: "b" in self.owed)
            return sum(self.owed.values())

        @sk.signal
        def add(self, amount: Money) -> None:
            self.owed["b"] = amount

    run = Billing.handle().start(Money("1.10", "EUR"))
    run.signal(Billing.add, Money(1, "EUR"))
    assert run.result() == Money(Decimal("3.20"), "EUR")
    with pytest.raises(sk.ArgumentError, match="total should be Money"):
        Billing.handle().start(5)


@attrs.define
class Statement:
    invoices: list[Invoice]
    pin: str = attrs.field(default="1234", repr=False)
    earlier: "Statement | None" = None


def test_such_classes_cross_messages_and_can_be_typed_and_shown(h):
    sk.converter(Money, lambda m: (m.amount, m.currency.code), lambda pair: Money(*pair))
    sk.converter(Opaque, vars, lambda _: Opaque())
    statement = Statement([Invoice(Money("1.10", "EUR"))], earlier=Statement([]))

    sent = json.loads(json.dumps(values.sendable(statement, ["json"])))
    assert values.rebuilt(Statement | None, sent) == statement
    typed = entering.Text('{"invoices": [{"total": ["1.10", "EUR"]}], "earlier": {"invoices": []}}')
    assert entering.value(Statement, typed) == statement
    with pytest.raises(sk.ArgumentError, match=r"invoices\.0\.total.*converter Money"):
        entering.value(Statement, entering.Text('{"invoices": [{"total": ["1", "??"]}]}'))
    shown = {"invoices": [], "pin": "***", "earlier": None}
    assert plain([statement.earlier, Opaque()]) == [shown, {}]


def test_a_converter_for_a_builtin_is_refused():
    with pytest.raises(sk.DefinitionError, match="can't be stored yet"):
        sk.converter(Decimal, str, Decimal)


def test_a_state_field_may_be_a_defaultdict(h):
    class Tally(sk.Workflow):
        votes: defaultdict[str, list[int]] = sk.state_field(factory=lambda: defaultdict(list))

        def run(self) -> dict[str, list[int]]:
            self.votes["a"].append(0)
            sk.sleep(1)
            self.votes["c"].append(2)
            return self.votes

        @sk.signal
        def vote(self, name: str) -> None:
            self.votes[name].append(1)

    run = Tally.handle().start()
    run.signal(Tally.vote, "b")
    h.advance(1)
    assert run.result() == {"a": [0], "b": [1], "c": [2]}


@pytest.mark.parametrize(
    ("value", "advice"),
    [
        (Unknown(), "sk.converter(Unknown,"),
        (io.StringIO(), "its contents or its path"),
        (map(str, [1]), "list(...)"),
        (requests.Response(), "its json()"),
        (np.zeros(2), "tolist()"),
        (MultiDict([("a", 1), ("a", 2)]), "getlist()"),
        (threading.Lock(), "only works in this process"),
        (ValueError(), "raise it"),
        (print, "which is code"),
    ],
    ids=lambda part: type(part).__name__,
)
def test_a_refusal_has_advice_for_that_value(h, value, advice):
    give = giving({"part": value})

    @sk.workflow
    def fetch() -> None:
        give()

    assert_blocked(fetch.handle().start_inline(), "result['part']", advice)
