"""Rebuilds a subclass or a stand-in of a builtin, where an annotation names its class.

A recipe is its plain value, and then whatever else it needs: what a `defaultdict` makes for a
missing key, or the attributes that the class's constructor would not set.
"""

from collections import defaultdict
from contextlib import suppress
from copy import deepcopy
from datetime import date, datetime, time, timedelta
from functools import partial
from typing import Any
from uuid import UUID

from skipper_engine.codec.plain import plain_of

_EMPTY = (list, dict, set, int, float, str, bool, tuple)


def recipe_for(value: Any, plain: Any) -> list[Any] | None:
    """Gives the arguments with which `constructed` makes the same value, if there are any."""
    # It needs nothing more, or a sample of what its factory makes, or its attributes.
    for more in (list, lambda: [[value.default_factory()]], lambda: [_attributes(value)]):
        with suppress(Exception):  # a constructor or a factory may raise anything
            recipe = [plain, *more()]
            if _is_the_same(constructed(type(value), *recipe), value):
                return recipe
    return None


def constructed(cls: Any, plain: Any, more: Any = None) -> Any:
    if isinstance(more, dict):
        return _assembled(cls, plain, more)
    if issubclass(cls, defaultdict):
        return cls(_factory(*more) if more else None, plain)
    if has_its_own_maker(cls):
        return _by_its_own_maker(cls, plain)
    args, kwargs = _arguments(plain)
    return cls(*args, **kwargs)


def has_its_own_maker(cls: type) -> bool:
    """Whether a class method makes it from a plain value, as with Stripe and pendulum."""
    is_a_time = issubclass(cls, datetime) and hasattr(cls, "instance")
    return is_a_time or hasattr(cls, "construct_from")


def _by_its_own_maker(cls: Any, plain: Any) -> Any:
    if isinstance(plain, datetime):
        return cls.instance(plain, None)
    return cls.construct_from(plain, None)


def _arguments(plain: Any) -> tuple[tuple[Any, ...], dict[str, Any]]:
    if isinstance(plain, datetime | time):
        day = (plain.year, plain.month, plain.day) if isinstance(plain, datetime) else ()
        clock = (plain.hour, plain.minute, plain.second, plain.microsecond)
        return (*day, *clock), {"tzinfo": plain.tzinfo, "fold": plain.fold}
    if isinstance(plain, date):
        return (plain.year, plain.month, plain.day), {}
    if isinstance(plain, timedelta):
        return (plain.days, plain.seconds, plain.microseconds), {}
    return (str(plain) if isinstance(plain, UUID) else plain,), {}


def _assembled(cls: Any, plain: Any, attributes: dict[str, Any]) -> Any:
    """Makes an instance without its constructor, whose parameters could be anything."""
    base: Any = type(plain)
    if issubclass(cls, base):
        args, kwargs = _arguments(plain)
        value = base.__new__(cls, *args, **kwargs)
        if base.__init__ is not object.__init__:
            base.__init__(value, *args)
    else:
        value = object.__new__(cls)
    for name, part in attributes.items():
        object.__setattr__(value, name, part)
    return value


def _factory(sample: Any) -> Any:
    is_empty = type(sample) in _EMPTY and not sample
    return type(sample) if is_empty else partial(deepcopy, sample)


def _attributes(value: Any) -> dict[str, Any]:
    state: Any = object.__getstate__(value)
    held, slots = state if isinstance(state, tuple) else (state, None)
    return dict(held or {}) | (slots or {})


def _is_the_same(again: Any, value: Any) -> bool:
    """Compares the attributes and the factory too, which an inherited `==` doesn't see."""
    if has_its_own_maker(type(value)):
        return type(again) is type(value) and bool(plain_of(again) == plain_of(value))
    if isinstance(value, defaultdict):
        mine, theirs = again.default_factory, value.default_factory
        if (mine and [mine()]) != (theirs and [theirs()]):
            return False
    is_equal = type(again) is type(value) and (again == value or again != again)
    return bool(is_equal) and _attributes(again) == _attributes(value)
