"""A value to its stored tree, and back."""

from collections import Counter, OrderedDict, deque
from collections.abc import Callable, Collection
from enum import Enum, Flag
from functools import lru_cache
from typing import Any

from pydantic import TypeAdapter, ValidationError

from skipper_engine import limits
from skipper_engine.codec import scalars, tags
from skipper_engine.codec.blob import pack
from skipper_engine.codec.bounds import no_range
from skipper_engine.codec.classes import Classes
from skipper_engine.codec.layouts import Parts, hidden_fields, layout_of
from skipper_engine.codec.masking import Fields
from skipper_engine.codec.refusal import Refusal, WholeRefusal
from skipper_engine.codec.tags import Tree

_PLAIN = frozenset({type(None), bool, float, str, bytes})
_SIZED = frozenset({str, bytes})
_SHORT = 256
_TEXT = frozenset({str})
PLAIN_TREES = _PLAIN | {int}
_SEQUENCES: dict[type, int] = {
    list: tags.LIST,
    tuple: tags.TUPLE,
    set: tags.SET,
    frozenset: tags.FROZENSET,
}
_MAPPINGS: dict[type, int] = {
    dict: tags.DICT,
    OrderedDict: tags.ORDERED_DICT,
    Counter: tags.COUNTER,
}
_CONTAINER_OF = {tag: cls for cls, tag in (_SEQUENCES | _MAPPINGS).items()}


def too_big() -> Refusal:
    return WholeRefusal(
        f"is over the limit of {limits.VALUE_BYTES // limits.MIB} MiB. "
        "Keep it elsewhere and pass its key"
    )


def is_atom(value: Any) -> bool:
    """Whether it is small, immutable, and its own tree."""
    cls = type(value)
    if cls is int:
        return bool(value.bit_length() < 64)
    return cls in _PLAIN and (cls not in _SIZED or len(value) <= _SHORT)


def is_flat_record(value: Any) -> bool:
    """Whether it is a small dict of atoms by name, and so equals its tree."""
    return (
        type(value) is dict
        and len(value) <= _SHORT
        and _TEXT.issuperset(map(type, value))
        and all(map(is_atom, value.values()))
    )


def _length(items: Collection[Any]) -> int:
    return sum(len(item) for item in items if type(item) in _SIZED)


def _deeper(depth: int) -> int:
    if depth >= limits.NESTING:
        raise Refusal(f"is nested more than {limits.NESTING} deep, or contains itself")
    return depth + 1


class Writer:
    def __init__(self, classes: Classes) -> None:
        self._classes = classes
        # Each item takes a byte at least, so counting them refuses a huge value early.
        self._room = limits.VALUE_BYTES
        # A part that is held many times is walked once, and counted each time.
        self._seen: dict[tuple[int, int], tuple[Any, Tree, int]] = {}

    def tree(self, value: Any, depth: int = 0) -> Tree:
        cls = type(value)
        if cls in _PLAIN:
            self._spend(len(value) if cls in _SIZED else 0)
            return value
        if write := scalars.WRITERS.get(cls):
            tree = write(value)
            self._spend(_length(tree) if type(tree) is list else 0)
            return tree
        if seen := self._seen.get((id(value), depth)):
            self._spend(seen[2])
            return seen[1]
        room, tree = self._room, self._composite(value, depth)
        self._seen[id(value), depth] = value, tree, room - self._room
        return tree

    def _composite(self, value: Any, depth: int) -> Tree:
        cls = type(value)
        if cls in _SEQUENCES:
            items = self._items(value, _deeper(depth))
            if cls in (set, frozenset):
                items.sort(key=pack)  # equal sets give equal bytes in every process
            return [_SEQUENCES[cls], *items]
        if cls in _MAPPINGS:
            return self._mapping(value, _deeper(depth))
        if cls is Fields:
            return self._mapping(dict(value), _deeper(depth))
        if cls is deque:
            return [tags.DEQUE, value.maxlen, *self._items(value, _deeper(depth))]
        return self._instance(value, depth)

    def _spend(self, items: int) -> None:
        self._room -= items
        if self._room < 0:
            raise too_big()

    def _items(self, items: Collection[Any], depth: int) -> list[Tree]:
        self._spend(len(items))
        kinds = set(map(type, items))
        if kinds <= _PLAIN or (kinds == {int} and -(2**63) <= min(items) <= max(items) < 2**64):
            self._spend(_length(items) if kinds & _SIZED else 0)
            return list(items)
        trees: list[Tree] = []
        try:
            for item in items:
                trees.append(self.tree(item, depth))
        except Refusal as refusal:
            raise refusal.at_item(len(trees)) from None
        return trees

    def _mapping(self, value: dict[Any, Any], depth: int) -> Tree:
        self._spend(len(value))
        pairs = []
        try:
            for key, item in value.items():
                pairs.append((self.tree(key, depth), self.tree(item, depth)))
        except Refusal as refusal:
            raise refusal.at_item(key) from None
        if type(value) is dict and all(type(key) is str for key in value):
            return dict(pairs)
        return [_MAPPINGS[type(value)], *(part for pair in pairs for part in pair)]

    def _fields(self, cls: type, parts: Parts, depth: int) -> dict[str, Tree]:
        self._spend(len(parts) + _length(parts))
        trees = {}
        try:
            for name, part in parts.items():
                trees[name] = self.tree(part, depth)
        except Refusal as refusal:
            raise refusal.at_field(name, name in hidden_fields(cls)) from None
        return trees

    def _instance(self, value: Any, depth: int) -> Tree:
        cls = type(value)
        if hasattr(cls, "_sa_class_manager") or (hasattr(cls, "_meta") and hasattr(cls, "pk")):
            raise Refusal(
                f"is a {cls.__name__}, a model instance that would be stale on replay: "
                "pass its primary key"
            )
        name = self._classes.name_of(cls)
        if isinstance(value, Enum):
            return [tags.ENUM, name, _write_member(value)]
        if layout := layout_of(cls):
            layout.check_rebuildable()
            tree = [tags.OBJECT, name, self._fields(cls, layout.fields(value), _deeper(depth))]
            extras = layout.extras(value)
            return [*tree, self._fields(cls, extras, depth + 1)] if extras else tree
        return [tags.ADAPTED, name, self.tree(_adapted(value), _deeper(depth))]


