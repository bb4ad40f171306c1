"""A worker has slow duties: saying what it serves and what it declares, and purging old runs."""

import random
import threading
from collections.abc import Sequence
from typing import Protocol

from skipper_celery.hosts import Peer
from skipper_engine.client import declaring
from skipper_engine.clock import SECOND
from skipper_engine.errors import StoreError, StoreUnavailable
from skipper_engine.host import Engine
from skipper_engine.logs import log

_SWEEPS_PER_REPORT = 5
# For how many of those intervals a worker's limits and schedules stand after it has stored them.
_REPORTS_PER_VOUCH = 6
_SWEEPS_PER_PURGE = 30
_PURGED_AT_ONCE = 1000
_REST_SECONDS = 0.5


class Purgeable(Peer, Protocol):
    """This protocol is a Skipper, as the purging thread sees it."""

    def purge(self, older_than: float, *, limit: int) -> int: ...


class QueueReporter:
    """A reporter records which queues a worker serves, for `skipper doctor`.

    A queue counts as served until three reports in a row are missed.
    """

    def __init__(self, engine: Engine, sweep_interval: int) -> None:
        self._engine = engine
        self._interval = _SWEEPS_PER_REPORT * sweep_interval
        self._next = 0

    def report(self, queues: Sequence[str]) -> None:
        now = self._engine.clock.now()
        if now >= self._next:
            self._engine.store.queues.mark_swept(queues, now + 3 * self._interval)
            self._next = now + self._interval


class Declarer:
    """A declarer keeps the limits and the schedules of this worker's code stored.

    It stores them again and again. As long as it does, no worker with older code can put its own
    versions back.
    """

    def __init__(self, engine: Engine, sweep_interval: int) -> None:
        self._engine = engine
        self._interval = _SWEEPS_PER_REPORT * sweep_interval
        self._next = 0

    def declare(self) -> None:
        if (now := self._engine.clock.now()) < self._next:
            return
        try:
            declaring.declare_all(self._engine, vouches_for=_REPORTS_PER_VOUCH * self._interval)
        except StoreUnavailable:
            return  # it is tried again with the next sweep, which says what is wrong
        except Exception:
            log.exception("This worker's limits and schedules were not stored.")
        self._next = now + self._interval


def start_purging(skipper: Purgeable, stopping: threading.Event) -> None:
    if skipper.settings.retention is not None:
        arguments = (skipper, stopping)
        threading.Thread(target=_purge, args=arguments, name="skipper-purger", daemon=True).start()


def _purge(skipper: Purgeable, stopping: threading.Event) -> None:
    settings, is_behind = skipper.settings, False
    age, interval = (settings.retention or 0) / SECOND, settings.sweep_interval / SECOND
    # At random, so that the workers of one deploy don't all go for the same rows.
    while not stopping.wait(
        _REST_SECONDS if is_behind else random.uniform(0.5, 1.5) * _SWEEPS_PER_PURGE * interval
    ):
        is_behind = False
        try:
            with skipper.engine.store.database.holding_off_forks():
                is_behind = skipper.purge(age, limit=_PURGED_AT_ONCE) == _PURGED_AT_ONCE
        except StoreError as error:
            log.warning("Old runs were not purged, and will be later. %s", error)
        except Exception:
            log.exception("Old runs were not purged.")
