"""Stored bytes that were made to take more memory than anything that the encoder writes."""

import struct
import tracemalloc
from contextlib import contextmanager, suppress
from types import SimpleNamespace

import pytest
import zstandard
from pydantic import BaseModel, ConfigDict
from pydantic_core import core_schema

from skipper_engine.codec import blob, diff, failures, tags
from skipper_engine.codec.bounds import MOST_ITEMS
from skipper_engine.codec.values import ValueCodec
from skipper_engine.errors import CodecError
from skipper_engine.limits import MIB, VALUE_BYTES
from skipper_engine.steps.fields import Fields
from tests.codec.test_blobs import envelope

# Some 40 MiB as a list: enough to show, and no harm if it is built.
RANGE = [tags.RANGE, 0, MIB, 1]


class Open(BaseModel):
    model_config = ConfigDict(extra="allow")


class Rows(list):
    @classmethod
    def __get_pydantic_core_schema__(cls, source, handler):
        return core_schema.no_info_after_validator_function(cls, handler(list[list[int]]))


def array(item, count):
    return b"\xdd" + struct.pack(">I", count) + item * count


@contextmanager
def at_most(size):
    tracemalloc.start()
    try:
        yield
        assert tracemalloc.get_traced_memory()[1] < size
    finally:
        tracemalloc.stop()


def install(changes, **values):
    codecs = {name: ValueCodec(name) for name in values}
    fields = Fields(codecs, {name: name for name in values}, SimpleNamespace(**values))
    fields.install(changes)
    return fields.values


def decode(tree):
    return ValueCodec("value", also=[Open, Rows]).decode(blob.pack(tree))


def revive(error, **entries):
    flat = blob.unpack(failures.encode(error))
    flat.pop("group", None)
    return failures.decode(blob.pack(flat | entries))


READERS = {
    "blob": lambda packed: blob.unseal(envelope(zstandard.compress(b"\x81\xa1a" + packed)), "x"),
    "value": ValueCodec("value").decode,
    "change": lambda packed: install(b"\x81\xa1a\x92\x00" + packed, a=None),
}


@pytest.mark.parametrize("read", READERS.values(), ids=READERS)
def test_too_many_items_are_refused_before_they_are_built(read):
    packed = array(b"\x80", MOST_ITEMS)
    with at_most(6 * len(packed)), pytest.raises(CodecError, match="items"):
        read(packed)


def test_items_are_counted_through_arrays_and_maps(monkeypatch):
    monkeypatch.setattr("skipper_engine.codec.bounds.MOST_ITEMS", 10)
    monkeypatch.setattr(blob, "MOST_ITEMS", 10)
    ten = {"a": [b"\x9f" * 20, {"b": [[], {}]}, None]}
    assert blob.unseal(blob.seal(ten), "x") == ten
    ten["a"][1]["b"][0].append(0)
    with pytest.raises(CodecError, match="10 items"):
        blob.unpack(blob.pack(ten))
    with pytest.raises(CodecError, match="10 items"):
        blob.seal(ten)


@pytest.mark.parametrize("end", [b"", b"\xdd\0", b"\xc1", b"\xc4\x09a"])
def test_long_damaged_data_is_still_a_codec_error(end):
    with pytest.raises(CodecError, match="damaged"):
        blob.unpack(b"\x92" + blob.pack(bytes(MOST_ITEMS)) + end)


def test_a_change_may_hold_the_fullest_value_for_each_field():
    tree = [tags.LIST, *[None] * (VALUE_BYTES - 6)]
    assert len(blob.pack(tree)) == VALUE_BYTES
    changes = blob.pack({name: [diff.REPLACE, tree] for name in ("a", "gone", "b")})
    assert install(changes, a=0, b=0) == {"a": tree[1:], "b": tree[1:]}


def test_an_error_is_no_longer_than_the_encoder_makes_it():
    with pytest.raises(CodecError, match="too long"):
        revive(ValueError(), args=[blob.pack(bytes(MIB))] * 5)


_PROBLEM = {"type": "a", "msg": "b", "input": None, "loc": RANGE}
RANGES = {
    "extend": lambda: install(blob.pack({"a": [diff.EXTEND, RANGE]}), a=[]),
    "splice": lambda: install(blob.pack({"a": [diff.SPLICE, [0, 0, RANGE]]}), a=[]),
    "spliced": lambda: install(blob.pack({"a": [diff.SPLICE]}), a=range(MIB)),
    "members": lambda: install(blob.pack({"a": [diff.MEMBERS, [tags.LIST], RANGE]}), a=set()),
    "unset": lambda: decode([tags.OBJECT, "Open", {}, {"unset": RANGE}]),
    "extra": lambda: decode([tags.OBJECT, "Open", {}, {"extra": RANGE}]),
    "adapted": lambda: decode([tags.ADAPTED, "Rows", [tags.LIST, RANGE]]),
    "args": lambda: revive(ValueError(), attributes={"args": blob.pack(RANGE)}),
    "group": lambda: revive(
        ExceptionGroup("a", [ValueError()]), args=[blob.pack("a"), blob.pack(RANGE)]
    ),
    "location": lambda: revive(
        ValueError(), validation=["a", [{k: blob.pack(v) for k, v in _PROBLEM.items()}]]
    ),
}


@pytest.mark.parametrize("read", RANGES.values(), ids=RANGES)
def test_a_range_in_place_of_items_is_not_spelt_out(read):
    with at_most(4 * MIB), suppress(CodecError):
        read()
