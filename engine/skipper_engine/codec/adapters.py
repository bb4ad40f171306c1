"""Named classes that have no fields to take apart, and can be made again from plain data."""

import builtins
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from functools import lru_cache
from typing import Any
from uuid import UUID

from pydantic import TypeAdapter, ValidationError

from skipper_engine.codec.plain import NOT_PLAIN
from skipper_engine.codec.refusal import Refusal

_FACTORIES = ("list", "dict", "set", "int", "float", "str", "bool", "tuple")

_adapter: Callable[[type], TypeAdapter[Any]] = lru_cache(maxsize=1024)(TypeAdapter)


def has_adapter(cls: type) -> bool:
    try:
        return bool(_adapter(cls))
    except Exception:  # a class may build its schema with any code
        return False


def adapted(value: Any) -> Any:
    """What pydantic makes of a path, a URL and the like, if it can make the same value again."""
    with suppress(TypeError, ValueError, RuntimeError):
        adapter = _adapter(type(value))
        plain = adapter.dump_python(value, mode="json")
        if _is_the_same(adapter.validate_python(plain), value):
            return plain
    return NOT_PLAIN


def validated(cls: type, plain: Any) -> Any:
    try:
        return _adapter(cls).validate_python(plain)
    except ValidationError as error:  # its own text would quote the value
        problem = f"is no longer a valid {cls.__name__}"
        raise Refusal(f"{problem} ({error.errors()[0]['msg']})", problem) from None


def arguments_for(value: Any, plain: Any) -> list[Any] | None:
    """What `constructed` needs to make a subclass's instance from its plain value, if it can."""
    arguments = [plain]
    if isinstance(value, defaultdict):
        factory = next((n for n in _FACTORIES if getattr(builtins, n) is value.default_factory), "")
        if value.default_factory and not factory:
            return None
        arguments.append(factory)
    with suppress(Exception):  # a constructor may raise anything
        if _is_the_same(constructed(type(value), *arguments), value):
            return arguments
    return None


def constructed(cls: Any, plain: Any, factory: str = "") -> Any:
    if issubclass(cls, defaultdict):
        return cls(getattr(builtins, factory) if factory in _FACTORIES else None, plain)
    if issubclass(cls, datetime):
        return cls(*plain.timetuple()[:6], plain.microsecond, tzinfo=plain.tzinfo, fold=plain.fold)
    if issubclass(cls, date):
        return cls(plain.year, plain.month, plain.day)
    if issubclass(cls, time):
        return cls.fromisoformat(plain.isoformat())
    if issubclass(cls, timedelta):
        return cls(days=plain.days, seconds=plain.seconds, microseconds=plain.microseconds)
    return cls(str(plain)) if issubclass(cls, UUID) else cls(plain)


def _is_the_same(again: Any, value: Any) -> bool:
    return type(again) is type(value) and bool(again == value or again != again)
