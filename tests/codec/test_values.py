"""Values that need no annotation, and the limits."""

import sys
from datetime import datetime, timedelta, tzinfo
from decimal import Decimal
from zoneinfo import ZoneInfo

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from skipper_engine.codec import blob, tags
from skipper_engine.codec.values import ValueCodec, for_display
from skipper_engine.errors import CodecError
from skipper_engine.limits import MIB, NESTING, VALUE_BYTES
from tests.codec.helpers import VALUES, back, exact

CODEC = ValueCodec("value")
BERLIN = ZoneInfo("Europe/Berlin")


class Elsewhere(tzinfo):
    def utcoffset(self, _):
        return None


@settings(max_examples=200)
@given(VALUES)
@example([Decimal("1.10"), Decimal("-0"), Decimal("1E+3"), Decimal("sNaN")])
@example([datetime(2024, 10, 27, 2, 30, tzinfo=BERLIN, fold=fold) for fold in (0, 1)])
@example([datetime(2024, 3, 31, 2, 30, tzinfo=BERLIN), datetime.min, datetime.max, timedelta.min])
@example({"\ud83d\ude00": "\U0001f600", "": [1, True, 1.0]})
@pytest.mark.slow
def test_a_value_comes_back_exactly(value):
    assert exact(back(value)) == exact(value)


def test_equal_sets_are_stored_alike():
    assert list({0, 8}) != list({8, 0})
    assert CODEC.encode({0, 8}) == CODEC.encode({8, 0})


def test_a_part_that_was_shared_comes_back_as_copies():
    part = [1]
    first, second = back([part, part])
    assert first == second and first is not second


def reads_or_refuses(stored):
    try:
        value = CODEC.decode(stored)
    except CodecError:
        return
    assert exact(back(value)) == exact(value)


@settings(max_examples=200)
@given(VALUES, st.data())
@pytest.mark.slow
def test_mutated_bytes_give_a_value_or_a_codec_error(value, data):
    stored = bytearray(CODEC.encode(value))
    at = data.draw(st.integers(0, len(stored) - 1))
    stored[at : at + data.draw(st.integers(0, 2))] = data.draw(st.binary(max_size=2))
    reads_or_refuses(bytes(stored))


@settings(max_examples=200)
@given(
    st.binary()
    | st.recursive(
        st.integers(-1, 22) | st.text(max_size=3) | st.binary(max_size=3) | st.none(),
        lambda trees: st.lists(trees, max_size=4),
    ).map(blob.pack)
)
@pytest.mark.slow
def test_random_bytes_and_trees_give_a_value_or_a_codec_error(stored):
    reads_or_refuses(stored)


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ({"items": [1, {"tax": object()}]}, "value['items'][1]['tax'] is a object"),
        ((1, lambda: 0), "value[1] is a function"),
        ([datetime(2024, 1, 1, tzinfo=Elsewhere())], "value[0] has the time zone"),
    ],
)
def test_a_refusal_gives_the_path(value, message):
    with pytest.raises(CodecError) as caught:
        CODEC.encode(value)
    assert str(caught.value).startswith(message)


def test_the_size_limit():
    largest = VALUE_BYTES - 5  # msgpack's header
    assert len(back(bytes(largest))) == largest
    for value in (bytes(largest + 1), "\xe9" * (VALUE_BYTES // 2), [0.5] * (VALUE_BYTES // 8)):
        with pytest.raises(CodecError, match=r"^value is over the limit of 4 MiB"):
            CODEC.encode(value)


@pytest.mark.parametrize("wrap", [lambda v: [v], lambda v: {"k": v}, lambda v: {1: v}])
def test_the_nesting_limit(wrap):
    value = 0
    for _ in range(NESTING):
        value = wrap(value)
    assert back(value) == value
    with pytest.raises(CodecError, match="nested more than 100"):
        CODEC.encode(wrap(value))
    with pytest.raises(CodecError, match="nested more than 100"):
        CODEC.decode(blob.pack([tags.LIST, CODEC.tree(value)]))


def test_a_cycle_is_refused():
    value = {}
    value["self"] = [value, value]
    with pytest.raises(CodecError, match="contains itself"):
        CODEC.encode(value)


@pytest.mark.parametrize("leaf", [0, "x" * MIB, 1 << 8 * MIB], ids=["small", "text", "number"])
def test_a_blow_up_of_shared_parts_is_refused_without_walking_it(leaf):
    doubled = leaf
    for _ in range(60):
        doubled = [doubled, doubled]
    calls = []
    for value in (doubled, [leaf] * 5 * MIB, [[leaf] * 4000] * 4000):
        sys.setprofile(lambda frame, event, _: calls.append(1) if event == "call" else None)
        try:
            with pytest.raises(CodecError, match="over the limit"):
                CODEC.tree(value)
        finally:
            sys.setprofile(None)
    assert len(calls) < 50_000


def test_a_type_from_a_newer_release_is_refused_and_can_still_be_shown():
    stored = blob.pack([99, "x"])
    with pytest.raises(CodecError, match="Upgrade"):
        CODEC.decode(stored)
    assert for_display(stored) == stored
