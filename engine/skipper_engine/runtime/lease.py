"""The right to write one run."""

from collections.abc import Callable
from typing import TypeVar

from skipper_engine.clock import SECOND
from skipper_engine.errors import StoreError
from skipper_engine.logs import log
from skipper_engine.runtime.halts import LeaseLost
from skipper_engine.runtime.seams import Engine
from skipper_engine.store.rows import Glance, Run, Write

T = TypeVar("T")


class Lease:
    def __init__(self, engine: Engine, run: Run) -> None:
        self._engine = engine
        self.run = run
        self.expires = run.due_at or 0
        # The paths of the error classes for whose sake the code has been replayed once more.
        self.replayed_for: set[tuple[str, str]] = set()

    def in_doubt(self, now: int) -> bool:
        """Heartbeats were missed, so the process may have been frozen and replaced."""
        return self.expires - now < self._engine.policy.lease // 3

    def write(self, write: Write, *, if_no_news: bool) -> bool:
        """False, with nothing written, if `if_no_news` and a sender has got to the row first.

        Either way `run` then has the counters and the cancel request as they are now.
        """
        runs, run = self._engine.store.runs, self.run
        # The first try always checks the counter: that is how news costs no query of its own.
        strict = True
        while not self.patiently(lambda: runs.write(run, write, if_no_news=strict)):  # noqa: B023
            seen = self.refresh()
            if seen.revision == run.revision + 1:
                break  # an earlier try took effect, and its reply was lost
            if seen.revision != run.revision:
                raise LeaseLost
            if if_no_news:
                return False
            strict = False
        self.note(write)
        return True

    def note(self, write: Write) -> None:
        """Bring `run` up to date with a write that is committed."""
        for column, value in write.columns.items():
            setattr(self.run, column, value)
        self.run.revision += 1
        self.run.segments += len(write.segments)

    def refresh(self) -> Glance:
        run = self.run
        seen = self.patiently(lambda: self._engine.store.runs.glance(run.id))
        if seen is None or (seen.uid, seen.epoch) != (run.uid, run.epoch):
            raise LeaseLost
        run.inbox, run.reports, run.cancel = seen.inbox, seen.reports, seen.cancel
        run.pauses = seen.pauses
        return seen

    def patiently(self, operation: Callable[[], T]) -> T:
        """Outlast a short outage: giving up would repeat the action whose result is in hand."""
        clock, pause = self._engine.clock, SECOND // 20
        began, slept = clock.now(), 0
        while True:
            try:
                return operation()
            except StoreError as error:
                if max(slept, clock.now() - began) >= self._engine.policy.lease:
                    raise
                if not slept:
                    log.warning("Run %r waits for the database. %s", self.run.id, error)
            clock.sleep(pause)
            slept += pause
            pause = min(2 * pause, SECOND)
