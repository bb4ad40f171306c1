"""Applies a patch from `diff` to a live value."""

import sys
from collections import deque
from collections.abc import Container
from copy import copy
from typing import Any

from skipper_engine.codec import diff
from skipper_engine.codec.blob import pack, unpack
from skipper_engine.codec.bounds import MOST_ITEMS, cursor, no_range
from skipper_engine.codec.diff import Patch
from skipper_engine.codec.layouts import layout_of
from skipper_engine.codec.object_snapshots import fill, parts_of
from skipper_engine.codec.pedigrees import Grafting
from skipper_engine.codec.refusal import Refusal
from skipper_engine.codec.tags import Tree
from skipper_engine.codec.trees import Reader, Writer


def by_field(changes: bytes, wanted: Container[str]) -> dict[str, Patch]:
    """Splits a recorded change by field. Each patch may be as large as a value may be."""
    if len(changes) <= MOST_ITEMS:
        return {name: patch for name, patch in unpack(changes).items() if name in wanted}
    at, parts = cursor(changes), {}
    for _ in range(at.read_map_header()):
        name, patch = unpack(_next_part(at, changes)), _next_part(at, changes)
        if name in wanted:
            parts[name] = patch
    return {name: unpack(patch) for name, patch in parts.items()}


def _next_part(at: Any, packed: bytes) -> bytes:
    start = at.tell()
    at.skip()
    return packed[start : at.tell()]


def apply(holder: Any, key: Any, patch: Patch, reader: Reader) -> None:
    """Patch `holder[key]`. Whoever else holds the old value never sees it change."""
    verb, *content = patch
    if verb == diff.REPLACE:
        holder[key] = reader.value(content[0])
    elif verb == diff.FIELDS:
        _fields(holder, key, content[0], reader)
    else:
        # A value that nobody else holds is changed in place: a copy at every wait would make
        # the replay of a growing collection quadratic.
        if _references(holder, key) > _HOLDER_ALONE:
            holder[key] = copy(holder[key])
        holder[key] = _EDITS[verb](holder[key], content, reader)


def patched(old: Any, patch: Patch, reader: Reader) -> Any:
    """Gives the new value. `old` stays as it is, and shares the parts that didn't change."""
    holder = [old]
    apply(holder, 0, patch, reader)
    return holder[0]


def apply_in_place(old: Any, patch: Patch, reader: Reader) -> Any:
    """Patches the old objects themselves, for a change whose pedigree is empty.

    What only grows is not copied, which would make the replay of a long run quadratic.
    """
    verb, *content = patch
    if verb in (diff.EXTEND, diff.MEMBERS):
        return _EDITS[verb](old, content, reader)
    if verb == diff.KEYS:
        # A key that only moves is removed and set again.
        removed = (_key_in(old, tree, reader) for tree in content[0][1:])
        had = {key: old.pop(key) for key in removed if key in old}
        for tree, change in content[1:]:
            key = _key_in(old, tree, reader)
            old[key] = apply_in_place(old.get(key, had.get(key)), change, reader)
        return old
    if verb == diff.FIELDS and not isinstance(old, tuple) and layout_of(type(old)):
        parts = parts_of(old)
        for name in content[0].keys() & parts.keys():
            parts[name] = apply_in_place(parts[name], content[0][name], reader)
        return fill(old, parts)
    grafting = Grafting({})
    new = grafting.graft(patched(old, patch, reader), old, {})
    grafting.finish()
    return new


def _references(holder: Any, key: Any) -> int:
    return sys.getrefcount(holder[key])


_HOLDER_ALONE = _references([[]], 0)


def _fields(holder: Any, key: Any, patches: dict[str, Patch], reader: Reader) -> None:
    layout = layout_of(type(holder[key]))
    if layout is None:
        raise Refusal("no longer has the fields that its recorded change is for")
    fields, extras = layout.fields(holder[key]), layout.extras(holder[key])
    holder[key] = None  # lets go of the old instance, which may leave `fields` the only holder
    for name, patch in patches.items():
        if name in fields:
            apply(fields, name, patch, reader)
    holder[key] = layout.build(fields, extras)


def _extend(value: Any, content: Patch, reader: Reader) -> Any:
    more = no_range(reader.value(content[0]))
    value += tuple(more) if type(value) is tuple else more
    return value


def _splice(value: Any, edits: Patch, reader: Reader) -> Any:
    items = value if type(value) is list else list(no_range(value))
    for edit in edits:
        if len(edit) == 2:
            apply(items, edit[0], edit[1], reader)
        else:
            items[edit[0] : edit[1]] = no_range(reader.value(edit[2]))
    if type(value) is deque:
        return deque(items, value.maxlen)
    return tuple(items) if type(value) is tuple else items


def _keys(value: Any, content: Patch, reader: Reader) -> Any:
    for key in content[0][1:]:
        value.pop(_key_in(value, key, reader), None)
    for key, patch in content[1:]:
        apply(value, _key_in(value, key, reader), patch, reader)
    return value


def _members(value: Any, content: Patch, reader: Reader) -> Any:
    value -= {_key_in(value, member, reader) for member in content[0][1:]}
    value |= set(no_range(reader.value(content[1])))
    return value


def _key_in(collection: Any, tree: Tree, reader: Reader) -> Any:
    key = reader.value(tree)
    if key in collection or key == reader.value(tree) or reader.classes is None:
        return key
    # A NaN, or an instance that equals only itself, has to be found by what it holds.
    writer = Writer(reader.classes)
    wanted = pack(writer.tree(key))
    return next((own for own in collection if pack(writer.tree(own)) == wanted), key)


_EDITS = {diff.EXTEND: _extend, diff.SPLICE: _splice, diff.KEYS: _keys, diff.MEMBERS: _members}
