"""Writes and reads the standard library's values that msgpack has no type for."""

from collections.abc import Callable
from datetime import date, datetime, time, timedelta, timezone, tzinfo
from decimal import Decimal
from typing import Any
from uuid import UUID
from zoneinfo import ZoneInfo

from skipper_engine.codec import tags, zones
from skipper_engine.codec.tags import Tree

_EPOCH = datetime(1970, 1, 1)
_MICROSECOND = timedelta(microseconds=1)


def write_int(value: int) -> Tree:
    if -(2**63) <= value < 2**64:
        return value
    return [tags.BIG_INT, value.to_bytes(value.bit_length() // 8 + 1, "big", signed=True)]


def _read_int(tree: Tree) -> int:
    return tree if type(tree) is int else int.from_bytes(tree[1], "big", signed=True)


def _write_span(span: timedelta) -> Tree:
    return write_int(span // _MICROSECOND * 1000)


def _read_span(tree: Tree) -> timedelta:
    return timedelta(microseconds=_read_int(tree) // 1000)


def _write_zone(zone: Any) -> Tree:
    if type(zone) is not timezone:
        return zone and zone.key
    offset = zone.utcoffset(None)
    is_named = zone.tzname(None) != timezone(offset).tzname(None)
    return [_write_span(offset), *([zone.tzname(None)] if is_named else [])]


def _read_zone(tree: Tree) -> tzinfo | None:
    if tree is None:
        return None
    return ZoneInfo(tree) if type(tree) is str else timezone(_read_span(tree[0]), *tree[1:2])


def _write_datetime(value: datetime) -> list[Tree]:
    value = zones.standard(value)
    # The wall clock and not the instant, so that a time in a gap or a fold comes back as it was.
    wall = _write_span(value.replace(tzinfo=None) - _EPOCH)
    return [wall, _write_zone(value.tzinfo), value.fold]


def _read_datetime(wall: Tree, zone: Tree, fold: int) -> datetime:
    return (_EPOCH + _read_span(wall)).replace(tzinfo=_read_zone(zone), fold=fold)


WRITERS: dict[type, Callable[[Any], Tree]] = {
    int: write_int,
    Decimal: lambda v: [tags.DECIMAL, str(v)],
    UUID: lambda v: [tags.UUID, v.bytes],
    datetime: lambda v: [tags.DATETIME, *_write_datetime(v)],
    date: lambda v: [tags.DATE, v.toordinal()],
    time: lambda v: [tags.TIME, *_write_datetime(datetime.combine(_EPOCH, v))],
    timedelta: lambda v: [tags.TIMEDELTA, _write_span(v)],
    complex: lambda v: [tags.COMPLEX, v.real, v.imag],
    bytearray: lambda v: [tags.BYTEARRAY, bytes(v)],
    range: lambda v: [tags.RANGE, *map(write_int, (v.start, v.stop, v.step))],
}

READERS: dict[int, Callable[[list[Tree]], Any]] = {
    tags.BIG_INT: _read_int,
    tags.DECIMAL: lambda t: Decimal(t[1]),
    tags.UUID: lambda t: UUID(bytes=t[1]),
    tags.DATETIME: lambda t: _read_datetime(*t[1:4]),
    tags.DATE: lambda t: date.fromordinal(t[1]),
    tags.TIME: lambda t: _read_datetime(*t[1:4]).timetz(),
    tags.TIMEDELTA: lambda t: _read_span(t[1]),
    tags.COMPLEX: lambda t: complex(t[1], t[2]),
    # Through memoryview, because bytearray() would take a damaged number for a size.
    tags.BYTEARRAY: lambda t: bytearray(memoryview(t[1])),
    tags.RANGE: lambda t: range(*map(_read_int, t[1:4])),
}
