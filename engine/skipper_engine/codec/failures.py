"""Exceptions as stored data. `revival` makes exceptions of it again.

Nothing that this module makes of an exception holds a credential.
"""

import traceback
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from types import MemberDescriptorType, TracebackType
from typing import Any

from pydantic import ValidationError

from skipper_engine.codec.blob import field, pack, unpack
from skipper_engine.codec.credentials import redact
from skipper_engine.codec.redacted_trees import redact_tree
from skipper_engine.codec.revival import Flat, Part, codec_for, lineage, paths_of, revive
from skipper_engine.codec.values import ValueCodec, reading
from skipper_engine.errors import CodecError
from skipper_engine.limits import VALUE_BYTES

_TEXT_LENGTH = 16_000
# Text is redacted before it is cut, since a cut could part a credential from what marks it.
_READ_LENGTH = 8 * _TEXT_LENGTH
_PART_BYTES = 256 * 1024
# For all that one error holds, so that its record always fits.
_TOTAL_BYTES = 1024 * 1024
_DEPTH = 10
_MEMBERS = 100


@dataclass(frozen=True)
class Failure:
    """What an exception said, readable without its class."""

    type: str
    message: str
    traceback: str

    def __str__(self) -> str:
        return f"{self.type}: {self.message}" if self.message else self.type


def describe(error: BaseException) -> Failure:
    try:
        lines = traceback.format_exception(type(error), error, _users_part(error.__traceback__))
    except Exception:  # it reads attributes, which a __getattr__ may answer with anything
        lines = traceback.format_tb(error.__traceback__)
    trace = "".join(redact(line[:_READ_LENGTH]) for line in lines)
    return Failure(type(error).__name__, _text(str, error), trace[-_TEXT_LENGTH:])


def encode(error: BaseException) -> bytes:
    """Never refuses. An unstorable argument becomes its repr, and such an attribute is dropped."""
    described = vars(describe(error))
    with suppress(Exception):
        stored = pack(_Flattener().error(error, ()) | described)
        decode(stored)
        if len(stored) <= VALUE_BYTES:
            return stored
    return pack(_outline(error) | described)


def decode(stored: bytes) -> BaseException:
    if len(stored) > VALUE_BYTES:  # each of its parts could be as large as a value
        raise CodecError("The stored error can't be read: it is damaged (too long).")
    return reading("The stored error", lambda: revive(unpack(stored)))


def summary(stored: bytes) -> Failure:
    """It is redacted again, because an earlier release may have stored it."""
    flat = reading("The stored error", lambda: dict(unpack(stored)))
    parts = (field(flat, name, str, "error") for name in ("type", "message", "traceback"))
    return Failure(*map(redact, parts))


def _users_part(whole: TracebackType | None) -> TracebackType | None:
    """Without the frames that led the engine to the user's code, unless there are no others."""
    part = whole
    while part and part.tb_frame.f_globals.get("__name__", "").startswith("skipper_engine."):
        part = part.tb_next
    return part or whole


def _text(show: Callable[[Any], str], value: Any) -> str:
    try:
        return redact(show(value)[:_READ_LENGTH])[:_TEXT_LENGTH]
    except Exception:
        return f"(its __{show.__name__}__ failed)"


def _outline(error: BaseException) -> Flat:
    classes, message = paths_of(type(error)), _text(str, error)
    return {"classes": classes, "message": message, "args": [pack(message)], "attributes": {}}


# The errors that lead to the one at hand.
Above = tuple[BaseException, ...]


class _Flattener:
    def __init__(self) -> None:
        self._room = _TOTAL_BYTES

    def error(self, error: BaseException, above: Above) -> Flat:
        codec, above, flat = codec_for(type(error)), (*above, error), _outline(error)
        self._room -= len(pack(flat))
        if isinstance(error, BaseExceptionGroup):
            flat["group"] = [_text(str, error.message), self._members(error, above)]
        elif isinstance(error, ValidationError):
            problems = error.errors(include_url=False)[:_MEMBERS]
            flat["validation"] = [error.title, [self._problem(codec, p, above) for p in problems]]
        else:
            args = [self._argument(codec, arg, above) for arg in error.args[:_MEMBERS]]
            flat["args"] = args
        for name, value in _attributes(error):
            if isinstance(name, str) and (part := self._part(codec, value, above, name)):
                flat["attributes"][name] = part
        if error.__cause__ is not None and (cause := self._part(codec, error.__cause__, above)):
            flat["cause"] = cause
        return flat

    def _members(self, group: BaseExceptionGroup[Any], above: Above) -> list[Flat]:
        members: list[Flat] = []
        kinds: set[type] = set()
        for member in group.exceptions:
            has_room = len(members) < _MEMBERS and self._room > 0
            # One of each class at least, for `except*`.
            if has_room or type(member) not in kinds or isinstance(member, BaseExceptionGroup):
                kinds.add(type(member))
                members.append(self.error(member, above))
        return members

    def _problem(self, codec: ValueCodec, problem: Any, above: Above) -> Flat:
        return {name: self._argument(codec, part, above) for name, part in problem.items()}

    def _argument(self, codec: ValueCodec, value: Any, above: Above) -> Part:
        if part := self._part(codec, value, above):
            return part
        text = _text(str if type(value) is str else repr, value)
        stored = pack(text[: _TEXT_LENGTH if self._room > 0 else 200])
        self._room -= len(stored)
        return stored

    def _part(self, codec: ValueCodec, value: Any, above: Above, name: str = "") -> Part | None:
        if isinstance(value, BaseException):
            fits = self._room > 0 and len(above) < _DEPTH and not any(value is e for e in above)
            return self.error(value, above) if fits else None
        with suppress(CodecError):
            stored = codec.encode(value)
            # A status code is kept even after a large response body has used up the room.
            if len(stored) <= max(min(_PART_BYTES, self._room), 200):
                stored = pack(redact_tree(unpack(stored), name))
                codec.decode(stored)
                self._room -= len(stored)
                return stored
        return None


def _attributes(error: BaseException) -> Iterator[tuple[Any, Any]]:
    yield from list(vars(error).items())
    # Slots, which is also where builtins keep errno, filename and the like.
    for cls in lineage(type(error))[:-1]:
        for name, member in vars(cls).items():
            is_slot = isinstance(member, MemberDescriptorType) or name == "characters_written"
            if is_slot and not name.startswith("__") and cls is not BaseExceptionGroup:
                with suppress(AttributeError):
                    part = member.__get__(error)
                    if part is not None or cls.__module__ != "builtins":
                        yield name, part
