"""Turns a value into the tree of msgpack types that is stored, and back. `tags` has the format."""

from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Collection
from enum import Enum, Flag
from functools import lru_cache
from types import ModuleType
from typing import Any

from skipper_engine import limits
from skipper_engine.codec import scalars, secrets, tags
from skipper_engine.codec.adapters import adapted, validated
from skipper_engine.codec.advice import is_a_row, why_unstorable
from skipper_engine.codec.blob import pack
from skipper_engine.codec.bounds import no_range
from skipper_engine.codec.classes import Classes
from skipper_engine.codec.converters import Converter, converter_named, converter_of
from skipper_engine.codec.hints import function_hints
from skipper_engine.codec.layouts import SECRET_FIELD, Layout, Parts, hidden_fields, layout_of
from skipper_engine.codec.masking import Fields
from skipper_engine.codec.paths import loaded, path_of
from skipper_engine.codec.plain import NOT_PLAIN, may_be_plain, plain_of
from skipper_engine.codec.refusal import Refusal, WholeRefusal
from skipper_engine.codec.subclasses import constructed, has_its_own_maker, recipe_for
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
# The types that are stored as they are.
BUILT_IN = (*_PLAIN, *scalars.WRITERS, *_SEQUENCES, *_MAPPINGS, deque)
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
    """Turns one value into its tree, and refuses what is too large or would not come back equal."""

    def __init__(self, classes: Classes) -> None:
        self._classes = classes
        # Each item takes a byte at least, so counting them refuses a huge value early.
        self._room = limits.VALUE_BYTES
        # A part that is held many times is walked once, and counted each time.
        self._seen: dict[tuple[int, int, Classes], tuple[Any, Tree, int]] = {}

    def tree(self, value: Any, depth: int = 0) -> Tree:
        cls = type(value)
        if cls in _PLAIN:
            self._spend(len(value) if cls in _SIZED else 0)
            return value
        if write := scalars.WRITERS.get(cls):
            tree = write(value)
            self._spend(_length(tree) if type(tree) is list else 0)
            return tree
        if seen := self._seen.get(place := (id(value), depth, self._classes)):
            self._spend(seen[2])
            return seen[1]
        room, tree = self._room, self._composite(value, depth)
        self._seen[place] = value, tree, room - self._room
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
        if converter := converter_of(cls):
            return [tags.CONVERTED, converter.name, self._converted(converter, value, depth)]
        if is_a_row(value.__class__):  # which sees through a lazy proxy
            raise Refusal(f"is {why_unstorable(value.__class__)}")
        layout = layout_of(cls)
        # A record that is no builtin as well is kept whole, though it may act as a mapping.
        is_a_record = layout and (layout.is_only_a_record or self._classes.can_name(cls))
        is_kept_whole = is_a_record or self._classes.keeps_whole(value)
        plain = NOT_PLAIN if is_kept_whole else plain_of(value)
        if plain is not NOT_PLAIN and not self._classes.insists_on(cls, type(plain)):
            return self.tree(plain, depth)
        if isinstance(value, Enum):
            return [tags.ENUM, self._classes.name_of(cls), _write_member(value)]
        if layout:
            return self._record(value, layout, _deeper(depth))
        return self._opaque(value, plain, _deeper(depth))

    def _record(self, value: Any, layout: Layout, depth: int) -> Tree:
        cls, outer = type(value), self._classes
        if SECRET_FIELD in layout.hints and (objection := secrets.objection(cls)):
            raise Refusal(f"is {objection}")
        name = outer.name_of(cls)
        layout.check_rebuildable()
        self._classes = outer.inside(name)
        try:
            tree = [tags.OBJECT, name, self._fields(cls, layout.fields(value), depth)]
            extras = layout.extras(value)
            return [*tree, self._fields(cls, extras, depth)] if extras else tree
        finally:
            self._classes = outer

    def _opaque(self, value: Any, plain: Any, depth: int) -> Tree:
        """Gives the tree of an instance that has no fields to take apart."""
        cls = type(value)
        # pydantic would drop the factory of a defaultdict, and still find it equal.
        if not isinstance(value, defaultdict) and (dump := adapted(value)) is not NOT_PLAIN:
            return [tags.ADAPTED, self._classes.name_of(cls), self.tree(dump, depth)]
        if plain is not NOT_PLAIN:
            if (recipe := recipe_for(value, plain)) is None:
                return self.tree(plain, depth)  # it is kept, for a better annotation to read
            return [tags.SUBCLASS, self._classes.name_of(cls), self.tree(recipe, depth)]
        if self._classes.takes_code and (path := _path_to(value)):
            return [tags.CODE, path]
        raise Refusal(f"is {why_unstorable(cls)}")

    def _converted(self, converter: Converter, value: Any, depth: int) -> Tree:
        inner = Writer(_classes_of(converter))
        inner._room = self._room
        tree = inner.tree(converter.to_stored(value), _deeper(depth))
        self._room = inner._room
        return tree


