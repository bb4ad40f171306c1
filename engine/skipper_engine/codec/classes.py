"""Chooses the name under which a class is stored, and finds the class for a stored name.

A name is bare, so that its class can move to another module. Only where that is not enough is it
the qualified name, or else the path `module:Outer.Inner`. Nothing is ever imported for a name.
"""

from collections.abc import Iterable, Iterator, Mapping
from enum import Enum
from functools import cached_property
from typing import Annotated, Any, Literal, NamedTuple, TypeVar, get_args, get_origin

from pydantic import BaseModel

from skipper_engine.codec.hints import Unresolved, bare, class_hints, is_typed_dict
from skipper_engine.codec.layouts import generic_origin, layout_of
from skipper_engine.codec.paths import loaded_class, path_of
from skipper_engine.codec.refusal import Refusal

# The value types of these packages, such as paths, addresses and URLs, need no annotation.
_STOCK = ("pathlib", "ipaddress", "fractions", "re", "zoneinfo", "pydantic", "pydantic_core")


def stored_name(cls: type) -> str:
    return str(vars(cls).get("__stored_name__", cls.__name__))


def bare_name(stored: str) -> str:
    return stored.partition("[")[0].rpartition(":")[2].rpartition(".")[2]


def descendants(cls: type) -> Iterator[type]:
    """Gives every subclass that exists in this process, older siblings first."""
    children: list[type] = type.__subclasses__(cls)
    for child in children:
        yield child
        yield from descendants(child)


def holds_data(cls: type) -> bool:
    return issubclass(cls, Enum) or layout_of(cls) is not None or _is_stock(cls)


class Classes:
    """The classes that some annotations lead to, and their subclasses."""

    def __init__(self, hints: Iterable[Any], *, is_open: bool = False) -> None:
        """With `is_open`, a class that holds data needs no annotation, and goes by its path."""
        self.hints = tuple(hints)
        self._is_open = is_open
        self._names: dict[type, str] = {}
        self._known: dict[str, type] = {}
        self._insisted: dict[tuple[type, type], bool] = {}
        self._inner: dict[str, Classes] = {}

    @cached_property
    def _reached(self) -> "_Reach":
        """The classes that the annotations name. Subclasses are left out, since more may come."""
        return _reach(self.hints)

    def name_of(self, cls: type) -> str:
        if cls not in self._names:
            self._names[cls] = self._new_name(cls)
        return self._names[cls]

    def can_name(self, cls: type) -> bool:
        try:
            return bool(self.name_of(cls))
        except Refusal:
            return False

    def inside(self, name: str) -> "Classes":
        """Gives the classes for a record's fields, for which its own annotations count too."""
        if name not in self._inner:
            if (cls := self.find(name)) in self._reached.classes:
                self._inner[name] = self
            else:
                self._inner[name] = type(self)([*self.hints, cls], is_open=self._is_open)
        return self._inner[name]

    def find(self, name: str) -> type | None:
        if name not in self._known:
            if (cls := self._search(name)) is None:
                raise Refusal(self._not_found(name))
            self._known[name] = cls
        return self._known[name]

    def insists_on(self, cls: type, plain: type) -> bool:
        """Whether an annotation names the class, or a base of it, that `plain` would not fit."""
        if (cls, plain) not in self._insisted:
            named = self._reached.classes
            bases = (base for base in cls.__mro__ if base in named)
            self._insisted[cls, plain] = any(not _fits(plain, base) for base in bases)
        return self._insisted[cls, plain]

    def keeps_whole(self, value: Any) -> bool:
        """Whether the value must not be stored as the plain value that it equals."""
        return False

    @property
    def takes_code(self) -> bool:
        """Whether an annotation asks for a class or a function itself."""
        return any(c is type or c.__name__ == "ImportString" for c in self._reached.classes)

    def _new_name(self, cls: type) -> str:
        if cls not in self._reached.classes:
            cls = generic_origin(cls)  # `Page[Order]` only exists where some code has spelt it out
        if cls in _reach(self.hints, with_subclasses=True).classes and not _too_general(cls):
            for name in (stored_name(cls), _qualified(cls), path_of(cls)):
                if self._named(name) == [cls]:
                    return name
        if self._may_go_by_path(cls) and _at_path(path_of(cls)) is cls:
            return path_of(cls)
        raise Refusal(self._not_named(cls))

    def _search(self, name: str) -> type | None:
        found = self._named(name)
        if not found and ":" in name:
            if (cls := _at_path(name)) and self._may_go_by_path(cls):
                return cls
            found = self._named(name.partition(":")[2]) or self._named(bare_name(name))
        if not found and "[" in name:
            found = self._named(bare_name(name))
        if len(found) > 1:
            raise Refusal(
                f"could be any of {sorted(map(path_of, found))}. Give the one that it was "
                f"__stored_name__ = {name!r}"
            )
        return found[0] if found else None

    def _named(self, name: str) -> list[type]:
        """Gives the classes of this name. One that is annotated wins over a subclass."""
        for more in ((False, False), (True, False), (True, True)):
            reached = [c for c in _reach(self.hints, *more).classes if not _too_general(c)]
            found = [c for c in reached if vars(c).get("__stored_name__") == name]
            found = found or [c for c in reached if name in _names_of(c)]
            if found:
                # A class that was defined again, as on a reload, lingers until it is collected.
                return list({path_of(cls): cls for cls in found}.values())
        return []

    def _may_go_by_path(self, cls: type) -> bool:
        return _is_stock(cls) or (self._is_open and holds_data(cls))

    def _not_named(self, cls: type) -> str:
        problem = f"is a {cls.__qualname__}, which no annotation here names"
        remedy = f"Annotate it as {cls.__name__}, or use plain values"
        return f"{problem}. {self._unresolved() or remedy}"

    def _not_found(self, name: str) -> str:
        remedy = f"If the class was renamed, give it __stored_name__ = {name!r}"
        if ":" in name:
            remedy = f"Annotate it, or import its module with the workflow's. {remedy}"
        problem = f"was stored as a {name}, which no annotation here names"
        return f"{problem}. {self._unresolved() or remedy}"

    def _unresolved(self) -> str | None:
        for mark in self._reached.unresolved:
            return (
                f"The annotation {mark.text!r} can't be resolved ({mark.why}). Define or import "
                "it at the top level of its module"
            )
        return None


