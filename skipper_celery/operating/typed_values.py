"""This module reads the dates, times and amounts that people type, or says which form it wants.

pydantic would take 20270201 for seconds since 1970, so nothing of these kinds is left to it.
"""

import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from math import inf
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin

import pydantic

from skipper_celery.operating import notation
from skipper_engine.codec import bare, class_hints, converter_of, is_typed_dict, record_fields
from skipper_engine.errors import ArgumentError

_PLAIN_NUMBER = re.compile(r"[-+]?(\d+(_\d+)*(\.\d*)?|\.\d+)([eE][-+]?\d{1,4})?", re.ASCII)
# With three digits after it, a comma may as well set off the thousands.
_DECIMAL_COMMA = re.compile(r"[-+]?\d+,\d{1,2}", re.ASCII)
_CLOCK = re.compile(r"\d{1,2}:\d\d(:\d\d(\.\d+)?)?(Z|[-+]\d\d:?\d\d)?", re.ASCII)
_DURATION = pydantic.TypeAdapter(timedelta)


def _amount(text: str) -> Decimal:
    text = text.replace(",", ".") if _DECIMAL_COMMA.fullmatch(text) else text
    if not _PLAIN_NUMBER.fullmatch(text):
        raise ValueError
    return Decimal(text)


def _float(text: str) -> float:
    if abs(number := float(_amount(text))) == inf:
        raise OverflowError
    return number


def _whole_number(text: str) -> int:
    if not text.isascii():
        raise ValueError
    return int(text)


def _date(text: str) -> date:
    if not re.fullmatch(notation.DATE, text):
        raise ValueError
    return notation.moment(text).date()


def _naive(text: str) -> datetime:
    if (moment := notation.moment(text, zone=None)).tzinfo:
        raise ValueError
    return moment


def _clock_time(text: str) -> time:
    if not _CLOCK.fullmatch(text):
        raise ValueError
    return time.fromisoformat(text if text[2] == ":" else f"0{text}")


def _length(text: str) -> timedelta:
    if re.fullmatch(r"-?P.+|\d+:\d\d:\d\d(\.\d+)?", text):
        return _DURATION.validate_python(text if ":" not in text[:2] else f"0{text}")
    return notation.age(text)


_A_MOMENT = "a time such as 2030-01-31 09:00, which is in UTC, or 2030-01-31T09:00+01:00"
_A_DATE = "a date such as 2030-01-31, with the year first"
_AN_AMOUNT = "a number such as 1049.90, with no currency and nothing between the thousands"
# By type: what reads its text, and the form to ask for.
_READERS: dict[Any, tuple[Callable[[str], Any], str]] = {
    int: (_whole_number, "a whole number in plain digits, such as 1050"),
    float: (_float, _AN_AMOUNT),
    Decimal: (_amount, _AN_AMOUNT),
    time: (_clock_time, "a time of day such as 09:00 or 21:30:15"),
    timedelta: (_length, "a duration with its unit, such as 90s, 15m, 12h, 30d or PT1H30M"),
    pydantic.NaiveDatetime: (_naive, "a time with no zone, such as 2030-01-31 09:00"),
    **dict.fromkeys((date, pydantic.PastDate, pydantic.FutureDate), (_date, _A_DATE)),
    **dict.fromkeys(
        (datetime, pydantic.AwareDatetime, pydantic.PastDatetime, pydantic.FutureDatetime),
        (lambda text: notation.moment(text, zone=UTC), _A_MOMENT),
    ),
}
_NUMBERS = (int, float, Decimal, timedelta)


def read(hint: Any, sent: Any, is_typed: bool = False) -> Any:
    """Return `sent` with its dates, times and amounts read, however deep in JSON they are.

    In JSON a number has no quotes. Only text that `is_typed` into a field may stand for one.
    """
    kinds = [kind for kind in _members(hint) if kind is not NoneType]
    if isinstance(sent, dict):
        tables = [_fields_of(kind) for kind in kinds]
        pairs = [get_args(kind) for kind in kinds if _takes(kind, Mapping)]
        keys, items = ([pair[n] for pair in pairs if len(pair) == 2] for n in (0, 1))
        hints = {key: [*items, *(one[key] for one in tables if key in one)] for key in sent}
        return {
            _at(key, keys, key, is_typed=True): _at(key, hints[key], item)
            for key, item in sent.items()
        }
    if isinstance(sent, list):
        shapes = [[part for part in get_args(kind) if part is not Ellipsis] for kind in kinds]
        shapes = [parts for parts in shapes if parts and len(parts) in (1, len(sent))]
        return [_at(n, [p[n % len(p)] for p in shapes], item) for n, item in enumerate(sent)]
    readable = [kind for kind in kinds if isinstance(kind, type) and kind in _READERS]
    if not readable or any(_is_taken_as_it_is(kind, sent) for kind in kinds):
        return sent
    return _scalar(readable, sent, is_typed)


def _members(hint: Any) -> list[Any]:
    """A list of annotations stands for their union."""
    hint = hint if isinstance(hint, list) else bare(hint)
    if isinstance(hint, list) or get_origin(hint) in (Union, UnionType):
        parts = hint if isinstance(hint, list) else get_args(hint)
        return [member for part in parts for member in _members(part)]
    return [hint]


def _takes(kind: Any, base: type) -> bool:
    cls = get_origin(kind) or kind
    return isinstance(cls, type) and issubclass(cls, base)


def _is_taken_as_it_is(kind: Any, sent: Any) -> bool:
    """Whether another member of a union is plainly meant."""
    if get_origin(kind) is Literal:
        return sent in get_args(kind)
    if _takes(kind, Enum):
        return any(sent in (name, one.value) for name, one in kind.__members__.items())
    return kind in (Any, object) or (kind is type(sent) and kind not in _READERS)


def _scalar(kinds: list[Any], sent: Any, is_typed: bool) -> Any:
    if type(sent) in (int, float, Decimal):
        if any(kind in _NUMBERS for kind in kinds) and abs(sent) != inf:
            return sent
    elif not isinstance(sent, str) or (not is_typed and {*kinds} <= {int, float}):
        return sent
    for kind in kinds:
        with suppress(ValueError, OverflowError):
            return _READERS[kind][0](str(sent).strip())
    wanted = ", or ".join(dict.fromkeys(_READERS[kind][1] for kind in kinds))
    raise ArgumentError(f"{str(sent)[:60]!r} can't be read for certain. Write {wanted}.")


def _at(key: object, hint: Any, sent: Any, is_typed: bool = False) -> Any:
    try:
        return read(hint, sent, is_typed)
    except ArgumentError as error:
        raise ArgumentError(f"{key}: {error}") from None


def _fields_of(cls: Any) -> dict[str, Any]:
    if not isinstance(cls, type) or converter_of(cls):
        return {}
    if issubclass(cls, pydantic.BaseModel):
        fields = cls.model_fields.items()
        return {key: info.annotation for name, info in fields for key in _keys_of(name, info)}
    return class_hints(cls) if is_typed_dict(cls) or record_fields(cls) is not None else {}


def _keys_of(name: str, info: Any) -> list[str]:
    aliases = getattr(info.validation_alias, "choices", [info.validation_alias])
    return [key for key in (name, info.alias, *aliases) if isinstance(key, str)]
