"""Names classes and functions as `module:Outer.Inner`, and finds them among imported modules."""

import sys
from typing import Any


def path_of(thing: Any) -> str:
    return f"{thing.__module__}:{thing.__qualname__}"


def loaded(module: str, qualname: str) -> Any:
    """Gives a member of a module that is already imported. It only reads dicts, so no code runs."""
    found: Any = sys.modules.get(module)
    for part in filter(None, qualname.split(".")):
        found = getattr(found, "__dict__", {}).get(part)
    return found


def loaded_class(module: str, qualname: str) -> type | None:
    found = loaded(module, qualname)
    return found if isinstance(found, type) else None
