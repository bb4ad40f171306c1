"""Records, models and the subclasses that an annotation names come back as they were."""

import dataclasses
import ipaddress
import pathlib
import re
from collections import defaultdict
from decimal import Decimal
from fractions import Fraction
from typing import Any, NamedTuple
from zoneinfo import ZoneInfo

import attrs
import pendulum
import pydantic
import pytest
import stripe

from tests.ordinary.parts import CHARGE, Sku, Tier, giving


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


@pytest.mark.slow
def test_generic_classes_read_in_a_process_that_has_not_spelt_them_out(python):
    assert python(GENERICS, "0").startswith("WAITING")
    assert python(GENERICS, "120") == "COMPLETED None True"
