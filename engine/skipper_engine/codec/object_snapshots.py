"""Remembers which objects a value is made of and what each holds, to see or undo a change."""

from collections import Counter, abc, deque
from collections.abc import Callable, Container, Iterable
from contextlib import suppress
from enum import Enum
from functools import cached_property, lru_cache
from types import MemberDescriptorType, SimpleNamespace
from typing import Any

from skipper_engine import app_code
from skipper_engine.codec.converters import converter_of
from skipper_engine.codec.layouts import layout_of
from skipper_engine.codec.trees import PLAIN_TREES

# The keys that lead from a value to one of its objects, as text.
Path = tuple[str, ...]

_SEQUENCES = (list, tuple, deque)
_FLAT = (set, bytearray)


class ObjectSnapshot:
    """A record of what each object in a value held at one moment, keyed by the objects' ids."""

    def __init__(self, value: Any, apart_from: Container[int] = ()) -> None:
        self.value = value
        self.held: dict[int, tuple[Any, Any]] = {}
        self.paths: dict[int, Path] = {}
        self.appearances: Counter[int] = Counter()
        pending: list[tuple[Any, Path]] = [(value, ())] if has_parts(type(value)) else []
        for one, path in pending:
            self.appearances[id(one)] += 1
            if id(one) not in self.held and id(one) not in apart_from:
                parts = parts_of(one)
                self.held[id(one)], self.paths[id(one)] = (one, parts), path
                pending += [(part, (*path, str(key))) for key, part in objects_in(parts)]

    def restore(self) -> None:
        for one, parts in self.held.values():
            fill(one, parts)

    def is_intact(self) -> bool:
        return all(_are_the_same(parts_of(one), parts) for one, parts in self.held.values())


def _are_the_same(parts: Any, others: Any) -> bool:
    if isinstance(parts, _FLAT) or len(parts) != len(others):
        return bool(len(parts) == len(others) and parts == others)
    pairs = zip(keyed(parts), keyed(others), strict=True)
    return all(key == other_key and part is other for (key, part), (other_key, other) in pairs)


def parts_of(value: Any) -> Any:
    """Gives a shallow copy of what the object holds, as a list, a dict, a set or bytes."""
    if isinstance(value, _SEQUENCES):
        return list(value)
    if isinstance(value, (dict, *_FLAT)):
        return dict(value.items()) if isinstance(value, dict) else value.copy()
    cls, held = type(value), getattr(value, "__dict__", {}).items()
    parts = {n: part for n, part in held if not isinstance(getattr(cls, n, None), cached_property)}
    for name, slot in _slots(cls).items():
        with suppress(AttributeError):
            parts[name] = slot.__get__(value)
    return parts


def fill(value: Any, parts: Any) -> Any:
    """Make the value hold these parts, and no others. A tuple stays as it is.

    It changes no more than it must, because the code may be in the middle of a loop over it.
    """
    if isinstance(value, tuple) or _are_the_same(parts_of(value), parts):
        return value
    if isinstance(value, deque) and len(value) == len(parts):
        for at, part in enumerate(parts):
            value[at] = part
    elif isinstance(value, list | deque | bytearray):
        value.clear()
        value.extend(parts)
    elif isinstance(value, set):
        value.symmetric_difference_update(value ^ parts)
    elif isinstance(value, dict):
        if list(value) != list(parts):
            value.clear()
        for key, part in parts.items():
            value[key] = part
    else:
        slots = _slots(type(value))
        getattr(value, "__dict__", {}).clear()
        for name, part in parts.items():
            if name in slots:
                slots[name].__set__(value, part)
            else:
                vars(value)[name] = part
    return value


def keyed(parts: Any) -> Iterable[tuple[Any, Any]]:
    return enumerate(parts) if type(parts) is list else parts.items() if type(parts) is dict else ()


def objects_in(parts: Any) -> list[tuple[Any, Any]]:
    """Gives the parts that have parts of their own, with their keys."""
    if PLAIN_TREES.issuperset(map(type, parts.values() if type(parts) is dict else parts)):
        return []
    return [(key, part) for key, part in keyed(parts) if has_parts(type(part))]


def _is_made_of_parts(cls: type) -> bool:
    if issubclass(cls, (*_SEQUENCES, *_FLAT, dict, SimpleNamespace)):
        return True
    # A handler may change a stand-in of a container too, and that has to be put back.
    is_mutable = issubclass(cls, abc.MutableMapping | abc.MutableSequence | abc.MutableSet)
    is_record = bool(layout_of(cls) or app_code.owns_module(cls.__module__)) or (
        bool(is_mutable or converter_of(cls)) and cls.__dictoffset__ != 0
    )
    return is_record and not issubclass(cls, Enum | type)


def _slots_of(cls: type) -> dict[str, Any]:
    members = (item for base in cls.__mro__ for item in vars(base).items())
    return {n: m for n, m in members if type(m) is MemberDescriptorType and n != "__dict__"}


has_parts: Callable[[type], bool] = lru_cache(maxsize=4096)(_is_made_of_parts)
_slots: Callable[[type], dict[str, Any]] = lru_cache(maxsize=4096)(_slots_of)
