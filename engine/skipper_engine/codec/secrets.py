"""pydantic's secrets may only be stored where payloads are encrypted. The host says if they are."""

from collections.abc import Callable
from typing import Any, get_args

from skipper_engine.codec.hints import bare
from skipper_engine.codec.layouts import is_a_secret, layout_of

NEEDS_KEYS = (
    "which would be stored as plain text. Set encryption_keys, or pass a name for the secret and "
    "look it up in the action"
)

_are_safe: Callable[[], bool] = lambda: False  # noqa: E731


def ask(are_safe: Callable[[], bool]) -> None:
    """Have this function asked whenever a secret is about to be stored."""
    global _are_safe
    _are_safe = are_safe


def objection(cls: type) -> str | None:
    """Gives the end of a sentence, if this is the class of a secret that can't be stored now."""
    if is_a_secret(cls) and not _are_safe():
        return f"a {cls.__name__}, {NEEDS_KEYS}"
    return None


def named_in(hint: Any, above: tuple[Any, ...] = ()) -> type | None:
    """Gives the class of a secret that values of this annotation may hold."""
    hint = bare(hint)
    cls = getattr(hint, "__origin__", hint)
    if any(hint is outer for outer in above):
        return None
    if isinstance(cls, type) and is_a_secret(cls):
        return cls
    layout = layout_of(cls) if isinstance(cls, type) else None
    parts = (*get_args(hint), *(layout.hints.values() if layout else ()))
    return next(filter(None, (named_in(part, (*above, hint)) for part in parts)), None)
