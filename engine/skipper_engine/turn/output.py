"""What an attempt tells the world while it runs, and how it hears that it is to stop.

From its first use, a thread stores what has gathered and looks for a cancel. Whatever is left when
the attempt ends goes with its record.
"""

import asyncio
import os
import threading
import time
from collections.abc import Callable, Coroutine
from enum import Enum, auto
from hashlib import blake2b
from typing import Any, NamedTuple

from skipper_engine import event_loop, forks, limits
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
_MOST_UNSAVED_BYTES = 16 * limits.MIB
# With no thread each call writes, which a long loop can only afford now and then.
_EACH_OF_THE_FIRST, _THEN_EVERY = 1000, 100


class StopCause(Enum):
    """Why an attempt is told to stop."""

    CANCEL = auto()
    TIMEOUT = auto()
    LOST_LEASE = auto()


class Terms(NamedTuple):
    """Whose output it is, and what may stop the attempt."""

    # The run that makes the attempt, and the uid of the run that it acts for.
    run: Run
    uid: bytes
    key: Callable[[], str]
    attempt: int
    timeout: int | None
    is_transactional: bool
    is_a_repeat: bool
    # It is given the run's cancel request, and whether the action would be cut at any `await`.
    cancel_for: Callable[[bytes | None, bool], Cancelled | None]


