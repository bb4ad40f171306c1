"""Which objects a value is made of, so that a change in place can be told from a replacement."""

from collections import deque
from collections.abc import Callable
from contextlib import suppress
from enum import Enum
from functools import cached_property, lru_cache
from types import MemberDescriptorType, SimpleNamespace
from typing import Any

from skipper_engine import app_code
from skipper_engine.codec.layouts import layout_of
from skipper_engine.codec.trees import PLAIN_TREES

# For an object that was changed in place: its parts that were replaced, as True by their key, or
# that have replaced parts of their own. None stands for an object that was itself replaced.
Kept = dict[str, Any] | None

# A list has this key when its items have moved, so that an index no longer names one object.
_MOVED = "*"
_SEQUENCES = (list, tuple, deque)
_FLAT = (set, bytearray)


class Imprint:
    """What each object in a value held at one moment."""

    def __init__(self, value: Any, seen: set[int] | None = None) -> None:
        seen = set() if seen is None else seen
        self._value = value
        self._parts = None if id(value) in seen else parts_of(value)
        seen.add(id(value))
        self._below = {
            key: Imprint(part, seen)
            for key, part in _keyed(self._parts)
            if type(part) not in PLAIN_TREES and _has_parts(type(part))
        }

    def restore(self) -> None:
        if self._parts is not None:
            fill(self._value, self._parts)
        for imprint in self._below.values():
            imprint.restore()

    def is_intact(self, value: Any) -> bool:
        if value is not self._value:
            return False
        if self._parts is None:
            return True
        now = parts_of(value)
        if isinstance(now, _FLAT):
            return bool(now == self._parts)
        pairs = zip(_keyed(now), _keyed(self._parts), strict=False)
        return (
            len(now) == len(self._parts)
            and all(key == old_key and part is old for (key, part), (old_key, old) in pairs)
            and all(imprint.is_intact(imprint._value) for imprint in self._below.values())
        )

    def kept_in(self, value: Any) -> Kept:
        if value is not self._value or self._parts is None:
            return None
        now = dict(_keyed(parts_of(value))) if self._below else {}
        found = {str(key): below.kept_in(now.get(key)) for key, below in self._below.items()}
        if isinstance(value, _SEQUENCES) and None in found.values():
            return {_MOVED: True}
        return {key: True if kept is None else kept for key, kept in found.items() if kept != {}}


def in_both(first: Kept, second: Kept) -> Kept:
    """What is kept through two changes."""
    if first is None or second is None:
        return None
    both = {key: in_both(below(first, key), below(second, key)) for key in first | second}
    return {key: True if kept is None else kept for key, kept in both.items()}


def below(kept: Kept, key: Any) -> Kept:
    part = None if kept is None or _MOVED in kept else kept.get(str(key), {})
    return part if isinstance(part, dict) else None


def graft(old: Any, new: Any, kept: Kept) -> Any:
    """A value that equals `new`, and is made of the objects in `old` that were kept."""
    if kept is None or type(old) is not type(new) or (parts := parts_of(new)) is None:
        return new
    had = dict(_keyed(parts_of(old)))
    for key, part in _keyed(parts):
        if type(part) not in PLAIN_TREES and key in had:
            parts[key] = graft(had[key], part, below(kept, key))
    return tuple.__new__(type(new), parts) if isinstance(new, tuple) else fill(old, parts)


def parts_of(value: Any) -> Any:
    """A shallow copy of what the value holds, or None if it has no parts that could change."""
    cls = type(value)
    if not _has_parts(cls):
        return None
    if isinstance(value, _SEQUENCES):
        return list(value)
    if isinstance(value, (dict, *_FLAT)):
        return dict(value) if isinstance(value, dict) else value.copy()
    held = getattr(value, "__dict__", {}).items()
    parts = {n: part for n, part in held if not isinstance(getattr(cls, n, None), cached_property)}
    for name, slot in _slots(cls).items():
        with suppress(AttributeError):
            parts[name] = slot.__get__(value)
    return parts


def fill(value: Any, parts: Any) -> Any:
    """Make the value hold these parts, and no others. A tuple stays as it is."""
    if isinstance(value, list | deque | bytearray):
        value.clear()
        value.extend(parts)
    elif isinstance(value, dict | set):
        value.clear()
        value.update(parts)
    elif not isinstance(value, tuple):
        slots = _slots(type(value))
        getattr(value, "__dict__", {}).clear()
        for name, part in parts.items():
            if name in slots:
                slots[name].__set__(value, part)
            else:
                vars(value)[name] = part
    return value


def _keyed(parts: Any) -> Any:
    return enumerate(parts) if type(parts) is list else parts.items() if type(parts) is dict else ()


def _is_made_of_parts(cls: type) -> bool:
    if issubclass(cls, (*_SEQUENCES, *_FLAT, dict, SimpleNamespace)):
        return True
    is_record = layout_of(cls) is not None or app_code.owns_module(cls.__module__)
    return is_record and not issubclass(cls, Enum | type)


def _slots_of(cls: type) -> dict[str, Any]:
    members = (item for base in cls.__mro__ for item in vars(base).items())
    return {n: m for n, m in members if type(m) is MemberDescriptorType and n != "__dict__"}


_has_parts: Callable[[type], bool] = lru_cache(maxsize=4096)(_is_made_of_parts)
_slots: Callable[[type], dict[str, Any]] = lru_cache(maxsize=4096)(_slots_of)
