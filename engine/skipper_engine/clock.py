"""Reads and converts time. The engine keeps each instant and duration as integer nanoseconds."""

import math
import os
import random
import threading
import time
import uuid
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextvars import copy_context
from datetime import UTC, datetime, timedelta
from typing import Any, TypeVar

T = TypeVar("T")
Duration = timedelta | float

SECOND = 1_000_000_000
# The last instant that a 64-bit column holds, in the year 2262.
FOREVER = 2**63 - 1
ACTION_THREAD = "skipper-action"

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)


class Overdue(Exception):
    """The function given to `Clock.call_within` took too long."""

    def __init__(self, outcome: Future[Any] | None = None) -> None:
        super().__init__()
        # If the function is still running, this is done once it has ended.
        self.outcome = outcome


class Clock:
    """The engine's source of time and chance, which tests replace."""

    def now(self) -> int:
        return time.time_ns()

    def steady(self) -> int:
        """A time that never jumps, for measuring short spans."""
        return time.monotonic_ns()

    def shared_now(self, of_the_database: Callable[[], int]) -> int:
        """The time by a clock that all workers share. A rate is counted by it."""
        return of_the_database()

    def new_uid(self, run_id: str) -> bytes:
        return os.urandom(16)

    def new_run_id(self) -> str:
        return str(uuid.uuid4())

    def jitter(self) -> float:
        """Gives a factor for a pause, at most 1 so `max_delay` holds and tests can skip `delay`."""
        return random.uniform(0.75, 1)

    def sleep(self, duration: int) -> None:
        time.sleep(duration / SECOND)

    def call_within(self, timeout: int, fn: Callable[[], Any]) -> Any:
        """Call `fn` in a thread that is left behind if it overruns: nothing can stop it."""
        return call_in_a_thread(ACTION_THREAD, timeout / SECOND, fn)


def call_in_a_thread(name: str, seconds: float, fn: Callable[[], T]) -> T:
    outcome: Future[T] = Future()
    call = (settle, outcome, fn)
    threading.Thread(target=copy_context().run, args=call, name=name, daemon=True).start()
    if not wait([outcome], seconds).done:
        raise Overdue(outcome)
    return outcome.result()


def settle(outcome: Future[T], fn: Callable[[], T]) -> None:
    try:
        outcome.set_result(fn())
    except BaseException as error:
        outcome.set_exception(error)


def nanos(what: str, duration: Duration) -> int:
    if type(duration) is int:
        return max(-FOREVER, min(duration * SECOND, FOREVER))
    if isinstance(duration, timedelta):
        return min(duration // _MICROSECOND * 1000, FOREVER)
    if isinstance(duration, bool) or not isinstance(duration, int | float):
        raise TypeError(f"{what} must be a timedelta or a number of seconds, not {duration!r}.")
    if math.isnan(duration):
        raise ValueError(f"{what} must be a timedelta or a number of seconds, not NaN.")
    return round(max(-FOREVER, min(duration * SECOND, FOREVER)))


def positive_nanos(what: str, duration: Duration) -> int:
    length = nanos(what, duration)
    if length <= 0:
        raise ValueError(f"{what} must be above zero, not {duration!r}.")
    return length


def instant(what: str, moment: datetime) -> int:
    if not isinstance(moment, datetime):
        raise TypeError(f"{what} must be a datetime, not {moment!r}.")
    if moment.utcoffset() is None:
        raise ValueError(
            f"{what} is a naive datetime ({moment}), which workers would read in their own zones. "
            "Give it a tzinfo, such as datetime.UTC."
        )
    return max(0, nanos(what, moment - _EPOCH))


def after(start: int, duration: int) -> int:
    return min(start + max(duration, 0), FOREVER)


def to_datetime(at: int) -> datetime:
    return _EPOCH + timedelta(microseconds=at // 1000)


def in_words(duration: int) -> str:
    for unit, seconds in (("d", 86400), ("h", 3600), ("min", 60)):
        if duration and duration % (seconds * SECOND) == 0:
            return f"{duration // (seconds * SECOND)} {unit}"
    return f"{duration / SECOND:g} s"


def roughly(duration: int) -> str:
    """Words a measured duration to two or three digits."""
    seconds = duration / SECOND
    for unit, length in (("d", 86400), ("h", 3600), ("min", 60), ("s", 1)):
        if seconds >= length:
            return f"{round(seconds / length, 1):g} {unit}"
    return f"{seconds * 1000:.3g} ms"