class ActionOutput:
    """The stream items and the progress of one attempt."""

    # Few attempts use any of this, so they don't pay for setting it.
    cause: StopCause | None = None
    _stop: Cancelled | None = None
    _is_open, _has_thread, _is_async = True, False, False
    # How many items and reports there have been, and how many of them are stored.
    _emitted = _reported = _saved_items = _saved_reports = _unsaved_bytes = 0
    _progress: bytes | None = None
    _earlier: tuple[bytes | None] | None = None
    _interrupt: Callable[[], object] | None = None
    _token: bytes | None = None

    def __init__(self, engine: Engine, terms: Terms) -> None:
        self._engine, self._terms, self._lock = engine, terms, threading.Lock()
        self._bodies: list[bytes] = []
        self._began = (engine.clock.now(), time.monotonic_ns()) if terms.timeout else None
        if terms.is_a_repeat and self._must_wait_for_the_end:
            self._read_earlier()

    def progress(self, value: Any) -> None:
        stored = PROGRESS.encode(value)
        if len(stored) > limits.PROGRESS_BYTES:
            raise CodecError(
                f"The progress is over its limit of {limits.PROGRESS_BYTES // 1024} KiB. Report "
                "where the work stands, such as a count or a cursor, and keep the data elsewhere."
            )
        with self._lock:
            self._progress, self._reported = stored, self._reported + 1
        self._pass_on(self._reported)
        if self._began and self._has_timed_out(*self._began):
            self._tell(StopCause.TIMEOUT, Cancelled("The attempt has passed its timeout.", True))
        if stop := self._stop:
            raise Cancelled(stop.reason, stop.timed_out)

    def last_progress(self, default: Any) -> Any:
        stored = self._progress or self._read_earlier()
        return default if stored is None else PROGRESS.decode(stored)

    def emit(self, value: Any) -> None:
        body = FeedValue(value=ITEM.encode(value)).seal()
        while self._unsaved_bytes > _MOST_UNSAVED_BYTES and self._has_thread and self._is_open:
            self._engine.clock.sleep(_ITEMS_EVERY)
        if self._is_open:
            with self._lock:
                self._bodies.append(body)
                self._emitted += 1
                self._unsaved_bytes += len(body) + 50
            self._engine.observer.emitted(self._terms.run)
            self._pass_on(self._emitted)

    def stoppable(self, coroutine: Coroutine[Any, Any, Any]) -> Coroutine[Any, Any, Any]:
        """The coroutine of an async action, which is cancelled once the attempt is to stop."""
        self._is_async = True
        if self._terms.is_a_repeat and self._must_wait_for_the_end:
            self._read_earlier()
        if event_loop.is_green():  # a greenlet that the loop's own thread started would never run
            self._pass_on(0)
        return self._await(coroutine)

    def before_its_commit(self) -> list[Output]:
        """Gives what a transactional action's own commit has to store.

        That takes nothing that a thread could store, whose earlier writes it would conflict with.
        """
        if self._has_thread and (output := self._unsaved()):
            self._save(output)
        return [*filter(None, [self._unsaved()])]

    def close(self) -> Output | None:
        """End the attempt. Gives what is yet to be stored."""
        self._is_open = False
        if self._stop is None and self._began:  # its thread may have been left behind
            self._stop = Cancelled("The attempt has passed its timeout.", True)
        return self._unsaved()

    @property
    def _must_wait_for_the_end(self) -> bool:
        """Whether the action holds the only write lock, or has left the only usable connection."""
        database = self._engine.store.database
        if self._terms.is_transactional:
            return database.in_callers_hands or not database.dialect.has_row_locks
        return self._is_async and database.in_callers_hands

    @property
    def _caller(self) -> bytes:
        """Readers see it, so it must not give away the key that a provider would accept."""
        return blake2b(self._terms.key().encode(), digest_size=16).digest()

    def _has_timed_out(self, began: int, really_began: int) -> bool:
        took = self._engine.clock.now() - began
        if self._engine.heartbeat is None:  # the harness goes by both clocks
            took = max(took, time.monotonic_ns() - really_began)
        return took > (self._terms.timeout or 0)

    def _read_earlier(self) -> bytes | None:
        if self._earlier is None:
            has_none = self._must_wait_for_the_end and not self._terms.is_a_repeat
            read = self._engine.store.feeds.last_progress
            stored = None if has_none else read(self._terms.uid, self._caller)
            self._earlier = (stored and FeedValue.read(stored).value,)
        return self._earlier[0]

    def _pass_on(self, number: int) -> None:
        if self._has_thread or not self._is_open or self._must_wait_for_the_end:
            return
        if heartbeat := self._engine.heartbeat:
            with self._lock:
                had_one, self._has_thread = self._has_thread, True
            if not had_one:
                heartbeat.spawn("skipper-output", self._follow)
        elif number <= _EACH_OF_THE_FIRST or number % _THEN_EVERY == 0:
            self._save(self._unsaved())

    def _follow(self) -> None:
        clock, is_failing = self._engine.clock, False
        on_sqlite = not self._engine.store.database.dialect.has_row_locks
        # An async action may get its thread before it has anything to say.
        due = clock.now() + _PROGRESS_EVERY * (self._is_async and event_loop.is_green())
        while self._is_open:
            began = clock.now()
            if began >= due or (self._bodies and not is_failing):
                due = began + _PROGRESS_EVERY
                try:
                    with forks.held_off(firmly=on_sqlite), impatient():
                        self._save(self._unsaved())
                    is_failing = False
                except StoreError as error:
                    message = "The progress and the stream of run %r wait for the database. %s"
                    (log.debug if is_failing else log.warning)(message, self._terms.run.id, error)
                    is_failing = True
            clock.sleep(min(max(began + _ITEMS_EVERY - clock.now(), SECOND // 1000), _ITEMS_EVERY))

    def _unsaved(self) -> Output | None:
        if (self._emitted, self._reported) == (self._saved_items, self._saved_reports):
            return None
        terms, caller = self._terms, self._caller
        with self._lock:
            self._token = self._token or os.urandom(16)
            progress = self._progress and FeedValue(value=self._progress).seal()
            bodies, counts = self._bodies[:], (self._emitted, progress, self._reported)
        return Output(terms.uid, caller, self._token, terms.attempt, bodies, *counts)

    def _save(self, output: Output | None) -> None:
        is_owned, cancel = self._engine.store.feeds.report(self._terms.run, output)
        if not is_owned:
            self._is_open = False
            return self._tell(StopCause.LOST_LEASE, Cancelled("The run has a new owner."))
        with self._lock:
            if output and (count := output.emitted - self._saved_items) >= 0:
                self._unsaved_bytes -= sum(len(body) + 50 for body in self._bodies[:count])
                del self._bodies[:count]
                self._saved_items, self._saved_reports = output.emitted, output.reported
        if self._is_open and (cancelled := self._terms.cancel_for(cancel, False)):
            self._tell(StopCause.CANCEL, cancelled, bool(self._terms.cancel_for(cancel, True)))

    def _tell(self, cause: StopCause, stop: Cancelled, is_abrupt: bool = True) -> None:
        if self.cause is None or cause is StopCause.LOST_LEASE:
            self.cause, self._stop = cause, stop
        # A coroutine's own timeout stops it already.
        if is_abrupt and cause is not StopCause.TIMEOUT and (interrupt := self._interrupt):
            interrupt()

    async def _await(self, coroutine: Coroutine[Any, Any, Any]) -> Any:
        loop, task, is_cut = asyncio.get_running_loop(), asyncio.current_task(), False

        timer: asyncio.TimerHandle

        def cut() -> None:
            nonlocal is_cut
            if task and self._interrupt and not is_cut:  # once, so that its cleanup can await
                is_cut = task.cancel()

        def look() -> None:
            nonlocal timer
            timer = loop.call_later(_PROGRESS_EVERY / SECOND, look)
            self._pass_on(0)

        self._interrupt = lambda: loop.call_soon_threadsafe(cut)
        timer = loop.call_later(_PROGRESS_EVERY / SECOND, look)
        try:
            return await coroutine
        except asyncio.CancelledError:
            if is_cut and self._stop:
                raise self._stop from None
            raise
        finally:
            timer.cancel()
            self._interrupt = None
