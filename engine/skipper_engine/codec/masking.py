"""Masks the fields that are declared with `repr=False`, wherever a value is shown to people."""

import sys
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from skipper_engine.codec.classes import bare_name, descendants, stored_name
from skipper_engine.codec.credentials import MASK
from skipper_engine.codec.layouts import hidden_fields, record_fields


class Fields(dict[str, Any]):
    """An instance as plain data. It holds the real values, and knows which of them to mask."""

    # The instance's class, or its stored name if the instance couldn't be rebuilt.
    origin: type | str = ""

    @classmethod
    def of(cls, origin: type | str, values: Mapping[str, Any]) -> "Fields":
        fields = cls(values)
        fields.origin = origin
        return fields

    def masked(self) -> dict[str, Any]:
        """Masks the hidden fields, and any that no class declares, which may have been hidden."""
        if isinstance(self.origin, type):
            return masked(self.origin, self)
        shown = _shown_by_namesakes(self.origin, len(sys.modules))
        return {name: value if name in shown else MASK for name, value in self.items()}

    def __repr__(self) -> str:
        return repr(self.masked())


class Undecoded(bytes):
    """A stored value that can't be read even as plain data. Any part of it may be hidden."""

    def __repr__(self) -> str:
        return f"({len(self):,} bytes that can't be read)"

    __str__ = __repr__


def masked(cls: type, values: Mapping[str, Any]) -> dict[str, Any]:
    hidden = hidden_fields(cls)
    return {name: MASK if name in hidden else value for name, value in values.items()}


@lru_cache(maxsize=256)
def _shown_by_namesakes(name: str, modules: int) -> frozenset[str]:
    """Gives the fields that loaded classes of this name declare, and none of them hides.

    The search is slow, so its answer is kept until the number of `modules` changes.
    """
    declared: set[str] = set()
    hidden: set[str] = set()
    for cls in descendants(object):
        if stored_name(cls) in (name, bare_name(name)):
            declared.update(_declared(cls))
            hidden.update(hidden_fields(cls))
    return frozenset(declared - hidden)


def _declared(cls: type) -> list[str]:
    if (fields := record_fields(cls)) is not None:
        return [field.name for field in fields]
    return [*getattr(cls, "_fields" if issubclass(cls, tuple) else "__pydantic_fields__", ())]
