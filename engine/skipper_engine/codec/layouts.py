"""Takes dataclasses, attrs classes, named tuples and pydantic models apart, and rebuilds them.

Constructors, validators and setters don't run again: one that isn't idempotent would change the
value. For the same reason a field is read where it is kept, and not through an accessor.
"""

import dataclasses
from collections.abc import Callable
from contextlib import suppress
from copy import deepcopy
from functools import cached_property, lru_cache, partial
from types import MemberDescriptorType
from typing import Any, get_args

from pydantic import BaseModel, RootModel
from pydantic.fields import FieldInfo
from pydantic_core import PydanticUndefined

from skipper_engine.codec import known_secrets
from skipper_engine.codec.bounds import no_range
from skipper_engine.codec.hints import class_hints
from skipper_engine.codec.refusal import Refusal

Parts = dict[str, Any]

# Among the extras: the fields that have no value, and a mark that the extras are all the state.
_ABSENT, _WHOLE = "#absent", "#whole"
# A hash differs from one process to the next, so attrs has to work it out again.
_CACHED_HASH = "_attrs_cached_hash"
# Where a pydantic secret keeps its value.
SECRET_FIELD = "_secret_value"


class Layout:
    """The fields of one class. Extras are whatever else an instance needs to come back whole."""

    def __init__(
        self, cls: Any, hints: dict[str, Any], defaults: dict[str, Callable[[Parts], Any]]
    ) -> None:
        self.cls = cls
        self.hints = hints
        self.defaults = defaults

    @cached_property
    def is_only_a_record(self) -> bool:
        """Whether the class extends no builtin type."""
        return not any(base.__module__ == "builtins" for base in self.cls.__mro__[:-1])

    @cached_property
    def other_hints(self) -> list[Any]:
        """The annotations of the extras, and the type arguments that the class gives its bases."""
        bases = (base for cls in self.cls.__mro__ for base in vars(cls).get("__orig_bases__", ()))
        private = getattr(self.cls, "__private_attributes__", None)
        others = [h for n, h in class_hints(self.cls).items() if n in private] if private else []
        return [*others, *(argument for base in bases for argument in get_args(base))]

    def check_rebuildable(self) -> None:
        """Refuse now what could be stored but never read."""

    def fields(self, value: Any) -> Parts:
        return dict(zip(self.hints, tuple.__iter__(value), strict=True))

    def extras(self, value: Any) -> Parts:
        return {}

    def build(self, stored: Parts, extras: Parts) -> Any:
        """Makes an instance of today's class. Removed fields go, and new ones get their default."""
        fields: Parts = {}
        for name in self.hints:
            if name in stored:
                fields[name] = stored[name]
            elif name in no_range(extras.get(_ABSENT, ())):
                continue
            elif name in self.defaults:
                fields[name] = self.defaults[name](fields)
            else:
                raise Refusal("was not stored. Give the new field a default").at_field(name)
        return self._assemble(fields, extras)

    def _assemble(self, fields: Parts, extras: Parts) -> Any:
        return tuple.__new__(self.cls, fields.values())


