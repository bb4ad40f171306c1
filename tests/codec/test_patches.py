"""A recorded change, applied to the old value, gives the new one."""

import random
from collections import Counter, OrderedDict, deque
from dataclasses import dataclass
from typing import Any

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel

from skipper_engine.codec import blob, diff, patch
from skipper_engine.codec.trees import Reader
from skipper_engine.codec.values import ValueCodec
from tests.codec.helpers import KEYS, VALUES, exact


@dataclass(frozen=True)
class Cart:
    lines: Any
    owner: str = "someone"


@dataclass(eq=False)
class Token:
    n: int


class Ledger(BaseModel):
    lines: Any


CODEC = ValueCodec("value", Any, [Cart, Token, Ledger])
NUMBERS = list(range(1000, 3000))
BITS = random.Random(0).choices([0, 1], k=2000)
ROWS = [{"id": n, "note": "x" * 100} for n in range(50)]
# Makes a patch smaller than the whole value, so that it is chosen.
PAD = "p" * 300


def checked_patch(old, new):
    """The stored patch, after trying it on a value that someone else holds and on a free one."""
    stored = blob.pack(diff.diff(CODEC.tree(old), CODEC.tree(new)))
    held = CODEC.decode(CODEC.encode(old))
    for holder in ([held], [CODEC.decode(CODEC.encode(old))]):
        if change := blob.unpack(stored):
            patch.apply(holder, 0, change, Reader(CODEC.classes))
        assert exact(holder[0]) == exact(new)
    assert exact(held) == exact(old)
    return stored


@given(VALUES, VALUES)
@pytest.mark.slow
def test_any_two_values(old, new):
    for wrap in (lambda v: v, lambda v: {"k": [PAD, Cart(v)], "pad": PAD}):
        checked_patch(wrap(old), wrap(new))


FEW = st.lists(st.sampled_from([0, 1, 1.0, True, "a" * 40, "a" * 50, (PAD, 1), (PAD, 2)]))


@settings(max_examples=300)
@given(FEW, FEW, FEW, st.sampled_from([list, tuple, deque]), st.booleans())
def test_sequences(old, shared, new, kind, slides):
    shared = [PAD, *shared]
    checked_patch(kind(old + shared), kind(shared + new if slides else new + shared + old))


@settings(max_examples=150)
@given(st.lists(KEYS, min_size=1, max_size=6), st.data())
@pytest.mark.slow
def test_mappings_and_sets(keys, data):
    pairs = st.lists(st.tuples(st.sampled_from(keys), FEW))
    old, new = ({PAD: PAD} | dict(data.draw(pairs)) for _ in range(2))
    for kind in (dict, OrderedDict, Counter, set, frozenset):
        checked_patch(kind(old), kind(new))


@pytest.mark.parametrize("make", [lambda: float("nan"), lambda: Token(1)])
def test_keys_that_equal_only_themselves(make):
    checked_patch({PAD, make()}, {PAD})
    checked_patch({PAD, make()}, {PAD, make(), make()})
    checked_patch({PAD: 0, make(): 1}, {PAD: 0})
    checked_patch({PAD: 0, make(): 1}, {PAD: 0, make(): 2})
    checked_patch({PAD: 0, make(): 1}, {PAD: 0, make(): 1, make(): 2})


SMALL_CHANGES = {
    "list": (NUMBERS, [*NUMBERS, 1]),
    "tuple": (tuple(NUMBERS), (*NUMBERS, 1)),
    "dict": (dict.fromkeys(NUMBERS), dict.fromkeys([*NUMBERS, 1])),
    "dict, oldest dropped": (dict.fromkeys(NUMBERS), dict.fromkeys([*NUMBERS[1:], 1])),
    "set": (set(NUMBERS), {*NUMBERS, 1}),
    "string": ("x" * 5000, "x" * 5000 + "y"),
    "deque": (deque(NUMBERS), deque([*NUMBERS, 1])),
    "full deque": (deque(BITS, 2000), deque([*BITS, 1], 2000)),
    "dataclass": (Cart(NUMBERS), Cart([*NUMBERS, 1])),
    "model": (Ledger(lines=NUMBERS), Ledger(lines=[*NUMBERS, 1])),
    "list in a dict": ({"k": NUMBERS}, {"k": [*NUMBERS, 1]}),
    "pop front and append": (NUMBERS, [*NUMBERS[1:], 1]),
    "pop front and append, with repeats": (BITS, [*BITS[3:], 1, 0]),
    "pop the middle and append": (NUMBERS, [*NUMBERS[:900], *NUMBERS[901:], 1]),
    "prepend and pop": (NUMBERS, [1, *NUMBERS[:-1]]),
    "change last and append": (ROWS, [*ROWS[:-1], ROWS[-1] | {"id": 0}, {}]),
    "change two, with repeats": ([0] * 2000, [0] * 5 + [1] + [0] * 1990 + [1, 0, 0, 0]),
}


@pytest.mark.parametrize("name", SMALL_CHANGES)
def test_a_small_change_is_a_small_patch(name):
    assert len(checked_patch(*SMALL_CHANGES[name])) < 50


@pytest.mark.slow
def test_many_scattered_changes():
    old = [f"{n:030}" for n in range(30_000)]
    new = [None if n % 2 else item for n, item in enumerate(old)]
    assert len(checked_patch(old, new)) < len(CODEC.encode(new))


@pytest.mark.parametrize(
    ("wrap", "inner"),
    [
        (lambda v: v, lambda v: v),
        (lambda v: {"k": v}, lambda v: v["k"]),
        (lambda v: [0, v], lambda v: v[1]),
        (Cart, lambda v: v.lines),
        (lambda v: Ledger(lines=v), lambda v: v.lines),
    ],
)
def test_a_list_grows_in_place_unless_someone_else_holds_it(wrap, inner):
    holder = {"field": wrap(list(NUMBERS))}
    change = diff.diff(CODEC.tree(wrap(NUMBERS)), CODEC.tree(wrap([*NUMBERS, 1])))
    address = id(inner(holder["field"]))
    patch.apply(holder, "field", change, Reader(CODEC.classes))
    held = inner(holder["field"])
    assert id(held) == address
    patch.apply(holder, "field", change, Reader(CODEC.classes))
    assert (held, inner(holder["field"])) == ([*NUMBERS, 1], [*NUMBERS, 1, 1])
