"""Cuts connections that have gone silent, on which a driver would wait for ever.

No driver's timeout will do, because it would also end a statement that is only slow, or that waits
for a lock. So the watchdog asks the server, over a new connection, whether it is at work.
"""

import selectors
import socket
import threading
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from typing import Any, Self

import sqlalchemy as sa

from skipper_engine import forks
from skipper_engine.errors import StoreUnavailable
from skipper_engine.logs import log
from skipper_engine.store.outages import SILENT
from skipper_engine.store.sessions import IDLE_SECONDS, Activity, Sessions

_TICK_SECONDS = 0.5
# One of Skipper's own calls is cut after this long, unless the server is seen to work on it.
# A user's call is only cut if the server answers, and says that it is idle.
_UNANSWERED_SECONDS = 12
# A user's statement gets longer, because the driver may be slow to convert a large result.
_USERS_SECONDS = 3 * IDLE_SECONDS


class Line:
    """A driver's connection, with what another thread may safely read of it during a call."""

    def __init__(self, raw: Any) -> None:
        self._raw = raw
        # Only mysqlclient has this method, and it answers no other thread during a call.
        is_mysqlclient = hasattr(raw, "get_character_set_info") and raw.open
        self._known = (raw.thread_id(), raw.fileno()) if is_mysqlclient else None

    @property
    def session(self) -> int:
        """The id that the server gave to the connection."""
        if self._known:
            return int(self._known[0])
        raw = self._raw
        return int(raw.thread_id() if hasattr(raw, "thread_id") else raw.info.backend_pid)

    def socket(self) -> socket.socket:
        """Gives a copy of the connection's socket, or raises if the driver has closed that."""
        raw = self._raw
        if self._known:
            number = self._known[1] if raw.open else -1
        else:
            number = (raw if hasattr(raw, "fileno") else raw._sock).fileno()  # PyMySQL has no other
        return socket.fromfd(number, socket.AF_INET, socket.SOCK_STREAM)


class Call:
    """A call on a driver's connection, which is watched for the length of a `with` block."""

    # For how long nothing has shown that it is alive. Ticks count and the clock doesn't, so that
    # a pause of this whole process is not taken for silence.
    quiet = 0.0
    was_cut = False

    def __init__(self, watchdog: "Watchdog", raw: Any, is_users: bool, raises: bool) -> None:
        self.line = Line(raw)
        self.is_users = is_users
        self.began = time.monotonic()
        self._watchdog = watchdog
        self._raises = raises

    def __enter__(self) -> Self:
        self._watchdog.add(self)
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        self._watchdog.calls.discard(self)
        if self.was_cut and isinstance(error, Exception):
            if self._raises:
                raise StoreUnavailable(f"{SILENT} Its transaction is lost.") from error
            error.add_note(SILENT)


class Watchdog(forks.Forkable):
    """Watches the calls in progress, from a thread that only runs while there are some."""

    calls: set[Call]
    _is_running: bool

    def __init__(self, connect: Callable[[], AbstractContextManager[sa.Connection]]) -> None:
        self._connect = connect
        self.after_fork()
        forks.watch(self)

    def watching(self, raw: Any, is_users: bool = False, raises: bool = False) -> Call:
        """Watches one call. With `raises`, a cut ends in a `StoreError` and not the driver's."""
        return Call(self, raw, is_users, raises)

    def add(self, call: Call) -> None:
        self.calls.add(call)
        if not self._is_running:
            with self._lock:
                was_running, self._is_running = self._is_running, True
            # Not under the lock: under gevent this yields, and the lock may be an unpatched one.
            if not was_running:
                threading.Thread(target=self._run, name="skipper-watchdog", daemon=True).start()

    def after_fork(self) -> None:
        self._lock, self.calls, self._is_running = threading.Lock(), set(), False

    def _run(self) -> None:
        while self._goes_on():
            doubtful = []
            for call in list(self.calls):
                call.quiet += _TICK_SECONDS
                if call.quiet >= _UNANSWERED_SECONDS and not call.is_users:
                    self._cut(call)
                elif call.quiet % IDLE_SECONDS == 0:
                    doubtful.append(call)
            if doubtful:
                # In a thread of its own, because the new connection may be silent too.
                name = "skipper-watchdog-probe"
                threading.Thread(target=self._ask, args=[doubtful], name=name, daemon=True).start()

    def _goes_on(self) -> bool:
        time.sleep(_TICK_SECONDS)
        with self._lock:
            self._is_running = False  # first, so that a call that comes now can't be missed
            self._is_running = bool(self.calls)
            return self._is_running

    def _ask(self, calls: list[Call]) -> None:
        """Ask the server about these calls, and cut the dead ones. With no answer, none is cut."""
        with (
            suppress(Exception),
            forks.held_off(),
            self._connect() as connection,
            self.watching(connection.connection.dbapi_connection) as probe,
        ):
            # A silent probe is then cut before it would itself be probed.
            probe.quiet = _UNANSWERED_SECONDS - IDLE_SECONDS
            sessions, now = Sessions(connection), time.monotonic()
            for call in self.calls.intersection(calls):
                activity = sessions.activity(call.line.session, now - call.began)
                if activity == Activity.WORKING or (activity and call.is_users):
                    call.quiet = 0
                elif not activity and (call.quiet >= _USERS_SECONDS or not call.is_users):
                    self._cut(call, sessions)

    def _cut(self, call: Call, sessions: Sessions | None = None) -> None:
        """Shuts the socket, so that the driver fails as it does when a server goes away."""
        with suppress(Exception), call.line.socket() as line:
            if call not in self.calls or _has_unread_data(line):
                call.quiet = 0
                return
            self.calls.discard(call)
            call.was_cut, waited = True, time.monotonic() - call.began
            log.warning("A database connection has been silent for %.0f s, and is dropped.", waited)
            try:
                if sessions:
                    sessions.end(call.line.session, waited)
            finally:
                line.shutdown(socket.SHUT_RDWR)


def _has_unread_data(line: socket.socket) -> bool:
    """Whether the server has answered and the driver is behind, as with a large result."""
    with selectors.DefaultSelector() as selector:
        selector.register(line, selectors.EVENT_READ)
        return bool(selector.select(0))
