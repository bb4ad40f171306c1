"""Remembers the secrets that are in use, so that an error that quotes one can be masked."""

from typing import Any
from weakref import WeakValueDictionary

# A shorter one would match ordinary words and numbers.
_SHORTEST = 6

_alive: WeakValueDictionary[int, Any] = WeakValueDictionary()


def note(secret: Any) -> None:
    _alive[id(secret)] = secret


def masked(text: str, mask: str) -> str:
    alive = (ref() for ref in _alive.valuerefs())
    values = (secret.get_secret_value() for secret in alive if secret is not None)
    plain = (repr(value)[2:-1] if isinstance(value, bytes) else str(value) for value in values)
    # The longest first, since one may be a part of another.
    for value in sorted({one for one in plain if len(one) >= _SHORTEST}, key=len, reverse=True):
        text = text.replace(value, mask)
    return text
