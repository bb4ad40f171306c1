"""Keeps the converters by which the app has taught the codec to store its own classes."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from skipper_engine.codec.refusal import Refusal


@dataclass(frozen=True, eq=False)
class Converter:
    """A pair of functions between a class and a value that can be stored, from `sk.converter`."""

    name: str
    cls: type
    to_stored: Callable[[Any], Any]
    from_stored: Callable[[Any], Any]


_by_class: dict[type, Converter] = {}
_by_name: dict[str, Converter] = {}


def add(converter: Converter) -> None:
    _by_class[converter.cls] = _by_name[converter.name] = converter


def converter_of(cls: type) -> Converter | None:
    """Gives the converter of the class, or of its nearest base that has one."""
    return next(filter(None, map(_by_class.get, cls.__mro__)), None) if _by_class else None


def converter_named(name: str) -> Converter:
    if name not in _by_name:
        raise Refusal(
            f"was stored by the converter {name!r}, which this process doesn't have. Import the "
            f"module that calls sk.converter, or if the class was renamed give that name={name!r}"
        )
    return _by_name[name]