class LoadedClasses(Classes):
    """Any loaded data class. It serves the attributes of exceptions, which are seldom annotated."""

    def name_of(self, cls: type) -> str:
        cls = generic_origin(cls)
        if not (holds_data(cls) or self._named(cls.__name__)) or self.find(path_of(cls)) is not cls:
            raise Refusal(f"is a {cls.__qualname__}, which can't be stored")
        return path_of(cls)

    def find(self, name: str) -> type | None:
        """Gives None for a class that isn't loaded. No code can want it, so plain data will do."""
        if (cls := _at_path(name)) and holds_data(cls):
            return cls
        if len(named := self._named(bare_name(name))) == 1:
            return named[0]
        namesakes = {c for c in descendants(object) if c.__name__ == bare_name(name)}
        if len(moved := list(filter(holds_data, namesakes))) > 1:
            raise Refusal(f"was stored as a {name}, which has moved. Annotate the attribute")
        return moved[0] if moved else None

    def insists_on(self, cls: type, plain: type) -> bool:
        return holds_data(cls) or super().insists_on(cls, plain)

    def keeps_whole(self, value: Any) -> bool:
        """Whether a plain copy would lose its attributes, or its own way to look up a key."""
        cls = type(value)
        is_lazy = value.__class__ is not cls or (
            hasattr(cls, "casefold") and not isinstance(value, str)
        )
        if is_lazy or holds_data(cls):
            return False
        has_attributes = any(name[0] != "_" for name in getattr(value, "__dict__", ()))
        looks_up = hasattr(cls, "__getattr__") or (
            isinstance(value, Mapping) and not isinstance(value, dict)
        )
        return has_attributes or looks_up


class _Reach(NamedTuple):
    classes: list[type]
    unresolved: list[Unresolved]


def _reach(hints: Iterable[Any], with_subclasses: bool = False, with_all: bool = False) -> _Reach:
    """Follows annotations to classes. `with_all` adds those made on use, such as `Page[Order]`."""
    found = _Reach([], [])
    seen: dict[int, Any] = {}  # holds each hint, so that its id can't be reused
    queue = list(hints)
    for given in queue:
        marks = get_args(given) if get_origin(given) is Annotated else ()
        found.unresolved.extend(mark for mark in marks if isinstance(mark, Unresolved))
        if id(hint := bare(given)) in seen:
            continue
        seen[id(hint)] = hint
        queue += _leads_to(hint)
        if isinstance(hint, type) and not is_typed_dict(hint):
            found.classes.append(hint)
            if with_subclasses and not _too_general(hint):
                queue += (c for c in descendants(hint) if with_all or generic_origin(c) is c)
    return found


def _leads_to(hint: Any) -> Iterable[Any]:
    if (origin := get_origin(hint)) is not None:
        return map(type, get_args(hint)) if origin is Literal else (origin, *get_args(hint))
    if isinstance(hint, TypeVar):
        return (hint.__bound__, *hint.__constraints__)
    if is_typed_dict(hint):
        return class_hints(hint).values()
    if isinstance(hint, type) and not _too_general(hint) and (layout := layout_of(hint)):
        return (generic_origin(hint), *layout.hints.values(), *layout.other_hints)
    return ()


def _names_of(cls: type) -> tuple[str, ...]:
    return stored_name(cls), _qualified(cls), path_of(cls)


def _qualified(cls: type) -> str:
    """Gives a nested class's dotted name, and any other's stored name."""
    name = cls.__qualname__.rpartition("<locals>.")[2]
    return name if "." in name else stored_name(cls)


def _at_path(path: str) -> type | None:
    module, _, qualname = path.partition(":")
    if "<locals>" not in qualname:
        found, package = loaded_class(module, qualname), module.partition(".")[0]
        # Python moves its own classes between private modules.
        return loaded_class(package, qualname) if found is None and package in _STOCK else found
    local = [c for c in descendants(object) if c.__qualname__ == qualname and path_of(c) == path]
    return local[-1] if local else None


def _fits(plain: type, annotated: type) -> bool:
    return getattr(annotated, "_is_protocol", False) or issubclass(plain, annotated)


def _is_stock(cls: type) -> bool:
    return cls.__module__.partition(".")[0] in _STOCK and cls is not BaseModel


def _too_general(cls: type) -> bool:
    """Whether its subclasses are too many, and have too little in common, to count as named."""
    general = ("builtins", "typing", "types", "abc", "collections.abc", "enum")
    return cls is BaseModel or cls.__module__ in general
