"""Says what has really stopped a run, in words that other runs with that cause share."""

import re
from pathlib import PurePath
from typing import NamedTuple

from skipper_engine.codec.failures import Failure

_FRAME = re.compile(r'File "(.+)", line (\d+), in ')
_OF_A_LIBRARY = re.compile(
    r"site-packages|dist-packages|[/\\]lib[/\\]python|skipper_(engine|celery)"
)
# A word with a digit in it is an id, a time or an amount, unless it looks like an HTTP status.
_PARTICULAR = re.compile(r"(?<![\w.-])(?![1-5]\d\d [A-Z])[\w.:/@~+-]*\d[\w/@~+-]*")
_LONGEST = 160


class Cause(NamedTuple):
    """The broad one is the error's class and line. The exact one adds what it said."""

    broad: str
    exact: str


def cause_of(reason: str | None, error: Failure | None) -> Cause:
    if error and (reason is None or error.type in reason):
        broad = " at ".join(filter(None, (error.type, _line_of(error))))
        return Cause(broad, ": ".join(filter(None, (broad, _general(error.message)))))
    broad = re.split(r"[:.('\"]", reason or "", maxsplit=1)[0].strip()
    return Cause(broad, _general((reason or "").split(". ")[0]).rstrip("."))


def _line_of(error: Failure) -> str:
    """The last line of the app's own code that the error went through."""
    frames = _FRAME.findall(error.traceback.rpartition("Traceback (most recent")[2])
    own = [frame for frame in frames if not _OF_A_LIBRARY.search(frame[0])]
    return next((f"{PurePath(path).name}:{line}" for path, line in reversed(own)), "")


def _general(text: str) -> str:
    return _PARTICULAR.sub("…", text.partition("\n")[0][:_LONGEST]).strip()
