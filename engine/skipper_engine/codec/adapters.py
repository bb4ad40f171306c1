"""Stores through pydantic the classes that have no fields, such as paths and URLs."""

import re
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from typing import Any

from pydantic import TypeAdapter, ValidationError

from skipper_engine.codec.plain import NOT_PLAIN
from skipper_engine.codec.refusal import Refusal

_adapter: Callable[[type], TypeAdapter[Any]] = lru_cache(maxsize=1024)(TypeAdapter)


def has_adapter(cls: type) -> bool:
    try:
        return bool(_adapter(cls))
    except Exception:  # a class may build its schema with any code
        return False


def adapted(value: Any) -> Any:
    """Gives pydantic's plain form of the value, or NOT_PLAIN if that wouldn't come back equal."""
    with suppress(TypeError, ValueError, RuntimeError):
        adapter = _adapter(type(value))
        plain = adapter.dump_python(value, mode="json")
        again = adapter.validate_python(plain)
        if type(again) is type(value) and (again == value or again != again):
            return plain
    # pydantic keeps only the text of a pattern.
    return [value.pattern, value.flags] if isinstance(value, re.Pattern) else NOT_PLAIN


def validated(cls: type, plain: Any) -> Any:
    if cls is re.Pattern and isinstance(plain, list):
        return re.compile(*plain)
    try:
        return _adapter(cls).validate_python(plain)
    except ValidationError as error:  # its own text would quote the value
        problem = f"is no longer a valid {cls.__name__}"
        raise Refusal(f"{problem} ({error.errors()[0]['msg']})", problem) from None
