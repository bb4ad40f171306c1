"""The watcher polls for all who wait in one process, so that they share their queries."""

import threading
import time
from collections.abc import Callable, Collection
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

from skipper_engine import forks
from skipper_engine.store.rows import Item, Pulse
from skipper_engine.store.store import Store

# Together with the pause between an action's writes, this is how late a reader sees an item.
_STREAM_SECONDS = 0.025
_IDLE_SECONDS = 5
_PAGE = 200
# Those who have had no news for this long are quiet. A crowd of them must not slow down the others.
_QUIET_SECONDS, _CROWD = 1, 50


class Sighting(NamedTuple):
    """A run as it was seen, or None if there is none; and a reader's next items."""

    pulse: Pulse | None
    items: list[Item]


@dataclass(eq=False)
class Interest:
    """What one caller waits for."""

    id: str
    is_news: Callable[[Pulse], bool]
    # For a stream's reader: the number of the last item that it has.
    after: int | None = None
    since: float = field(default_factory=time.monotonic)


def poll_pause(waited: float) -> float:
    """Gives a tenth of the time so far: quick runs are seen quickly, and slow ones cost little."""
    return min(max(waited / 10, 0.002), 0.25)


def look(store: Store, interests: Collection[Interest]) -> dict[Interest, Sighting]:
    """Gives a sighting to each that has news, with one query for runs and one for items."""
    pulses = store.feeds.pulses({interest.id for interest in interests})
    # The readers of one run share one page of items, which begins where the furthest behind is.
    firsts: dict[Pulse, int] = {}
    for interest in interests:
        pulse = pulses.get(interest.id)
        if pulse and interest.after is not None and interest.after < pulse.length:
            firsts[pulse] = min(interest.after + 1, firsts.get(pulse, pulse.length))
    wanted = {p.uid: range(first, min(first + _PAGE, p.length + 1)) for p, first in firsts.items()}
    items, found = store.feeds.items(wanted), {}
    for interest in interests:
        pulse, after = pulses.get(interest.id), interest.after
        if pulse is None or interest.is_news(pulse):
            page = items.get(pulse.uid, []) if pulse and after is not None else []
            found[interest] = Sighting(pulse, [one for one in page if one.number > (after or 0)])
    return found


class Watcher(forks.Forkable):
    """One thread, which lives while anyone waits."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self.after_fork()
        forks.watch(self)

    def after_fork(self) -> None:
        self._changed = threading.Condition()
        # For each, who is to be told, and when it is next to be looked at.
        self._waiting: dict[Interest, tuple[Future[Sighting], float]] = {}
        self._wakes_at: float | None = None
        # Until then the quiet ones rest, so that a crowd takes a third of the time at most.
        self._crowd_rests_until = 0.0

    def watch(self, interest: Interest) -> Future[Sighting]:
        """The future gets the first news, or the database's error. Its caller may cancel it."""
        told: Future[Sighting] = Future()
        due = time.monotonic() + _pause(interest)
        with self._changed:
            self._waiting[interest] = told, due
            if self._wakes_at is None:
                self._wakes_at = due
                threading.Thread(target=self._run, name="skipper-watcher", daemon=True).start()
            elif due < self._wakes_at:
                self._changed.notify()
        return told

    def _run(self) -> None:
        while due := self._due():
            began = time.monotonic()
            try:
                with self._store.database.holding_off_forks():
                    found: dict[Interest, Sighting | Exception] = {**look(self._store, due)}
            except Exception as error:
                found = dict.fromkeys(due, error)
            for interest, news in found.items():
                with suppress(InvalidStateError):  # its caller has given up
                    if isinstance(news, Exception):
                        due[interest].set_exception(news)
                    else:
                        due[interest].set_result(news)
            if len(due) > _CROWD:
                self._crowd_rests_until = time.monotonic() + min(2 * (time.monotonic() - began), 1)

    def _due(self) -> dict[Interest, Future[Sighting]]:
        """Wait until an interest is due. Gives the nearly due too, so that they share queries."""
        with self._changed:
            while True:
                self._waiting = {i: w for i, w in self._waiting.items() if not w[0].done()}
                now, was_idle = time.monotonic(), not self._waiting
                times = (max(at, self._rests_until(i, now)) for i, (_, at) in self._waiting.items())
                self._wakes_at = min(times, default=now + _IDLE_SECONDS)
                if self._wakes_at <= now:
                    break
                self._changed.wait(self._wakes_at - now)
                if was_idle and not self._waiting:
                    self._wakes_at = None
                    return {}
            due = {}
            for interest, (told, at) in self._waiting.items():
                pause = _pause(interest)
                if max(at - 0.75 * pause, self._rests_until(interest, now)) <= now:
                    due[interest], self._waiting[interest] = told, (told, now + pause)
            return due

    def _rests_until(self, interest: Interest, now: float) -> float:
        return self._crowd_rests_until if now - interest.since > _QUIET_SECONDS else 0


def _pause(interest: Interest) -> float:
    is_a_reader = interest.after is not None
    return _STREAM_SECONDS if is_a_reader else poll_pause(time.monotonic() - interest.since)
