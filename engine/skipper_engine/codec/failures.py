"""Stores exceptions and reads them back, with `flattening` and `revival` doing the work.

Nothing that this module makes of an exception holds a credential.
"""

import traceback
from contextlib import suppress
from dataclasses import dataclass
from types import TracebackType

from skipper_engine.codec.blob import field, pack, unpack
from skipper_engine.codec.credentials import redact
from skipper_engine.codec.flattening import READ_LENGTH, TEXT_LENGTH, flatten, remains, text_of
from skipper_engine.codec.revival import revive
from skipper_engine.codec.values import reading
from skipper_engine.errors import CodecError
from skipper_engine.limits import VALUE_BYTES


@dataclass(frozen=True)
class Failure:
    """A stored exception as text, which can be read without its class. Credentials are masked.

    Attributes:
        type: The name of the exception's class, such as `"ValueError"`.
        message: What `str()` of the exception gave.
        traceback: The formatted traceback. Of a long one, only the end is kept.
    """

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
    trace = "".join(redact(line[:READ_LENGTH]) for line in lines)
    return Failure(type(error).__name__, text_of(str, error), trace[-TEXT_LENGTH:])


def in_words(error: BaseException) -> str:
    """Gives the error's class and message with no full stop, to be quoted in a sentence."""
    return str(describe(error)).rstrip(".")


def encode(error: BaseException) -> bytes:
    """Packs any error. Of a part that can't be stored, it keeps what it can."""
    described = vars(describe(error))
    with suppress(Exception):
        stored = pack(flatten(error) | described)
        decode(stored)
        if len(stored) <= VALUE_BYTES:
            return stored
    return pack(remains(error) | described)


def decode(stored: bytes) -> BaseException:
    if len(stored) > VALUE_BYTES:  # each of its parts could be as large as a value
        raise CodecError("The stored error can't be read: it is damaged (too long).")
    return reading("The stored error", lambda: revive(unpack(stored)))


def summary(stored: bytes) -> Failure:
    """Reads what an error said, and redacts it again in case an older release stored it."""
    flat = reading("The stored error", lambda: dict(unpack(stored)))
    parts = (field(flat, name, str, "error") for name in ("type", "message", "traceback"))
    return Failure(*map(redact, parts))


def _users_part(whole: TracebackType | None) -> TracebackType | None:
    """Drops the frames that led the engine to the user's code, unless there are no others."""
    part = whole
    while part and part.tb_frame.f_globals.get("__name__", "").startswith("skipper_engine."):
        part = part.tb_next
    return part or whole
