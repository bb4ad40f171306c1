"""Finds the plain value that a subclass or a stand-in of a builtin, a number or a time equals.

They are known by what they do, so that no library has to be imported.
"""

import numbers
from collections import Counter, OrderedDict, deque
from collections.abc import Callable, Mapping, MappingView, Sequence, Set
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Any, cast
from uuid import UUID

NOT_PLAIN: Any = object()


def _datetime(value: Any) -> datetime:
    day = date(value.year, value.month, value.day)
    return datetime.combine(day, _time(value))


def _time(value: Any) -> time:
    parts = (value.hour, value.minute, value.second, value.microsecond, value.tzinfo)
    return time(*parts, fold=value.fold)


def _timedelta(value: Any) -> timedelta:
    # A subclass may give these three names another meaning.
    parts = (vars(timedelta)[name].__get__(value) for name in ("days", "seconds", "microseconds"))
    return timedelta(*parts)


Ways = tuple[Callable[[Any], Any], ...]
# For the first type that a value is an instance of, the ways to make the plain one. A subclass may
# override a conversion, as an enum does with `str`, and a proxy has nothing but its conversions.
_WAYS: dict[Any, Ways] = {
    str: (str.__str__, str),
    bytes: (bytes,),
    bool: (bool,),
    int: (int.__int__, int),
    float: (float.__float__, float),
    complex: (complex,),
    Decimal: (Decimal, lambda value: Decimal(str(value))),
    UUID: (lambda value: UUID(int=value.int),),
    datetime: (_datetime,),
    date: (lambda value: date(value.year, value.month, value.day),),
    time: (_time,),
    timedelta: (_timedelta,),
    OrderedDict: (lambda value: OrderedDict(value.items()),),
    Counter: (lambda value: Counter(dict(value.items())),),
    frozenset: (frozenset,),
    deque: (lambda value: deque(value, value.maxlen),),
    bytearray: (bytearray,),
    memoryview: (bytes,),
    numbers.Integral: (int,),
    Mapping: (lambda value: dict(value.items()),),
    Set: (set,),
    Sequence: (list, tuple, str),
}


def plain_of(value: Any) -> Any:
    """Gives a plain value that equals this one, or NOT_PLAIN. It converts only the outer part."""
    if is_array_scalar(type(value)):
        item = value.item()
        # For a time in nanoseconds NumPy gives a bare count, and for a long double itself.
        is_a_count = value.dtype.kind in "mM" and type(item) is int
        return NOT_PLAIN if is_a_count or type(item) is type(value) else item
    if isinstance(value, MappingView):  # as a set it would have another order in each process
        return list(cast(Any, value))
    if values_of := _all_values_method(value):
        # As a dict of lists it would answer `form["email"]` with a list.
        is_simple = all(len(values_of(key)) == 1 for key in value)
        return dict(value.items()) if is_simple else NOT_PLAIN
    for way in next((ways for cls, ways in _WAYS.items() if isinstance(value, cls)), ()):
        try:
            if _is_equal(value, plain := way(value)):
                return plain
        except TypeError:
            continue
    if hasattr(type(value), "casefold"):  # a lazy string
        # One that picks its plural when it is formatted has no text until then.
        is_text = value == (text := str.__str__(str(value))) and bool(value) == bool(text)
        return text if is_text else NOT_PLAIN
    return value.to_dict() if _is_a_record_of_an_sdk(type(value)) else NOT_PLAIN


def may_be_plain(cls: type) -> bool:
    """Whether instances are plain values, or can be expected to equal one."""
    return issubclass(cls, tuple(_WAYS)) or is_array_scalar(cls) or hasattr(cls, "casefold")


def is_array_scalar(cls: type) -> bool:
    return any((base.__module__, base.__name__) == ("numpy", "generic") for base in cls.__mro__)


def _all_values_method(value: Any) -> Any:
    """Gives the method by which a mapping such as a form's data lists all values for a key."""
    names = (name for name in ("getlist", "getall") if hasattr(type(value), name))
    return next((getattr(value, name) for name in names if isinstance(value, Mapping)), None)


def _is_a_record_of_an_sdk(cls: type) -> bool:
    """Whether it is read as a dict is, and gives one. A table does too, but would lose shape."""
    is_keyed = all(hasattr(cls, name) for name in ("to_dict", "__getitem__", "__contains__"))
    return is_keyed and not hasattr(cls, "__array__")


def _is_equal(value: Any, plain: Any) -> bool:
    if hasattr(plain, "__len__") and len(plain) != len(value):
        return False
    is_not_a_number = isinstance(plain, float | Decimal) and plain != plain
    return is_not_a_number or bool(value == plain)
