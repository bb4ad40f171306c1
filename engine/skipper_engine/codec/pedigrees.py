"""Keeps object identity across a replayed change, so that variables still see a field's objects.

A patch says what the new value equals. Its pedigree says which old object each part of it is, where
that isn't the usual one: the object that was under the same key, or in a sequence the one that came
after its neighbour. So most changes have the empty pedigree.

A pedigree is a map. `"#"` has the path of the old object, from the field's name on, or None for a
new object. A dot and a key has the pedigree of that part.
"""

from collections import Counter
from collections.abc import Mapping
from copy import copy
from typing import Any

from skipper_engine.codec.object_snapshots import (
    ObjectSnapshot,
    fill,
    has_parts,
    keyed,
    objects_in,
    parts_of,
)

Pedigree = dict[str, Any]

_ORIGIN = "#"


class _Cursor:
    """Gives the usual old object for each part of one new object, in order."""

    def __init__(self, old_parts: Any) -> None:
        self._parts, self._shift = old_parts, 0

    def usual(self, key: Any) -> Any:
        if type(self._parts) is list and type(key) is int:
            at = key + self._shift
            return self._parts[at] if 0 <= at < len(self._parts) else None
        return self._parts.get(key) if type(self._parts) is dict else None

    def follow(self, key: Any, siblings: Any, at: str) -> None:
        """Notes that the part under `key` has moved, since its neighbours likely moved too."""
        if type(key) is int and type(siblings) is list:
            self._parts, self._shift = siblings, int(at) - key


class Ancestry:
    """The state fields before a change, by stored name. It works out the new values' pedigrees."""

    def __init__(self, snapshots: Mapping[str, ObjectSnapshot]) -> None:
        self._snapshots = snapshots
        self._held = {id: held for one in snapshots.values() for id, held in one.held.items()}
        counts = sum((one.appearances for one in snapshots.values()), Counter[int]())
        # A patch in place would reach such an object once for each place that it has.
        self._shared = {id for id, n in counts.items() if n > 1 and id in self._held}

    def pedigree(self, name: str, value: Any) -> Pedigree:
        return self._of(value, self._snapshots[name].value) if has_parts(type(value)) else {}

    def _of(self, value: Any, usual: Any) -> Pedigree:
        held, found = self._held.get(id(value)), dict[str, Any]()
        if held is None and has_parts(type(usual)):
            found[_ORIGIN] = None
        elif held and (value is not usual or (id(value) in self._shared and value != ())):
            found[_ORIGIN] = self._path_of(value)
        cursor = _Cursor(held and held[1])
        for key, part in objects_in(parts_of(value)):
            if inner := self._of(part, cursor.usual(key)):
                found[f".{key}"] = inner
                if len(path := inner.get(_ORIGIN) or []) > 1:
                    cursor.follow(key, self._parts_at(path[:-1]), path[-1])
        return found

    def _path_of(self, value: Any) -> list[str]:
        name = next(name for name, one in self._snapshots.items() if id(value) in one.paths)
        return [name, *self._snapshots[name].paths[id(value)]]

    def _parts_at(self, path: list[str]) -> Any:
        parts = self._held[id(self._snapshots[path[0]].value)][1]
        for key in path[1:]:
            parts = self._held[id(_under(parts, key))][1]
        return parts


class Grafting:
    """Makes new values out of the old objects that their pedigrees name.

    No old object changes before `finish`, so that every path still leads where it did.
    """

    def __init__(self, old: Mapping[str, Any]) -> None:
        self._old = old
        self._parts: dict[int, tuple[Any, Any]] = {}
        self._fillings: list[tuple[Any, Any]] = []

    def graft(self, new: Any, usual: Any, pedigree: Pedigree) -> Any:
        origin = self._at(pedigree[_ORIGIN]) if _ORIGIN in pedigree else usual
        if not has_parts(type(new)) or (new is origin and not pedigree):
            return new
        origin = origin if _is_stored_as(origin, type(new)) else None
        parts, cursor = parts_of(new), _Cursor(self._parts_of(origin))
        for key, part in objects_in(parts):
            inner = pedigree.get(f".{key}", {})
            parts[key] = self.graft(part, cursor.usual(key), inner)
            if len(path := inner.get(_ORIGIN) or []) > 1:
                cursor.follow(key, self._parts_of(self._at(path[:-1])), path[-1])
        if isinstance(new, tuple):
            return tuple.__new__(type(new), parts)
        # A copy, because the patch may have left an equal old object where this new one belongs.
        target = copy(new) if origin is None else origin
        self._fillings.append((target, parts))
        return target

    def finish(self) -> None:
        for target, parts in self._fillings:
            fill(target, parts)

    def _at(self, path: list[str] | None) -> Any:
        """Gives the old object at the path, or None if there is none, as under newer code."""
        found = self._old.get(path[0]) if path else None
        for key in (path or ())[1:]:
            found = _under(self._parts_of(found), key)
        return found

    def _parts_of(self, value: Any) -> Any:
        if id(value) not in self._parts:
            self._parts[id(value)] = value, parts_of(value) if has_parts(type(value)) else None
        return self._parts[id(value)][1]


def _is_stored_as(old: Any, cls: type) -> bool:
    """Whether `old` is read back as `cls`, as a subclass of a container is as the plain one."""
    return type(old) is cls or (cls in (list, dict, set) and isinstance(old, cls))


def _under(parts: Any, key: str) -> Any:
    if type(parts) is list:
        return parts[int(key)] if key.isdigit() and int(key) < len(parts) else None
    if type(parts) is dict and key in parts:
        return parts[key]
    return next((part for own, part in keyed(parts) if str(own) == key), None)
