"""What an attempt tells the world while it runs, and how it hears that it is to stop.

From its first use, a thread stores what has gathered and looks for a cancel. Whatever is left when
the attempt ends goes with its record. Where no thread may use the database, as in the harness, the
action's own calls do that work.
"""

import asyncio
import os
import threading
import time
from collections.abc import Callable, Coroutine
from enum import Enum, auto
from functools import cached_property
from hashlib import blake2b
from typing import Any, NamedTuple

from skipper_engine import event_loop, limits
from skipper_engine.clock import SECOND
from skipper_engine.codec.values import ValueCodec
from skipper_engine.errors import Cancelled, CodecError, StoreError
from skipper_engine.history.documents import FeedValue
from skipper_engine.host.engine import Engine
from skipper_engine.logs import log
from skipper_engine.store.lock_waits import impatient
from skipper_engine.store.rows import Output, Run

ITEM = ValueCodec("The emitted value", is_open=True)
PROGRESS = ValueCodec("The progress", is_open=True)

_ITEMS_EVERY, _PROGRESS_EVERY = SECOND // 20, SECOND
# An action that emits more than the database takes waits for it.
_MOST_UNSAVED_BYTES, _ITEM_BYTES = 16 * limits.MIB, 50
# With no thread, each of the first 1,000 calls writes. After that only every 100th does.
_EACH_OF_THE_FIRST, _THEN_EVERY = 1000, 100


class StopCause(Enum):
    """Why an attempt is told to stop."""

    CANCEL = auto()
    TIMEOUT = auto()
    LOST_LEASE = auto()


class Stop(NamedTuple):
    """An order for an attempt to stop. The next call of `progress` raises its error."""

    cause: StopCause
    error: Cancelled
    # Whether an async action is cancelled at any `await` as well.
    cuts_a_coroutine: bool


_TIMED_OUT = Stop(StopCause.TIMEOUT, Cancelled("The attempt has passed its timeout.", True), False)
_REPLACED = Stop(StopCause.LOST_LEASE, Cancelled("The run has a new owner."), True)


class Terms(NamedTuple):
    """What `ActionOutput` knows of its attempt: whose it is, and what may stop it."""

    # The run that makes the attempt, and the uid of the run that it acts for.
    run: Run
    uid: bytes
    key: Callable[[], str]
    attempt: int
    timeout: int | None
    is_transactional: bool
    # An earlier attempt may have left progress.
    may_be_a_repeat: bool
    # Says whether to stop, given the run's stored cancel request or None.
    stop_for: Callable[[bytes | None], Stop | None]


class _Backlog:
    """An attempt's items and progress, and how much of them is stored. Any thread may use it."""

    # Few attempts use any of this, so they don't pay for setting it.
    progress: bytes | None = None
    emitted = reported = size = 0
    _saved = (0, 0)
    _token: bytes | None = None

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self.bodies: list[bytes] = []

    def add_item(self, body: bytes) -> None:
        with self._lock:
            self.bodies.append(body)
            self.emitted, self.size = self.emitted + 1, self.size + len(body) + _ITEM_BYTES

    def add_progress(self, stored: bytes) -> None:
        with self._lock:
            self.progress, self.reported = stored, self.reported + 1

    def unsaved(self, terms: Terms) -> Output | None:
        if self._saved == (self.emitted, self.reported):
            return None
        with self._lock:
            self._token = self._token or os.urandom(16)
            progress = self.progress and FeedValue(value=self.progress).seal()
            source = terms.uid, _caller(terms), self._token, terms.attempt
            return Output(*source, self.bodies[:], self.emitted, progress, self.reported)

    def note_saved(self, output: Output) -> None:
        with self._lock:
            if (count := output.emitted - self._saved[0]) >= 0:  # or another thread was quicker
                self.size -= sum(len(body) + _ITEM_BYTES for body in self.bodies[:count])
                del self.bodies[:count]
                self._saved = output.emitted, output.reported


