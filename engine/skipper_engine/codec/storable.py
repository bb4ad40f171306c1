"""Finds annotations that rule out every value, so that an action can be stopped before it runs."""

import inspect
from collections.abc import AsyncIterator, Callable, Iterator
from enum import Enum
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin

from pydantic import BaseModel

from skipper_engine.codec import adapters
from skipper_engine.codec.advice import is_a_row, why_unstorable
from skipper_engine.codec.classes import descendants
from skipper_engine.codec.converters import converter_of
from skipper_engine.codec.hints import bare, class_hints, is_typed_dict
from skipper_engine.codec.layouts import layout_of
from skipper_engine.codec.plain import may_be_plain
from skipper_engine.codec.subclasses import has_its_own_maker

_NEVER: tuple[Any, ...] = (Callable, Iterator, AsyncIterator)


def objection(hint: Any, above: tuple[Any, ...] = ()) -> str | None:
    """Says why no value that is worth having can be stored under this annotation, if so."""
    hint = bare(hint)
    if any(hint is outer for outer in above):
        return None
    origin, above = get_origin(hint), (*above, hint)
    if origin in (Union, UnionType):
        found = [objection(option, above) for option in get_args(hint) if option is not NoneType]
        return found[0] if all(found) else None
    cls = origin or hint
    if origin is Literal or not isinstance(cls, type) or converter_of(cls):
        return None
    if not (_is_storable(cls) or any(map(_is_storable, descendants(cls)))):
        return why_unstorable(cls)
    parts = get_args(hint) if may_be_plain(cls) and not layout_of(cls) else _required_parts(cls)
    return next(filter(None, (objection(part, above) for part in parts)), None)


def _is_storable(cls: type) -> bool:
    if converter_of(cls):
        return True
    if is_a_row(cls) or cls in _NEVER:
        return False
    is_open_ended = cls in (Any, object, type, NoneType, BaseModel) or inspect.isabstract(cls)
    if is_open_ended or getattr(cls, "_is_protocol", False) or cls.__module__ == "numbers":
        return True
    is_data = issubclass(cls, Enum) or layout_of(cls) is not None
    return is_data or may_be_plain(cls) or has_its_own_maker(cls) or adapters.has_adapter(cls)


def _required_parts(cls: Any) -> list[Any]:
    """Gives the annotations of the fields that can't be left out, and can't be None."""
    if is_typed_dict(cls):
        hints = [hint for key, hint in class_hints(cls).items() if key in cls.__required_keys__]
    elif layout := layout_of(cls):
        hints = [hint for name, hint in layout.hints.items() if name not in layout.defaults]
    else:
        return []
    return [hint for hint in hints if NoneType not in get_args(bare(hint))]
