"""Works out what changed between two trees, so that a growing field stores only its growth."""

from skipper_engine.codec import tags
from skipper_engine.codec.alignment import gaps
from skipper_engine.codec.blob import pack
from skipper_engine.codec.tags import Tree

Patch = list[Tree]

# The first item of a patch. The numbers are stored: never reuse one.
REPLACE = 0  # the new tree
EXTEND = 1  # the new tail of a string, or a list tree of new items
SPLICE = 2  # [start, stop, list tree] or [index, patch], from the last position to the first
KEYS = 3  # list tree of removed keys, then [key, patch] pairs
MEMBERS = 4  # list trees of removed and added members
FIELDS = 5  # a map from field name to patch

_WORTH_A_PATCH = 64


def diff(old: Tree, new: Tree) -> Patch | None:
    # Bytes are compared, because Python takes 1, 1.0 and True for equal.
    before, after = pack(old), pack(new)
    if before == after:
        return None
    if len(after) > _WORTH_A_PATCH:
        patch = _patch(old, new)
        if patch is not None and len(pack(patch)) < len(after):
            return patch
    return [REPLACE, new]


def _patch(old: Tree, new: Tree) -> Patch | None:
    tag = _tag(old)
    if tag != _tag(new):
        return None
    if tag in (str, bytes):
        return [EXTEND, new[len(old) :]] if new.startswith(old) else None
    if tag in (tags.LIST, tags.TUPLE):
        return _sequence(old[1:], new[1:])
    if tag == tags.DEQUE:
        return _sequence(old[2:], new[2:]) if old[1] == new[1] else None
    if tag in (tags.DICT, tags.ORDERED_DICT, tags.COUNTER):
        had, has = _pairs(old), _pairs(new)
        return _mapping(had, has) if _size(old) + _size(new) == len(had) + len(has) else None
    if tag in (tags.SET, tags.FROZENSET):
        before, after = ({pack(item): item for item in tree[1:]} for tree in (old, new))
        if _size(old) + _size(new) != len(before) + len(after):
            return None
        return [MEMBERS, _missing(before, after), _missing(after, before)]
    if tag == tags.OBJECT and pack([old[1], old[3:]]) == pack([new[1], new[3:]]):
        patches = {name: diff(old[2][name], tree) for name, tree in new[2].items()}
        return [FIELDS, {name: patch for name, patch in patches.items() if patch}]
    return None


def _tag(tree: Tree) -> int | type:
    if type(tree) is dict:
        return tags.DICT
    return int(tree[0]) if type(tree) is list else type(tree)


def _size(tree: Tree) -> int:
    """Counts entries, even those stored alike, such as two NaNs, which a patch can't tell apart."""
    if type(tree) is dict:
        return len(tree)
    return len(tree) - 1 if tree[0] in (tags.SET, tags.FROZENSET) else len(tree) // 2


def _sequence(old: list[Tree], new: list[Tree]) -> Patch:
    if pack(old) == pack(new[: len(old)]):
        return [EXTEND, [tags.LIST, *new[len(old) :]]]
    edits: list[Tree] = []
    for start, stop, first, last in reversed(gaps([*map(pack, old)], [*map(pack, new)])):
        shared = min(stop - start, last - first)
        if stop - start != last - first:
            edits.append([start + shared, stop, [tags.LIST, *new[first + shared : last]]])
        for at in range(shared):
            if patch := diff(old[start + at], new[first + at]):
                edits.append([start + at, patch])
    return [SPLICE, *edits]


def _pairs(tree: Tree) -> dict[bytes, tuple[Tree, Tree]]:
    pairs = tree.items() if type(tree) is dict else zip(tree[1::2], tree[2::2], strict=True)
    return {pack(key): (key, item) for key, item in pairs}


def _mapping(old: dict[bytes, tuple[Tree, Tree]], new: dict[bytes, tuple[Tree, Tree]]) -> Patch:
    # A key that is out of its old order is removed and set again, which puts it last.
    kept: set[bytes] = set()
    remaining = iter(old)
    for key in new:
        if key not in remaining:
            break
        kept.add(key)
    patch: Patch = [KEYS, [tags.LIST, *(old[key][0] for key in old if key not in kept)]]
    for key, (name, item) in new.items():
        if change := diff(old[key][1], item) if key in kept else [REPLACE, item]:
            patch.append([name, change])
    return patch


def _missing(these: dict[bytes, Tree], those: dict[bytes, Tree]) -> Tree:
    return [tags.LIST, *(item for key, item in these.items() if key not in those)]
