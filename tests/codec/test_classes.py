"""Values whose classes come from annotations."""

import enum
import sys
from dataclasses import dataclass, field
from datetime import datetime
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Generic, Literal, NamedTuple, NewType, TypedDict, TypeVar

import pydantic
import pytest
from pydantic import BaseModel, ConfigDict, Field, HttpUrl, PrivateAttr, RootModel

from skipper_engine.codec import blob, tags
from skipper_engine.codec.signatures import Signature
from skipper_engine.codec.values import ValueCodec, for_display
from skipper_engine.errors import CodecError
from skipper_engine.limits import NESTING
from tests.codec.helpers import back, exact, module

T = TypeVar("T")


class Colour(enum.StrEnum):
    RED = "red"


class Level(enum.IntEnum):
    LOW = 1

    @classmethod
    def _missing_(cls, value):
        made = int.__new__(cls, value)
        made._name_, made._value_ = "OTHER", value
        return made


class Rights(enum.Flag):
    READ = 1
    ALL_THE_REST = 2**70


@dataclass(frozen=True, slots=True)
class Card:
    amount: Decimal


@dataclass(frozen=True)
class Cash:
    amount: Decimal


@dataclass(frozen=True)
class Coins(Cash):
    count: int = 0


@dataclass
class Box(Generic[T]):
    item: T


@dataclass
class Taxed:
    cents: int

    def __post_init__(self):
        self.cents *= 2
        self.note = f"{self.cents} with tax"


@dataclass
class Node:
    next: "Node | None" = None


@dataclass
class Basket(list):
    owner: str = ""


class Stamped:
    __slots__ = ("stamp",)


@dataclass(slots=True)
class Letter(Stamped):
    text: str


@pydantic.dataclasses.dataclass
class Checked:
    count: int = Field(default=1, gt=0)
    names: list[str] = field(default_factory=list)


class Point(NamedTuple):
    x: Card
    y: int = 0


class Entry(TypedDict):
    paid: Card


class Customer(BaseModel):
    model_config = ConfigDict(extra="allow")
    name: str = Field(alias="fullName")
    site: HttpUrl | None = None
    since: datetime | None = None
    hidden: int = Field(0, exclude=True)
    _visits: list[int] = PrivateAttr(default_factory=list)

    @pydantic.field_validator("name")
    @classmethod
    def greet(cls, name):
        return f"Dear {name}"


class Page(BaseModel, Generic[T]):
    items: list[T]


class Cards(RootModel[list[Card]]):
    pass


class Plain(BaseModel):
    model_config = ConfigDict(use_enum_values=True, frozen=True)
    colour: Colour


ONE = Decimal("1.00")


@pytest.mark.parametrize(
    ("hint", "value"),
    [
        (list[Card | Cash], [Cash(ONE), Card(ONE)]),
        (Cash, Coins(ONE, 3)),
        (dict[Card, set[Colour]], {Card(ONE): {Colour.RED}}),
        (Box[Card], Box[Card](Card(ONE))),
        (TypeVar("Paid", bound=Cash), Coins(ONE)),
        (Node, Node(Node())),
        (Checked, Checked("2", ["a"])),
        (Point, Point(Card(ONE))),
        (Entry, {"paid": Card(ONE)}),
        (list[Colour | str | Level | int], [Colour.RED, "red", Level.LOW, 1]),
        (list[Rights], [Rights(0), Rights.READ, Rights.READ | Rights.ALL_THE_REST]),
        (Literal[Colour.RED, "x"], Colour.RED),
        (Annotated[NewType("Paid", Card), "note"], Card(ONE)),
        (Page[Card], Page[Card](items=[Card(ONE)])),
        (Page[Card], Page(items=[Card(ONE)])),
        (Cards, Cards([Card(ONE)])),
        (Plain, Plain(colour=Colour.RED)),
        (Path, Path("/a/b")),
        (float, 1),
    ],
)
def test_a_value_comes_back_exactly(hint, value):
    again = back(value, hint)
    assert again == value
    assert exact(again) == exact(value)


def test_constructors_do_not_run_again():
    assert vars(back(Taxed(5), Taxed)) == {"cents": 10, "note": "10 with tax"}


def test_a_slot_that_is_no_field_is_kept():
    letter = Letter("hello")
    letter.stamp = 3
    assert back(letter, Letter).stamp == 3


def test_a_model_comes_back_whole():
    given = {"site": "https://shop.example/a?b", "since": "2024-01-01T10:00+02:00", "vip": (1,)}
    customer = Customer(fullName="Ann", hidden=4, **given)
    customer._visits.append(7)
    again = back(customer, Customer)
    assert again == customer
    assert (again.name, again.hidden, again.vip, again._visits) == ("Dear Ann", 4, (1,), [7])
    assert again.model_dump_json(exclude_unset=True) == customer.model_dump_json(exclude_unset=True)


def test_instances_nest_as_deeply_as_lists():
    node = None
    for _ in range(NESTING):
        node = Node(node)
    assert back(node, Node) == node
    with pytest.raises(CodecError, match="nested more than 100"):
        back(Node(node), Node)


@pytest.mark.parametrize(
    ("hint", "value", "message"),
    [
        (list[Card], [Card(ONE), Cash(ONE)], "value[1] is a Cash, which no annotation"),
        (list[Card], [Card(1.5)], "value[0].amount should be Decimal, not float"),
        (Entry, {"paid": 1}, "value['paid'] should be Card, not int"),
        (Literal["a"], "b", "value should be one of ['a']"),
        (tuple[int, str], (1,), "value should have 2 items"),
        (Box, Box({"k": object()}), "value.item['k'] is a object"),
        (list[Basket], [Basket()], "value[0] is a Basket, a dataclass that extends a builtin"),
        (list[Level], [Level(9)], "value[0] is <Level.OTHER: 9>, which is not one of"),
    ],
)
def test_a_refusal_comes_before_storing_and_gives_the_path(hint, value, message):
    with pytest.raises(CodecError) as caught:
        ValueCodec("value", hint).checked(value)
    assert str(caught.value).startswith(message)


