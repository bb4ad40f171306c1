"""Applying a patch from `diff` to a live value."""

import sys
from collections import deque
from collections.abc import Container
from copy import copy
from typing import Any

from skipper_engine.codec import diff
from skipper_engine.codec.blob import pack, unpack
from skipper_engine.codec.bounds import MOST_ITEMS, cursor, no_range
from skipper_engine.codec.diff import Patch
from skipper_engine.codec.imprints import Kept, below, fill, graft, parts_of
from skipper_engine.codec.layouts import layout_of
from skipper_engine.codec.refusal import Refusal
from skipper_engine.codec.tags import Tree
from skipper_engine.codec.trees import Reader, Writer


def by_field(changes: bytes, wanted: Container[str]) -> dict[str, Patch]:
    """The patches in a recorded change. Each may be as large as a value, so they count apart."""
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


def apply(holder: Any, key: Any, patch: Patch, reader: Reader, kept: Kept = None) -> None:
    """Patch `holder[key]`. Others who hold the old value see the change only if it is `kept`."""
    verb, *content = patch
    if verb == diff.REPLACE:
        is_there = kept is not None and (not isinstance(holder, dict) or key in holder)
        holder[key] = graft(holder[key] if is_there else None, reader.value(content[0]), kept)
    elif verb == diff.FIELDS:
        _fields(holder, key, content[0], reader, kept)
    else:
        # A value that nobody else holds is changed in place: a copy at every wait would make
        # the replay of a growing collection quadratic.
        if kept is None and _references(holder, key) > _HOLDER_ALONE:
            holder[key] = copy(holder[key])
        holder[key] = _EDITS[verb](holder[key], content, reader, kept)


def _references(holder: Any, key: Any) -> int:
    return sys.getrefcount(holder[key])


_HOLDER_ALONE = _references([[]], 0)


def _fields(holder: Any, key: Any, patches: dict[str, Patch], reader: Reader, kept: Kept) -> None:
    layout = layout_of(type(holder[key]))
    if layout is None:
        raise Refusal("no longer has the fields that its recorded change is for")
    fields, extras = layout.fields(holder[key]), layout.extras(holder[key])
    same = None if kept is None or isinstance(holder[key], tuple) else holder[key]
    holder[key] = None  # lets go of the old instance, which may leave `fields` the only holder
    for name, patch in patches.items():
        if name in fields:
            apply(fields, name, patch, reader, below(kept, name))
    built = layout.build(fields, extras)
    holder[key] = built if same is None else fill(same, parts_of(built))


def _extend(value: Any, content: Patch, reader: Reader, kept: Kept) -> Any:
    more = no_range(reader.value(content[0]))
    value += tuple(more) if type(value) is tuple else more
    return value


def _splice(value: Any, edits: Patch, reader: Reader, kept: Kept) -> Any:
    items = value if type(value) is list else list(no_range(value))
    for edit in edits:
        if len(edit) == 2:
            apply(items, edit[0], edit[1], reader, below(kept, edit[0]))
        else:
            items[edit[0] : edit[1]] = no_range(reader.value(edit[2]))
    if type(value) is deque:
        return fill(value, items)
    return tuple(items) if type(value) is tuple else items


def _keys(value: Any, content: Patch, reader: Reader, kept: Kept) -> Any:
    for key in content[0][1:]:
        value.pop(_key_in(value, key, reader), None)
    for key, patch in content[1:]:
        own = _key_in(value, key, reader)
        apply(value, own, patch, reader, below(kept, own))
    return value


def _members(value: Any, content: Patch, reader: Reader, kept: Kept) -> Any:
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
