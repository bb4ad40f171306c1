"""Taking dataclasses, named tuples and pydantic models apart, and putting them back together.

Constructors and validators don't run again: one that isn't idempotent would change the value.
"""

import dataclasses
from collections.abc import Callable
from copy import deepcopy
from functools import cached_property, lru_cache, partial
from types import MemberDescriptorType
from typing import Any

from pydantic import BaseModel, RootModel
from pydantic.fields import FieldInfo
from pydantic_core import PydanticUndefined

from skipper_engine.codec.bounds import no_range
from skipper_engine.codec.hints import class_hints
from skipper_engine.codec.refusal import Refusal

Parts = dict[str, Any]


class Layout:
    """The fields of one class. Extras are whatever else an instance needs to come back whole."""

    def __init__(
        self, cls: Any, hints: dict[str, Any], defaults: dict[str, Callable[[Parts], Any]]
    ) -> None:
        self.cls = cls
        self.hints = hints
        self.defaults = defaults

    def check_rebuildable(self) -> None:
        """Refuse now what could be stored but never read."""

    def fields(self, value: Any) -> Parts:
        try:
            return {name: getattr(value, name) for name in self.hints}
        except AttributeError as error:
            raise Refusal("has no value").at_field(str(error.name)) from None

    def extras(self, value: Any) -> Parts:
        return {}

    def build(self, stored: Parts, extras: Parts) -> Any:
        """An instance of today's class: removed fields are dropped, new ones get their default."""
        fields: Parts = {}
        for name in self.hints:
            if name in stored:
                fields[name] = stored[name]
            elif name in self.defaults:
                fields[name] = self.defaults[name](fields)
            else:
                raise Refusal("was not stored. Give the new field a default").at_field(name)
        return self._assemble(fields, extras)

    def _assemble(self, fields: Parts, extras: Parts) -> Any:
        return tuple.__new__(self.cls, fields.values())


class _Dataclass(Layout):
    def check_rebuildable(self) -> None:
        try:
            object.__new__(self.cls)
        except TypeError:
            raise Refusal(
                f"is a {self.cls.__qualname__}, a dataclass that extends a builtin type and so "
                "would not come back whole. Keep that part in a field"
            ) from None

    @cached_property
    def _slots(self) -> list[str]:
        members = [item for base in self.cls.__mro__ for item in vars(base).items()]
        return [n for n, m in members if type(m) is MemberDescriptorType and n not in self.hints]

    def extras(self, value: Any) -> Parts:
        slots = {name: getattr(value, name) for name in self._slots if hasattr(value, name)}
        return {
            name: part
            for name, part in (getattr(value, "__dict__", {}) | slots).items()
            if name not in self.hints
            and not name.startswith("__")
            and not isinstance(getattr(self.cls, name, None), cached_property)
        }

    def _assemble(self, fields: Parts, extras: Parts) -> Any:
        value = object.__new__(self.cls)
        for name, part in extras.items():
            if name in self._slots:
                object.__setattr__(value, name, part)
            elif hasattr(value, "__dict__"):
                vars(value)[name] = part
        for name, part in fields.items():
            object.__setattr__(value, name, part)
        return value


class _Model(Layout):
    def extras(self, value: Any) -> Parts:
        extras = {
            "unset": sorted(self.hints.keys() - value.model_fields_set),
            "extra": value.__pydantic_extra__,
            "private": value.__pydantic_private__,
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


def generic_origin(cls: type) -> type:
    """`Page` for pydantic's `Page[Order]`, which is a class of its own."""
    return getattr(cls, "__pydantic_generic_metadata__", {}).get("origin") or cls


def _layout_of(cls: Any) -> Layout | None:
    if issubclass(cls, BaseModel):
        return _model(cls)
    if dataclasses.is_dataclass(cls):
        return _dataclass(cls)
    if issubclass(cls, tuple) and hasattr(cls, "_field_defaults"):
        return _named_tuple(cls)
    return None


layout_of: Callable[[type], Layout | None] = lru_cache(maxsize=4096)(_layout_of)


def _hidden_fields(cls: type) -> frozenset[str]:
    """The fields that are declared with `repr=False`, in the way of dataclasses or of pydantic."""
    declared: list[tuple[str, Any]] = [*getattr(cls, "__pydantic_fields__", {}).items()]
    if dataclasses.is_dataclass(cls):
        hints = class_hints(cls)
        for field in dataclasses.fields(cls):
            marks = (field.default, *getattr(hints.get(field.name), "__metadata__", ()))
            declared += [(field.name, mark) for mark in marks if isinstance(mark, FieldInfo)]
            declared.append((field.name, field))
    return frozenset(name for name, field in declared if not field.repr)


hidden_fields: Callable[[type], frozenset[str]] = lru_cache(maxsize=4096)(_hidden_fields)


def _model(cls: type[BaseModel]) -> Layout:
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
    return _Dataclass(
        cls,
        {field.name: hints.get(field.name, Any) for field in fields},
        {
            field.name: partial(default, field)
            for field in fields
            if not (field.default is field.default_factory is dataclasses.MISSING)
        },
    )


def _named_tuple(cls: Any) -> Layout:
    def default(name: str, earlier: Parts) -> Any:
        return cls._field_defaults[name]

    hints = class_hints(cls)
    return Layout(
        cls,
        {name: hints.get(name, Any) for name in cls._fields},
        {name: partial(default, name) for name in cls._field_defaults},
    )
