"""This module keeps suspects, the runs that may have killed a worker, apart from other runs.

| Leases lost in a row | The run is tried |
| --- | --- |
| Up to 1 | As any other |
| 2 or 3 | Beside no other suspect |
| 4, after which it would block | Beside no other run |

A suspect waits before it is claimed, so the crash of another never counts against it.
"""

import threading
from collections.abc import Callable

from skipper_engine import limits
from skipper_engine.clock import SECOND
from skipper_engine.execution import Cache, claim, execute_leased
from skipper_engine.host import Engine
from skipper_engine.store import Run

_TRUSTED = 1
_LAST_TRY = limits.LOST_LEASES - 1
# How long a turn waits to be let in. Then its message is dropped, and the sweeper sends another.
_QUEUE_SECONDS = 1.0
_LOOK_SECONDS = 0.05


class _Trial:
    """A trial is a suspect's turn. It stops being open as soon as the run makes progress."""

    def __init__(self, lost: int) -> None:
        self.is_alone = lost >= _LAST_TRY
        self.run: Run | None = None

    @property
    def is_open(self) -> bool:
        return self.run is None or self.run.lost > _TRUSTED


class Quarantine:
    """The quarantine admits turns to a threaded or green pool, by the table above."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._trial: _Trial | None = None
        # How many turns are under way, a suspect's included.
        self._turns = 0

    def execute(self, engine: Engine, id: str, cache: Cache | None = None) -> None:
        with self._changed:
            if self._is_shut() and not self._wait(lambda: not self._is_shut()):
                return
            self._turns += 1
        try:
            if run := claim(engine, id, _TRUSTED):
                return execute_leased(engine, run, inline=False, cache=cache)
        finally:
            self._leave(None)
        seen = engine.store.runs.header(id)
        is_due = seen and seen.due_at is not None and seen.due_at <= engine.clock.now()
        if seen and is_due and seen.lost + seen.leased > _TRUSTED:
            self._try_apart(engine, id, seen.lost + seen.leased)

    def _try_apart(self, engine: Engine, id: str, lost: int) -> None:
        with self._changed:
            if not self._wait(lambda: not self._is_taken()):
                return
            trial = self._trial = _Trial(lost)
            self._turns += 1
        try:
            if trial.is_alone:
                with self._changed:
                    # A run that has been going for a whole lease is not what kills the process.
                    self._wait(lambda: self._turns == 1, engine.policy.lease / SECOND)
            trial.run = claim(engine, id, lost)
            if trial.run:
                execute_leased(engine, trial.run, inline=False)
        finally:
            self._leave(trial)

    def _is_taken(self) -> bool:
        """Whether another suspect has to wait."""
        return self._trial is not None and self._trial.is_open

    def _is_shut(self) -> bool:
        """Whether every other run has to wait."""
        return self._trial is not None and self._trial.is_open and self._trial.is_alone

    def _wait(self, done: Callable[[], bool], seconds: float = _QUEUE_SECONDS) -> bool:
        # In short waits, because nothing announces that a suspect has made progress.
        looks = range(max(round(seconds / _LOOK_SECONDS), 1))
        return any(self._changed.wait_for(done, _LOOK_SECONDS) for _ in looks)

    def _leave(self, trial: _Trial | None) -> None:
        with self._changed:
            self._turns -= 1
            if self._trial is trial:
                self._trial = None
            self._changed.notify_all()
