"""Paths such as `module:Outer.Inner`, and what they lead to among the imported modules."""

import sys
from typing import Any


def path_of(thing: Any) -> str:
    return f"{thing.__module__}:{thing.__qualname__}"


def loaded(module: str, qualname: str) -> Any:
    """A member of a module that is already imported. Reads dicts only, so that no code runs."""
    found: Any = sys.modules.get(module)
    for part in filter(None, qualname.split(".")):
        found = getattr(found, "__dict__", {}).get(part)
    return found


def loaded_class(module: str, qualname: str) -> type | None:
    found = loaded(module, qualname)
    return found if isinstance(found, type) else None
