"""Leaving workflow code for good, whatever it does to hold on."""

import sys
import traceback
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any

from skipper_engine.turn.halts import Suspend


def raise_in_handlers() -> None:
    """Make the next `except` that catches Suspend raise it again.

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

    frame: FrameType | None = sys._getframe()
    while frame and frame.f_code is not _contained.__code__:
        if not frame.f_globals.get("__name__", "").startswith("skipper_engine."):
            frame.f_trace = trace
        frame = frame.f_back
    sys.settrace(lambda *_: None)


def outcome_of(code: Callable[[], Any]) -> tuple[Any, BaseException | None]:
    """What `code` returns or raises, leaving no trace of `raise_in_handlers` behind."""
    tracer = sys.gettrace()
    (outcome,) = _contained(code)
    _close_generators(outcome[1])
    if sys.gettrace() is not tracer:
        sys.settrace(tracer)
    return outcome


def _contained(code: Callable[[], Any]) -> Iterator[tuple[Any, BaseException | None]]:
    # A generator has its own sys.exc_info(), which a handler that was cut short never resets.
    outcome: tuple[Any, BaseException | None]
    try:
        outcome = code(), None
    except BaseException as error:
        outcome = None, error
    yield outcome


def _close_generators(error: BaseException | None) -> None:
    """Tracebacks keep them alive, and their `finally` would run later, outside this run."""
    seen: set[int] = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        traceback.clear_frames(error.__traceback__)
        error = error.__context__