class Reader:
    """Turns trees into values, or with no classes into plain data, to show a run without code."""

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
        if tag == tags.CONVERTED:
            return self._converted(tree[1], tree[2], _deeper(depth))
        if tag == tags.CODE:
            return self._code(tree[1])
        if tag in (tags.ENUM, tags.OBJECT, tags.ADAPTED, tags.SUBCLASS):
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
        if cls is None or self.classes is None:
            plain = self.value(content, depth)
            if tag == tags.SUBCLASS:
                return plain[0]
            return Fields.of(str(name), plain) if tag == tags.OBJECT else plain
        layout = layout_of(cls)
        if tag == tags.ENUM and issubclass(cls, Enum):
            return _member(cls, self.value(content, depth))
        if tag == tags.OBJECT and layout:
            # A removed field isn't read, so its class may be gone too.
            fields, inner = {}, Reader(self.classes.inside(name))
            try:
                for field in layout.hints.keys() & content.keys():
                    fields[field] = inner.value(content[field], _deeper(depth))
            except Refusal as refusal:
                raise refusal.at_field(field, field in hidden_fields(cls)) from None
            return layout.build(fields, inner.value(extras[0], depth) if extras else {})
        if tag == tags.ADAPTED and not layout:
            return validated(cls, _JsonReader(None).value(content, _deeper(depth)))
        if tag == tags.SUBCLASS and (may_be_plain(cls) or has_its_own_maker(cls)):
            return constructed(cls, *map(no_range, no_range(self.value(content, _deeper(depth)))))
        raise Refusal(f"was stored when {name} was another kind of class")

    def _converted(self, name: str, content: Tree, depth: int) -> Any:
        if self.classes is None:
            return Fields.of(str(name), {"stored": self.value(content, depth)})
        converter = converter_named(name)
        return converter.from_stored(Reader(_classes_of(converter)).value(content, depth))

    def _code(self, path: str) -> Any:
        if self.classes is None:
            return path
        found = loaded(*path.split(":")) if self.classes.takes_code else None
        if found is None:
            raise Refusal(f"is {path}, which is not imported here, or which no annotation allows")
        return found


class _JsonReader(Reader):
    """A reader for what pydantic dumped. It refuses ranges, which pydantic would iterate."""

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


@lru_cache(maxsize=1024)
def _classes_of(converter: Converter) -> Classes:
    hints = function_hints(converter.to_stored).get("return", Any)
    return Classes([hints], is_open=True)


def _path_to(code: Any) -> str | None:
    """Gives the path of a module, or of a class or function that its module holds by name."""
    if isinstance(code, ModuleType):
        return f"{code.__name__}:"
    has_a_name = callable(code) and hasattr(code, "__qualname__")
    return path_of(code) if has_a_name and loaded(*path_of(code).split(":")) is code else None
