"""This module turns any stored value into JSON's types, for people and scripts to read."""

import math
from collections.abc import Collection, Mapping
from datetime import date, time, timedelta
from enum import Enum
from typing import Any

from pydantic import BaseModel

from skipper_engine.codec import Fields, converter_of, masked, record_fields


def plain(value: Any) -> Any:
    """Return what a value says, without its type or its hidden fields. This never raises."""
    if isinstance(value, Enum):
        return plain(value.value if isinstance(value.value, str) else value.name)
    if isinstance(value, str):
        return value.encode(errors="backslashreplace").decode()  # a lone surrogate isn't UTF-8
    if isinstance(value, int):
        return value if value.bit_length() < 10_000 else hex(value)  # str() has a limit
    if value is None or (isinstance(value, float) and math.isfinite(value)):
        return value
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, timedelta):
        return value.total_seconds()
    if isinstance(value, bytes | bytearray | range):
        return repr(value)
    if (parts := _parts(value)) is not None:
        return {str(plain(key)): plain(part) for key, part in parts.items()}
    if isinstance(value, Collection):
        return [plain(item) for item in value]
    # A class that has a text of its own may hide a part of itself there.
    converter, text = converter_of(type(value)), str(value)
    return plain(
        converter.to_stored(value) if converter and text == object.__repr__(value) else text
    )


def _parts(value: Any) -> Mapping[Any, Any] | None:
    if (fields := record_fields(type(value))) is not None:
        return masked(type(value), {f.name: getattr(value, f.name, None) for f in fields})
    if isinstance(value, BaseModel):
        return masked(type(value), dict(value))
    if isinstance(value, Fields):
        return value.masked()
    if isinstance(value, tuple) and hasattr(value, "_asdict"):
        return dict(value._asdict())
    return value if isinstance(value, Mapping) else None