PRELUDE = """
from __future__ import annotations
import enum
from dataclasses import dataclass
from typing import NamedTuple
from pydantic import BaseModel
"""
KINDS = ["@dataclass\nclass Order:", "class Order(BaseModel):", "class Order(NamedTuple):"]


@pytest.fixture
def release(monkeypatch):
    return lambda name, source: module(monkeypatch, name, PRELUDE + source)


@pytest.mark.parametrize("kind", KINDS)
def test_a_class_can_move_and_gain_and_lose_fields(release, kind):
    old = release("old", f"class Gone(enum.Enum): A = 1\n{kind}\n id: int\n gone: Gone")
    new = release("new", f"{kind}\n note: str = 'none'\n" + " id: int = 0")
    stored = ValueCodec("value", old.Order).encode(old.Order(id=7, gone=old.Gone.A))
    assert exact(ValueCodec("value", new.Order).decode(stored)) == exact(new.Order(id=7))
    assert for_display(stored) == {"id": 7, "gone": "A"}


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("@dataclass\nclass Order:\n id: int\n due: int", r"value\.due was not stored"),
        ("@dataclass\nclass Order:\n id: str", r"value\.id should be str, not int"),
        ("class Order(enum.Enum): A = 1", "another kind of class"),
        ("@dataclass\nclass Sale:\n id: int\nOrder = Sale", "__stored_name__ = 'Order'"),
    ],
)
def test_a_change_that_does_not_fit_is_refused(release, source, message):
    stored = blob.pack([tags.OBJECT, "Order", {"id": 7}])
    with pytest.raises(CodecError, match=message):
        ValueCodec("value", release("new", source).Order).decode(stored)


def test_a_renamed_class_can_keep_its_stored_name(release):
    new = release("new", "@dataclass\nclass Sale:\n __stored_name__ = 'Order'\n id: int")
    stored = blob.pack([tags.OBJECT, "Order", {"id": 7}])
    assert ValueCodec("value", new.Sale).decode(stored) == new.Sale(7)


def test_a_new_private_attribute_is_not_shared(release):
    new = release("new", "class Order(BaseModel):\n _seen: list = []")
    codec, stored = ValueCodec("value", new.Order), blob.pack([tags.OBJECT, "Order", {}])
    codec.decode(stored)._seen.append(1)
    assert codec.decode(stored)._seen == []


def test_enum_members_are_kept_by_name(release):
    old, new, newer = (
        release(names, f"State = enum.Enum('State', '{names}')") for names in ("A,B", "B,A", "A")
    )
    stored = ValueCodec("value", old.State).encode(old.State.B)
    assert ValueCodec("value", new.State).decode(stored) is new.State.B
    with pytest.raises(CodecError, match=r"State\.B, which is gone"):
        ValueCodec("value", newer.State).decode(stored)


def test_two_classes_of_one_name_are_never_confused(release):
    one, other = (release(name, "@dataclass\nclass Order: pass") for name in "ab")
    for order in (one.Order(), other.Order()):
        assert type(back(order, one.Order | other.Order)) is type(order)
    with pytest.raises(CodecError, match="could be any of"):
        ValueCodec("value", one.Order | other.Order).decode(
            ValueCodec("value", one.Order).encode(one.Order())
        )
    with pytest.raises(CodecError, match="no annotation"):
        back(other.Order(), one.Order)


def test_string_annotations(release):
    made = release(
        "made",
        """
@dataclass
class Order:
    lines: list[Line]
    client: OnlyForTypeCheckers = None

@dataclass
class Line:
    count: int

def outer():
    @dataclass
    class Local:
        count: int
    def inner(order: Order, note: "free text") -> Local:
        return Local(1)
    return inner
""",
    )
    inner, order = made.outer(), made.Order([made.Line(1)])
    signature = Signature("inner", inner)
    assert signature.decode(signature.encode((order, 1), {})).args == (order, 1)
    assert back(inner(order, 1), signature.hints["return"]) == inner(order, 1)


def test_aliases(release):
    source = """
from typing import TypeVar
from typing_extensions import TypeAliasType
Tree, Many, Unknown = TypeAliasType("Tree", list), list, list
@dataclass
class Leaf:
    n: int
Tree = TypeAliasType("Tree", list[Leaf | list[Leaf]])
"""
    if sys.version_info >= (3, 12):
        source += "type Tree = Leaf | list[Tree]\ntype Many[T] = list[T]\ntype Unknown = Missing"
    made = release("made", source)
    tree = [made.Leaf(1), [made.Leaf(2)]]
    assert back(tree, made.Tree) == tree
    assert back(tree[1], made.Many[made.Leaf]) == tree[1]
    assert back([1], made.Unknown) == [1]
    with pytest.raises(CodecError, match=r"value\[0\] should be"):
        back([1], made.Tree)


@pytest.mark.parametrize("tag", [tags.OBJECT, tags.ENUM, tags.ADAPTED])
def test_decoding_never_imports(tag, tmp_path, monkeypatch):
    (tmp_path / "bait.py").write_text("class Order: pass")
    monkeypatch.syspath_prepend(tmp_path)
    for name in ("bait", "bait.Order", "bait:Order"):
        with pytest.raises(CodecError, match="no annotation"):
            ValueCodec("value", Card).decode(blob.pack([tag, name, {}]))
    assert "bait" not in sys.modules
