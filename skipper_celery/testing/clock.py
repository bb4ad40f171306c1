"""These clocks stand in for the real one in the harness."""

import time
from collections.abc import Callable
from hashlib import blake2b
from itertools import count
from typing import Any

from skipper_engine.clock import Clock, Overdue


class FakeClock(Clock):
    """A fake clock only moves when it is told to."""

    def __init__(self, at: int) -> None:
        self.at = at

    def now(self) -> int:
        return self.at

    def steady(self) -> int:
        return self.at

    def shared_now(self, of_the_database: Callable[[], int]) -> int:
        return self.at

    def move_to(self, at: int) -> None:
        self.at = at

    def sleep(self, duration: int) -> None:
        pass

    def call_within(self, timeout: int, fn: Callable[[], Any]) -> Any:
        """Run `fn` to its end with no thread, and then judge its time by both clocks."""
        fake, real = self.at, time.monotonic_ns()

        def judge() -> None:
            if max(self.at - fake, time.monotonic_ns() - real) > timeout:
                raise Overdue from None

        try:
            result = fn()
        except Exception:
            judge()
            raise
        judge()
        return result


class RepeatableClock(FakeClock):
    """This clock has no chance in it, so a scenario always has the same ids, keys and times."""

    def __init__(self, at: int, salt: str) -> None:
        super().__init__(at)
        self._salt = salt
        self._numbers = count(1)

    def new_uid(self, run_id: str) -> bytes:
        return blake2b(f"{self._salt} {run_id}".encode(), digest_size=16).digest()

    def new_run_id(self) -> str:
        return f"run-{next(self._numbers)}"

    def jitter(self) -> float:
        return 1