class _Record(Layout):
    """The layout of a class that keeps its fields as attributes."""

    def check_rebuildable(self) -> None:
        try:
            object.__new__(self.cls)
        except TypeError:
            raise Refusal(
                f"is a {self.cls.__qualname__}, a dataclass that extends a builtin type and so "
                "would not come back whole. Keep that part in a field"
            ) from None

    def fields(self, value: Any) -> Parts:
        held = self._held(value)
        if not self._managed and held.keys() >= self.hints.keys():
            return {name: held[name] for name in self.hints}
        fields = {}
        for name in self.hints:
            with suppress(AttributeError):
                is_held = name in held and name not in self._managed
                fields[name] = held[name] if is_held else getattr(value, name)
        return fields

    def extras(self, value: Any) -> Parts:
        held = self._held(value)
        if not self._managed and held.keys() == self.hints.keys():
            return {}
        extras = {name: part for name, part in held.items() if self._is_an_extra(name)}
        fields = self.fields(value)
        if absent := [name for name in self.hints if name not in fields]:
            extras[_ABSENT] = absent
        # A descriptor may keep its value outside the instance, and then its setter has to run.
        if self._managed and self._gives_all_fields(fields, whole := extras | {_WHOLE: True}):
            return whole
        return extras

    def _assemble(self, fields: Parts, extras: Parts) -> Any:
        value = object.__new__(self.cls)
        for name, part in extras.items():
            if not name.startswith("#"):
                self._put(value, name, part)
        if _CACHED_HASH in self._slots or _caches_its_hash(self.cls):
            self._put(value, _CACHED_HASH, None)
        for name, part in fields.items():
            if name not in self._managed:
                self._put(value, name, part)
            elif _WHOLE not in extras or not hasattr(value, name):
                object.__setattr__(value, name, part)
        return value

    @cached_property
    def _slots(self) -> dict[str, Any]:
        members = [item for base in reversed(self.cls.__mro__) for item in vars(base).items()]
        return {name: member for name, member in members if type(member) is MemberDescriptorType}

    @cached_property
    def _managed(self) -> set[str]:
        """The fields that have a setter, such as a property's."""
        members = {
            name: part for base in self.cls.__mro__[::-1] for name, part in vars(base).items()
        }
        settable = {name for name in self.hints if hasattr(type(members.get(name)), "__set__")}
        return {name for name in settable if type(members[name]) is not MemberDescriptorType}

    def _held(self, value: Any) -> Parts:
        held: Parts = getattr(value, "__dict__", {})
        for name, slot in self._slots.items():
            with suppress(AttributeError):
                held = held | {name: slot.__get__(value)}
        return held

    def _put(self, value: Any, name: str, part: Any) -> None:
        if name in self._slots:
            self._slots[name].__set__(value, part)
        elif hasattr(value, "__dict__"):
            vars(value)[name] = part

    def _is_an_extra(self, name: str) -> bool:
        if name in self.hints:
            return name in self._managed
        is_cached = isinstance(getattr(self.cls, name, None), cached_property)
        return not (is_cached or name == _CACHED_HASH or name.startswith("__"))

    def _gives_all_fields(self, fields: Parts, extras: Parts) -> bool:
        with suppress(Exception):  # an accessor may raise anything
            return self.fields(self._assemble(fields, extras)) == fields
        return False


class _Secret(_Record):
    """The layout of one of pydantic's secrets."""

    def _assemble(self, fields: Parts, extras: Parts) -> Any:
        known_secrets.note(secret := super()._assemble(fields, extras))
        return secret


class _Model(Layout):
    def fields(self, value: Any) -> Parts:
        held = vars(value)
        return {name: held[name] for name in self.hints if name in held}

    def extras(self, value: Any) -> Parts:
        extras = {
            "unset": sorted(self.hints.keys() - value.__pydantic_fields_set__),
            "extra": value.__pydantic_extra__,
            "private": value.__pydantic_private__,
            _ABSENT: sorted(self.hints.keys() - vars(value).keys()),
        }
        return {name: part for name, part in extras.items() if part}

    def build(self, stored: Parts, extras: Parts) -> Any:
        unset = [*no_range(extras.get("unset", ())), *self.hints.keys() - stored.keys()]
        return super().build(stored, extras | {"unset": unset})

    def _assemble(self, fields: Parts, extras: Parts) -> Any:
        value = object.__new__(self.cls)
        extra = extras.get("extra", {}) if self.cls.model_config.get("extra") == "allow" else None
        given = {*fields, *no_range(extra or ())}.difference(extras.get("unset", ()))
        put = partial(object.__setattr__, value)
        put("__dict__", fields)
        put("__pydantic_fields_set__", given)
        if not issubclass(self.cls, RootModel):
            put("__pydantic_extra__", extra)
        if self.cls.__private_attributes__ or not issubclass(self.cls, RootModel):
            put("__pydantic_private__", self._private(extras.get("private", {})))
        return value

    def _private(self, stored: Parts) -> Parts | None:
        declared = self.cls.__private_attributes__
        if not declared and not self.cls.__pydantic_post_init__:
            return None
        added = {
            name: private.default_factory()
            if private.default_factory
            else deepcopy(private.default)
            for name, private in declared.items()
            if name not in stored
            and (private.default_factory or private.default is not PydanticUndefined)
        }
        return added | stored


