"""Replaces a call's large arguments with short previews, and digests that replay can compare.

Whole arguments are compared by value, so neither a dict's order nor a class's new field counts as
a change. To match that, a value has a digest for each field of each class in it, and one for the
rest, all taken in sorted order.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator
from hashlib import blake2b
from typing import Any, NamedTuple, TypeAlias

from skipper_engine.codec import tags
from skipper_engine.codec.blob import pack
from skipper_engine.codec.tags import Tree

LARGE_BYTES = 4096
_SHOWN = 60
# Among a call's digests: that of all its arguments as they were packed.
WHOLE = ""
# By the name of an argument, its digests by field.
Digests: TypeAlias = dict[str, Any]


class Abridged(NamedTuple):
    """Arguments with previews in place of the large ones, and the digests of those."""

    stored: bytes
    digests: Digests


def fingerprint(stored: bytes) -> bytes:
    """Gives short bytes that are equal only for equal `stored`."""
    return stored if len(stored) <= LARGE_BYTES else _digest(stored)


def abridge(stored: bytes, trees: dict[str, Tree], keywords: str | None) -> Abridged | None:
    """`trees` are the stored arguments by name, and `keywords` names their **kwargs."""
    digests: Digests = {}
    for holder, name in slots(trees, keywords):
        if (size := len(pack(holder[name]))) > LARGE_BYTES:
            digests[name] = digests_of(holder[name])
            holder[name] = f"({size:,} bytes, not kept) {_preview(holder[name])}"
    return Abridged(pack(trees), {WHOLE: fingerprint(stored), **digests}) if digests else None


def slots(trees: dict[str, Tree], keywords: str | None) -> Iterator[tuple[dict[str, Tree], str]]:
    """Gives each argument's name, with the dict that holds it."""
    for name, tree in [*trees.items()]:
        if name == keywords and type(tree) is dict:
            yield from ((tree, key) for key in [*tree])
        else:
            yield trees, name


def digests_of(tree: Tree) -> dict[str, bytes]:
    walk = _Walk()
    walk.columns[WHOLE] = walk.apart(tree, "")
    return {path: _digest(pack(column)) for path, column in walk.columns.items()}


def without(tree: Tree, paths: Collection[str], path: str = "") -> Tree:
    """Gives the tree without the fields that have those paths."""
    if _is_an_object(tree):
        inner = {name: f"{path}/{tree[1]}.{name}" for name in tree[2]}
        kept = {n: without(tree[2][n], paths, at) for n, at in inner.items() if at not in paths}
        return [*tree[:2], kept, *tree[3:]]
    if type(tree) is dict:
        return {key: without(part, paths, path) for key, part in tree.items()}
    return [without(part, paths, path) for part in tree] if type(tree) is list else tree


class _Walk:
    """Takes the fields out of a tree's objects, and gathers each field's values in a column."""

    def __init__(self) -> None:
        self.columns: defaultdict[str, Any] = defaultdict(list)

    def apart(self, tree: Tree, path: str) -> Tree:
        if type(tree) is dict:
            return {key: self.apart(tree[key], path) for key in sorted(tree)}
        if type(tree) is list and len(tree) == 2 and tree[0] == tags.DECIMAL:
            return [tags.DECIMAL, _without_its_scale(tree[1])]
        if type(tree) is bool:
            return int(tree)
        if type(tree) is not list:
            return (
                int(tree)
                if type(tree) is float and tree.is_integer() and abs(tree) < 2**53
                else tree
            )
        if _is_an_object(tree):
            for name, part in tree[2].items():
                at = f"{path}/{tree[1]}.{name}"
                self.columns[at].append(self.apart(part, at))
            return [*tree[:2], *(self.apart(extras, path) for extras in tree[3:])]
        if tree and tree[0] in (tags.DICT, tags.COUNTER) and len(tree) % 2:
            pairs = sorted(zip(tree[1::2], tree[2::2], strict=True), key=lambda pair: pack(pair[0]))
            tree = [tree[0], *(part for pair in pairs for part in pair)]
        return [self.apart(part, path) for part in tree]


def _without_its_scale(decimal: Tree) -> Tree:
    is_plain = type(decimal) is str and "." in decimal and "E" not in decimal
    return decimal.rstrip("0").removesuffix(".") if is_plain else decimal


def _is_an_object(tree: Tree) -> bool:
    return type(tree) is list and len(tree) > 2 and tree[0] == tags.OBJECT and type(tree[2]) is dict


def _preview(tree: Tree) -> str:
    """Shows a value's end, where it grows. It shows no object's fields, which may be hidden."""
    if type(tree) is str:
        return tree if len(tree) <= _SHOWN else f"{tree[: _SHOWN // 2]}…{tree[-_SHOWN // 2 :]}"
    if _is_an_object(tree):
        return f"{tree[1]}(…)"
    if type(tree) is dict:
        last = [f"{_preview(key)}: {_preview(part)}" for key, part in [*tree.items()][-2:]]
        return f"{{{'…, ' * (len(tree) > 2)}{', '.join(last)[: 2 * _SHOWN]}}}"
    if type(tree) is list and tree[1:] and tree[0] in (tags.LIST, tags.TUPLE):
        return f"[{len(tree) - 1:,} items, the last {_preview(tree[-1])}]"
    return "…" if type(tree) in (list, bytes) else repr(tree)


def _digest(packed: bytes) -> bytes:
    return blake2b(packed, digest_size=16).digest()
