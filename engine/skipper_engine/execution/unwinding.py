"""Leaving workflow code for good, whatever it does to hold on."""

import sys
import traceback
from types import FrameType
from typing import Any, NoReturn

from skipper_engine.turn.halts import Suspend

_SWALLOWED_TOO_OFTEN = 100


def stop(times: int) -> NoReturn:
    """Raise Suspend, for that many times in one execution."""
    if times > _SWALLOWED_TOO_OFTEN:
        _raise_in_handlers()
    raise Suspend


def close_generators(error: BaseException | None) -> None:
    """Tracebacks keep them alive, and their `finally` would run later, outside this run."""
    seen: set[int] = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        traceback.clear_frames(error.__traceback__)
        for frame, _ in traceback.walk_tb(error.__traceback__):
            len(frame.f_locals)  # before Python 3.13, this empties a copy that tools have made
        error = error.__context__


def _raise_in_handlers() -> None:
    """Make the next `except` on this greenlet that catches Suspend raise it again.

    `while True: try: ... except: pass` would otherwise spin for ever. A trace function is the
    only thing that can raise inside the handler, which the `try` doesn't cover.
    """
    caught_in: set[FrameType] = set()

    def trace(frame: FrameType, event: str, argument: Any) -> Any:
        if event == "exception":
            caught_in.add(frame)
        elif event == "line" and frame in caught_in:
            raise Suspend
        return trace

    for frame, _ in traceback.walk_stack(sys._getframe()):
        if not frame.f_globals.get("__name__", "").startswith("skipper_engine."):
            frame.f_trace = trace
    sys.settrace(lambda *_: None)