class Reader:
    """With no classes, instances come back as plain data: for showing a run without its code."""

    def __init__(self, classes: Classes | None) -> None:
        self.classes = classes

    def value(self, tree: Tree, depth: int = 0) -> Any:
        kind = type(tree)
        if kind in PLAIN_TREES:
            return tree
        if kind is dict:
            if depth < limits.NESTING and PLAIN_TREES.issuperset(map(type, tree.values())):
                return tree.copy()
            return self._pairs(tree, tree.values(), _deeper(depth))
        tag = tree[0]
        if read := scalars.READERS.get(tag):
            return read(tree)
        if tag in _SEQUENCES.values():
            return _CONTAINER_OF[tag](self._items(tree[1:], _deeper(depth)))
        if tag in _MAPPINGS.values():
            keys = self._items(tree[1::2], _deeper(depth))
            return _CONTAINER_OF[tag](self._pairs(keys, tree[2::2], depth + 1))
        if tag == tags.DEQUE:
            return deque(self._items(tree[2:], _deeper(depth)), tree[1])
        if tag in (tags.ENUM, tags.OBJECT, tags.ADAPTED):
            return self._instance(tree, depth)
        raise Refusal(f"has a type ({tag!r}) that this release doesn't know. Upgrade it")

    def _items(self, trees: list[Tree], depth: int) -> list[Any]:
        if set(map(type, trees)) <= PLAIN_TREES:
            return trees
        items: list[Any] = []
        try:
            for tree in trees:
                items.append(self.value(tree, depth))
        except Refusal as refusal:
            raise refusal.at_item(len(items)) from None
        return items

    def _pairs(self, keys: Collection[Any], trees: Collection[Tree], depth: int) -> dict[Any, Any]:
        pairs = {}
        try:
            for key, tree in zip(keys, trees, strict=True):
                pairs[key] = self.value(tree, depth)
        except Refusal as refusal:
            raise refusal.at_item(key) from None
        return pairs

    def _instance(self, tree: Tree, depth: int) -> Any:
        tag, name, content, *extras = tree
        cls = self.classes.find(name) if self.classes else None
        if cls is None:
            plain = self.value(content, depth)
            return Fields.of(str(name), plain) if tag == tags.OBJECT else plain
        layout = layout_of(cls)
        if tag == tags.ENUM and issubclass(cls, Enum):
            return _member(cls, self.value(content, depth))
        if tag == tags.OBJECT and layout:
            # A removed field isn't read, so its class may be gone too.
            fields = {}
            try:
                for field in layout.hints.keys() & content.keys():
                    fields[field] = self.value(content[field], _deeper(depth))
            except Refusal as refusal:
                raise refusal.at_field(field, field in hidden_fields(cls)) from None
            return layout.build(fields, self.value(extras[0], depth) if extras else {})
        if tag == tags.ADAPTED and not layout:
            return _validated(cls, _JsonReader(None).value(content, _deeper(depth)))
        raise Refusal(f"was stored when {name} was another kind of class")


class _JsonReader(Reader):
    """For what pydantic dumped, and will now iterate as it likes."""

    def value(self, tree: Tree, depth: int = 0) -> Any:
        return no_range(super().value(tree, depth))


def _write_member(member: Enum) -> Tree:
    if isinstance(member, Flag):
        return scalars.write_int(member.value)
    # By name, because auto() renumbers members when one is added.
    if type(member).__members__.get(member._name_) is not member:
        problem = "not one of the members that its enum declares"
        raise Refusal(f"is {member!r}, which is {problem}", f"is {problem}")
    return member._name_


def _member(cls: type[Enum], stored: str | int) -> Enum:
    if isinstance(stored, int) and issubclass(cls, Flag):
        try:
            return cls(stored)
        except ValueError:
            problem = f"has flags that {cls.__name__} no longer has"
            raise Refusal(f"is {stored}, which {problem}", problem) from None
    if stored not in cls.__members__:
        gone = "which is gone. Keep the name as an alias"
        raise Refusal(f"is {cls.__name__}.{stored}, {gone}", f"is a {cls.__name__} {gone}")
    return cls[str(stored)]


_adapter: Callable[[type], TypeAdapter[Any]] = lru_cache(maxsize=1024)(TypeAdapter)


def _validated(cls: type, plain: Any) -> Any:
    try:
        return _adapter(cls).validate_python(plain)
    except ValidationError as error:  # its own text would quote the value
        problem = f"is no longer a valid {cls.__name__}"
        raise Refusal(f"{problem} ({error.errors()[0]['msg']})", problem) from None


def _adapted(value: Any) -> Any:
    """What pydantic makes of a path, a URL and the like, if it can make the same value again."""
    try:
        adapter = _adapter(type(value))
        plain = adapter.dump_python(value, mode="json")
        again = adapter.validate_python(plain)
        if type(again) is type(value) and again == value:
            return plain
    except (TypeError, ValueError, RuntimeError):
        pass
    raise Refusal(
        f"is a {type(value).__qualname__}, which would not come back equal. "
        "Use a dataclass, a pydantic model or plain values"
    )
