"""Hands out the store's connections, and decides which are fit to be used again."""

import os
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from typing import Any, Protocol, TypeVar

import sqlalchemy as sa

from skipper_engine import forks
from skipper_engine.clock import Overdue, call_in_a_thread
from skipper_engine.errors import StoreUnavailable
from skipper_engine.store.compiled import OWN_CURSOR
from skipper_engine.store.dialects import CONNECT_SECONDS, dialect_of, in_memory
from skipper_engine.store.watchdog import Watchdog

# How many idle connections stay open.
_KEPT = 5
# How many connections may be in use at once. The app's calls may wait long for a locked row, so a
# worker's own work has a separate allowance.
_FOR_CALLERS, _FOR_WORKERS = 15, 10
_QUEUE_SECONDS = 15


class _Closable(Protocol):
    def close(self) -> object: ...


C = TypeVar("C", bound=_Closable)


def in_time(connect: Callable[[], C]) -> C:
    """Connects with a time limit. Some drivers wait for ever on a server that stays silent."""
    try:
        return call_in_a_thread("skipper-connect", CONNECT_SECONDS, connect)
    except Overdue as overdue:
        assert overdue.outcome
        overdue.outcome.add_done_callback(lambda late: late.exception() or late.result().close())
        raise StoreUnavailable(
            f"The database gave no connection within {CONNECT_SECONDS} s."
        ) from None


class Connections:
    """The connections to a SQLite database, which come from the engine's pool."""

    def __init__(self, engine: sa.Engine, shared: bool) -> None:
        self._engine = engine
        self._shared = shared
        self._dialect = dialect_of(engine.url)
        forks.watch(self)

    def take(self, is_workers: bool) -> sa.Connection:
        return self._engine.connect()

    def using(self, connection: sa.Connection) -> AbstractContextManager[Any]:
        """Surrounds each statement or transaction of the store's."""
        return self._dialect.borrowed(connection) if self._shared else nullcontext()

    def give_back(self, connection: sa.Connection, is_workers: bool) -> None:
        connection.close()

    def take_for_users(self) -> sa.Connection:
        return self._engine.connect()

    def watching(self, connection: sa.Connection, **options: bool) -> AbstractContextManager[Any]:
        """Surrounds a call that would hang if the connection were silent."""
        return nullcontext()

    def expect_many_turns(self) -> None:
        """Keeps as many open as a worker may use, so that its turns don't keep connecting anew."""

    def note_unreachable(self) -> None:
        """Notes that a call has waited long for the database, in vain."""

    def close_idle(self) -> None:
        """Closes the idle connections, the engine's too, which are as old as one that failed."""
        if not in_memory(self._engine.url):  # that would erase the data
            self._engine.dispose()

    def before_fork(self) -> None:
        # SQLite tracks its file locks in process memory. A child that inherits an open
        # connection believes it holds locks that it doesn't, and can corrupt the file.
        self.close_idle()

    def after_fork(self) -> None:
        if not in_memory(self._engine.url):
            self._engine.dispose(close=False)