class ActionOutput:
    """The stream items and the progress of one attempt."""

    stop: Stop | None = None
    _is_open, _has_thread, _is_async = True, False, False
    # While the action's coroutine runs, this cancels it from any thread.
    _cut: Callable[[], object] | None = None

    def __init__(self, engine: Engine, terms: Terms) -> None:
        self._engine, self._terms, self._backlog = engine, terms, _Backlog()
        self._began = (engine.clock.now(), time.monotonic_ns()) if terms.timeout else None

    def progress(self, value: Any) -> None:
        stored = PROGRESS.encode(value)
        if len(stored) > limits.PROGRESS_BYTES:
            raise CodecError(
                f"The progress is over its limit of {limits.PROGRESS_BYTES // 1024} KiB. Report "
                "where the work stands, such as a count or a cursor, and keep the data elsewhere."
            )
        self._backlog.add_progress(stored)
        self._attend(calls=self._backlog.reported)
        if self.stop is None and self._began and self._has_timed_out(*self._began):
            self.stop = _TIMED_OUT
        if stop := self.stop:
            raise Cancelled(stop.error.reason, stop.error.timed_out)

    def last_progress(self, default: Any) -> Any:
        stored = self._backlog.progress or self._earlier_progress
        return default if stored is None else PROGRESS.decode(stored)

    def emit(self, value: Any) -> None:
        body = FeedValue(value=ITEM.encode(value)).seal()
        while self._backlog.size > _MOST_UNSAVED_BYTES and self._has_thread and self._is_open:
            self._engine.clock.sleep(_ITEMS_EVERY)
        if self._is_open:
            self._backlog.add_item(body)
            self._engine.observer.emitted(self._terms.run)
            self._attend(calls=self._backlog.emitted)

    def stoppable(self, coroutine: Coroutine[Any, Any, Any]) -> Coroutine[Any, Any, Any]:
        """The coroutine of an async action, which is cancelled once the attempt is to stop."""
        self._is_async = True
        # The loop has a thread of its own, which can't use gevent's or Django's connections.
        if event_loop.is_green() or self._engine.store.database.in_callers_hands:
            self._earlier_progress = self._read_progress() if self._terms.may_be_a_repeat else None
        if event_loop.is_green():  # nor would a greenlet that it started ever run
            self._attend()
        return self._await(coroutine)

    def before_its_commit(self) -> list[Output]:
        """Gives what a transactional action's own commit has to store.

        If a thread has been storing the output, the rest is stored now and outside the action's
        transaction, which would conflict with that thread's earlier writes.
        """
        if self._has_thread and self._backlog.unsaved(self._terms):
            self._exchange()
        return [*filter(None, [self._backlog.unsaved(self._terms)])]

    def close(self) -> Output | None:
        """End the attempt. Gives what is yet to be stored."""
        self._is_open = False
        if self.stop is None and self._began:  # its thread may have been left behind
            self.stop = _TIMED_OUT
        return self._backlog.unsaved(self._terms)

    @cached_property
    def _earlier_progress(self) -> bytes | None:
        return self._read_progress()

    def _read_progress(self) -> bytes | None:
        terms = self._terms
        if terms.is_transactional:  # the work that an earlier attempt reported was rolled back
            return None
        stored = self._engine.store.feeds.last_progress(terms.uid, _caller(terms))
        return stored and FeedValue.read(stored).value

    @property
    def _must_wait_for_the_end(self) -> bool:
        """Whether the action holds the only write lock, or has left the only usable connection."""
        database = self._engine.store.database
        if self._terms.is_transactional:
            return database.in_callers_hands or not database.dialect.has_row_locks
        return self._is_async and database.in_callers_hands

    def _has_timed_out(self, began: int, really_began: int) -> bool:
        took = self._engine.clock.now() - began
        if self._engine.heartbeat is None:  # the harness goes by both clocks
            took = max(took, time.monotonic_ns() - really_began)
        return took > (self._terms.timeout or 0)

    def _attend(self, calls: int = 0) -> None:
        """See to it that the backlog gets stored, and that a cancel gets noticed."""
        if self._has_thread or not self._is_open or self._must_wait_for_the_end:
            return
        if heartbeat := self._engine.heartbeat:
            self._has_thread = True  # if a race starts a second, that only repeats writes
            heartbeat.spawn("skipper-output", self._follow)
        elif calls <= _EACH_OF_THE_FIRST or calls % _THEN_EVERY == 0:
            self._exchange()

    def _follow(self) -> None:
        clock, is_failing = self._engine.clock, False
        # Under gevent an async action has this thread from its start, with nothing to store yet.
        due = clock.now() + _PROGRESS_EVERY * (self._is_async and event_loop.is_green())
        while self._is_open:
            began = clock.now()
            if began >= due or (self._backlog.bodies and not is_failing):
                due = began + _PROGRESS_EVERY
                try:
                    with self._engine.store.database.holding_off_forks(), impatient():
                        self._exchange()
                    is_failing = False
                except StoreError as error:
                    message = "The progress and the stream of run %r wait for the database. %s"
                    (log.debug if is_failing else log.warning)(message, self._terms.run.id, error)
                    is_failing = True
            clock.sleep(min(max(began + _ITEMS_EVERY - clock.now(), SECOND // 1000), _ITEMS_EVERY))

    def _exchange(self) -> None:
        """Store the backlog, and hear whether to stop."""
        output = self._backlog.unsaved(self._terms)
        is_owned, cancel = self._engine.store.feeds.report(self._terms.run, output)
        if is_owned and output:
            self._backlog.note_saved(output)
        if not is_owned:
            self._is_open, self.stop = False, _REPLACED
        elif self._is_open and (stop := self._terms.stop_for(cancel)):
            self.stop = stop
        if self.stop and self.stop.cuts_a_coroutine and (cut := self._cut):
            cut()

    async def _await(self, coroutine: Coroutine[Any, Any, Any]) -> Any:
        loop, task, is_cut = asyncio.get_running_loop(), asyncio.current_task(), False
        timer: asyncio.TimerHandle

        def cut() -> None:
            nonlocal is_cut
            if task and self._cut and not is_cut:  # once, so that its cleanup can await
                is_cut = task.cancel()

        def attend() -> None:
            nonlocal timer
            timer = loop.call_later(_PROGRESS_EVERY / SECOND, attend)
            self._attend()

        self._cut, threads = lambda: loop.call_soon_threadsafe(cut), event_loop.track_threads()
        timer = loop.call_later(_PROGRESS_EVERY / SECOND, attend)
        try:
            return await coroutine
        except asyncio.CancelledError:
            if not (is_cut and self.stop):
                raise
            # A call in a thread goes on, and could take effect after its own undo.
            await asyncio.gather(*map(asyncio.wrap_future, [*threads]), return_exceptions=True)
            raise Cancelled(self.stop.error.reason, self.stop.error.timed_out) from None
        finally:
            timer.cancel()
            self._cut = None


def _caller(terms: Terms) -> bytes:
    """The call's name in the stream. It is a hash, so readers don't learn the idempotency key."""
    return blake2b(terms.key().encode(), digest_size=16).digest()