def record_fields(cls: Any) -> list[Any] | None:
    """Gives the field objects of a dataclass or an attrs class, which are much alike."""
    if dataclasses.is_dataclass(cls):
        return list(dataclasses.fields(cls))
    return list(cls.__attrs_attrs__) if hasattr(cls, "__attrs_attrs__") else None


def generic_origin(cls: type) -> type:
    """Gives `Page` for pydantic's `Page[Order]`, which is a class of its own."""
    return getattr(cls, "__pydantic_generic_metadata__", {}).get("origin") or cls


def _layout_of(cls: Any) -> Layout | None:
    if issubclass(cls, BaseModel):
        return None if cls is BaseModel else _model(cls)
    if dataclasses.is_dataclass(cls):
        return _dataclass(cls)
    if hasattr(cls, "__attrs_attrs__"):
        return _attrs(cls)
    if issubclass(cls, tuple) and hasattr(cls, "_field_defaults"):
        return _named_tuple(cls)
    return _Secret(cls, {SECRET_FIELD: Any}, {}) if is_a_secret(cls) else None


layout_of: Callable[[type], Layout | None] = lru_cache(maxsize=4096)(_layout_of)


def _hidden_fields(cls: type) -> frozenset[str]:
    """Gives the fields that are declared with `repr=False`, and the value of a pydantic secret."""
    declared: list[tuple[str, Any]] = [*getattr(cls, "__pydantic_fields__", {}).items()]
    declared += [(field.name, field) for field in getattr(cls, "__attrs_attrs__", ())]
    if dataclasses.is_dataclass(cls):
        hints = class_hints(cls)
        for field in dataclasses.fields(cls):
            marks = (field.default, *getattr(hints.get(field.name), "__metadata__", ()))
            declared += [(field.name, mark) for mark in marks if isinstance(mark, FieldInfo)]
            declared.append((field.name, field))
    # attrs also takes a function there, which is mostly used to mask the value.
    hidden = [name for name, field in declared if not field.repr or callable(field.repr)]
    return frozenset([SECRET_FIELD] if is_a_secret(cls) else hidden)


hidden_fields: Callable[[type], frozenset[str]] = lru_cache(maxsize=4096)(_hidden_fields)


def is_a_secret(cls: type) -> bool:
    bases = (base for base in cls.__mro__ if base.__module__ == "pydantic.types")
    return any("get_secret_value" in vars(base) for base in bases)


def _caches_its_hash(cls: type) -> bool:
    return _CACHED_HASH in getattr(getattr(cls.__hash__, "__code__", None), "co_names", ())


def _model(cls: type[BaseModel]) -> Layout:
    if not cls.__pydantic_complete__:
        cls.model_rebuild(raise_errors=False)

    def default(field: Any, earlier: Parts) -> Any:
        return field.get_default(call_default_factory=True, validated_data=earlier)

    fields = cls.model_fields.items()
    return _Model(
        cls,
        {name: field.annotation for name, field in fields},
        {name: partial(default, field) for name, field in fields if not field.is_required()},
    )


def _dataclass(cls: Any) -> Layout:
    def default(field: Any, earlier: Parts) -> Any:
        return field.default_factory() if field.default is dataclasses.MISSING else field.default

    hints, fields = class_hints(cls), dataclasses.fields(cls)
    return _Record(
        cls,
        {field.name: hints.get(field.name, Any) for field in fields},
        {
            field.name: partial(default, field)
            for field in fields
            if not (field.default is field.default_factory is dataclasses.MISSING)
        },
    )


def _attrs(cls: Any) -> Layout:
    def default(given: Any, earlier: Parts) -> Any:
        if type(given).__name__ != "Factory":
            return given
        return given.factory(layout._assemble(earlier, {})) if given.takes_self else given.factory()

    hints, fields = class_hints(cls), cls.__attrs_attrs__
    layout = _Record(
        cls,
        {field.name: hints.get(field.name, field.type or Any) for field in fields},
        {f.name: partial(default, f.default) for f in fields if repr(f.default) != "NOTHING"},
    )
    return layout


def _named_tuple(cls: Any) -> Layout:
    def default(name: str, earlier: Parts) -> Any:
        return cls._field_defaults[name]

    hints = class_hints(cls)
    return Layout(
        cls,
        {name: hints.get(name, Any) for name in cls._fields},
        {name: partial(default, name) for name in cls._field_defaults},
    )
