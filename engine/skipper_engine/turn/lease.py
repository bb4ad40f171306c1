"""The right to write one run."""

from collections.abc import Callable
from typing import TypeVar

from skipper_engine.clock import SECOND
from skipper_engine.errors import RowHeld, StoreError, StoreUnavailable
from skipper_engine.host.engine import Engine
from skipper_engine.logs import log
from skipper_engine.store.lock_waits import impatient
from skipper_engine.store.rows import Run, RunHeader, Write
from skipper_engine.turn.halts import LeaseLost

T = TypeVar("T")


class Lease:
    """A claimed run. Every write through it is fenced, and outlasts a short outage."""

    def __init__(self, engine: Engine, run: Run, may_hand_over: bool = False) -> None:
        self.engine = engine
        self.run = run
        self.expires = run.due_at or 0
        # Whether a write that can't get through is soon given up, for a thread to make later.
        self.may_hand_over = may_hand_over
        # The paths of the error classes for whose sake the code has been replayed once more.
        self.replayed_for: set[tuple[str, str]] = set()

    def stop_handing_over(self) -> None:
        self.may_hand_over = False

    def note_renewal(self, until: int) -> None:
        self.expires = until

    def in_doubt(self, now: int) -> bool:
        """Whether heartbeats were missed, so that the process may have been frozen and replaced."""
        return self.expires - now < self.engine.policy.lease // 3

    def write(self, write: Write, *, if_no_news: bool) -> bool:
        """Commit the write. Gives False, and writes nothing, if `if_no_news` and news has come.

        It does the same if it applies signals, and any signal has been withdrawn since.
        Either way `run` then has the counters and the cancel request as they are now.
        """
        run, policy = self.run, self.engine.policy
        patience = policy.grace if self.may_hand_over else policy.lease
        # The first try always checks the counter: that is how news costs no query of its own.
        conditions = {"if_no_news": True}
        while not self.patiently(lambda: self._try(write, conditions), patience):
            known = run.cancel, run.reports
            seen = self.refresh()
            if seen.revision == run.revision + 1:
                break  # an earlier try took effect, and its reply was lost
            if seen.revision != run.revision:
                raise LeaseLost
            if write.withdrawn not in (None, seen.withdrawn):
                return False
            if if_no_news and not (write.passes_signals and known == (run.cancel, run.reports)):
                return False
            # Or else a storm of signals would always get to the row first.
            conditions.update(if_no_news=if_no_news, but_signals=True)
        run.note_write(write)
        if run.leased:
            self.expires = write.columns.get("due_at") or self.expires
        return True

    def _try(self, write: Write, conditions: dict[str, bool]) -> bool:
        self.engine.faults.before_commit(self.run, write)
        if is_written := self.engine.store.runs.write(self.run, write, **conditions):
            self.engine.faults.after_commit(self.run, write)
        return is_written

    def refresh(self) -> RunHeader:
        """Read the news that has reached the row."""
        run = self.run
        seen = self.patiently(lambda: self.engine.store.runs.header(run.id))
        if seen is None or (seen.uid, seen.epoch) != (run.uid, run.epoch):
            raise LeaseLost
        run.note_news(seen)
        return seen

    def patiently(self, operation: Callable[[], T], patience: int | None = None) -> T:
        """Outlast a short outage, by default one as long as a lease."""
        clock, pause = self.engine.clock, SECOND // 20
        began, slept = clock.now(), 0
        while True:
            try:
                with impatient():
                    return operation()
            except StoreError as error:
                is_passing = isinstance(error, StoreUnavailable)
                limit = patience if patience and is_passing else self.engine.policy.lease
                if max(slept, clock.now() - began) >= limit:
                    raise
                if self.may_hand_over and isinstance(error, RowHeld):
                    raise
                if not slept:
                    log.warning("Run %r waits for the database. %s", self.run.id, error)
            clock.sleep(pause)
            slept += pause
            pause = min(2 * pause, SECOND)