class ServerConnections(Connections):
    """The connections to a server. They are kept outside the engine's pool, which may run dry."""

    _is_unreachable: bool

    def __init__(self, engine: sa.Engine, shared: bool) -> None:
        super().__init__(engine, shared)
        self.watchdog = Watchdog(self._for_a_moment)
        self._kept = 0 if isinstance(engine.pool, sa.NullPool) else _KEPT
        self._has_connected = False
        self._reset()
        if shared:
            _sharing.add(self)
            sa.event.listen(engine, "engine_disposed", _follow_disposal)

    def take(self, is_workers: bool) -> sa.Connection:
        if is_workers and self._is_unreachable:
            raise StoreUnavailable("The database still doesn't answer.")
        slots = self._slots[is_workers]
        if not slots.acquire(timeout=_QUEUE_SECONDS):
            raise StoreUnavailable(
                f"Skipper's connections to the database have all been busy for {_QUEUE_SECONDS} s."
            )
        try:
            with suppress(IndexError):
                return self._idle.pop()
            return in_time(self._open)
        except BaseException:
            slots.release()
            raise

    def using(self, connection: sa.Connection) -> AbstractContextManager[Any]:
        return self.watching(connection)

    def give_back(self, connection: sa.Connection, is_workers: bool) -> None:
        try:
            if not connection.invalidated and len(self._idle) < self._kept:
                self._idle.append(connection)
            else:
                _drop(connection)
        finally:
            self._slots[is_workers].release()

    def take_for_users(self) -> sa.Connection:
        return in_time(self._engine.connect)

    def watching(self, connection: sa.Connection, **options: bool) -> AbstractContextManager[Any]:
        return self.watchdog.watching(connection.connection.dbapi_connection, **options)

    def expect_many_turns(self) -> None:
        self._kept = self._kept and _FOR_WORKERS

    def note_unreachable(self) -> None:
        """Makes a worker's calls fail at once, and so hold up no task, until the server answers."""
        if not self._is_unreachable:
            self._is_unreachable = True
            threading.Thread(
                target=self._await_an_answer, name="skipper-connect", daemon=True
            ).start()

    def _await_an_answer(self) -> None:
        while self._is_unreachable:
            began = time.monotonic()
            with suppress(Exception), forks.held_off():
                _drop(in_time(self._open))
                began = time.monotonic()
            # A quick refusal is an answer too.
            self._is_unreachable = time.monotonic() - began > CONNECT_SECONDS / 2

    def close_idle(self) -> None:
        self._close_own()
        self._engine.dispose()

    def before_fork(self) -> None:
        pass

    def after_fork(self) -> None:
        forks.inherited.extend(self._idle)
        self._reset()
        super().after_fork()

    def _reset(self) -> None:
        self._pid = os.getpid()
        self._is_unreachable = False
        self._idle: list[sa.Connection] = []
        self._slots = threading.Semaphore(_FOR_CALLERS), threading.Semaphore(_FOR_WORKERS)

    def _close_own(self) -> None:
        with suppress(IndexError):
            while True:
                _drop(self._idle.pop())

    def _open(self) -> sa.Connection:
        self._let_the_engine_connect_first()
        connection = sa.Connection(self._engine, self._engine.pool.recreate().connect())
        try:
            if self._shared:
                connection.execution_options(isolation_level="AUTOCOMMIT")
            self._dialect.set_up(connection)
            return connection.execution_options(**{OWN_CURSOR: connection.connection.cursor()})
        except BaseException:
            _drop(connection)
            raise

    def _let_the_engine_connect_first(self) -> None:
        """SQLAlchemy inspects the server at its first connection, guarding only its own pool."""
        pool, has_begun = self._engine.pool, self._engine.dialect.server_version_info
        would_queue = isinstance(pool, sa.QueuePool) and pool.checkedout() >= pool.size()
        if not (self._has_connected or (has_begun and would_queue)):
            first = self._engine.connect()
            if not self._shared:
                first.invalidate()  # few processes have a use for this pool
            first.close()
        self._has_connected = True

    @contextmanager
    def _for_a_moment(self) -> Iterator[sa.Connection]:
        connection = in_time(self._open)
        try:
            yield connection
        finally:
            _drop(connection)


_sharing: weakref.WeakSet[ServerConnections] = weakref.WeakSet()


def _follow_disposal(engine: sa.Engine) -> None:
    """Closes our connections when the app disposes of its engine, as before dropping a database."""
    for connections in list(_sharing):
        # A forked child may dispose of the engine while it still has its parent's connections.
        if connections._engine is engine and connections._pid == os.getpid():
            connections._close_own()


def _drop(connection: sa.Connection) -> None:
    """Closes a connection without sending anything that needs an answer."""
    connection.invalidate()
    connection.close()
