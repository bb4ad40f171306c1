"""Runs the store's statements and transactions, on its own connections or on the app's."""

import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any, Self, TypeVar

import sqlalchemy as sa

from skipper_engine import forks
from skipper_engine.errors import ConfigurationError, SkipperError, StoreUnavailable
from skipper_engine.store import conflicts, migrate, outages, urls
from skipper_engine.store.connections import Connections, ServerConnections
from skipper_engine.store.dialects import dialect_of
from skipper_engine.store.lock_waits import impatient, is_impatient

T = TypeVar("T")
Work = Callable[[sa.Connection], T]

TRIES = 3
# No new try begins later than this, so that a caller waits for one silent connection at most.
RETRY_SECONDS = 8
_HELD_SECONDS = 5
# Between its tries at a held row, a caller leaves its connection to others for this long.
_TURN_SECONDS = 0.05


class Database:
    """A database that the store connects to by itself, with retries.

    Its connections commit each statement, so that a lone one costs one round trip.
    """

    # Whether statements may run inside a transaction that someone else began.
    in_callers_hands = False
    _held_until = 0.0

    def __init__(self, engine: sa.Engine, shared: bool = False) -> None:
        if engine.dialect.is_async:
            raise ConfigurationError(
                f"The database driver {engine.url.drivername} is asynchronous. Give Skipper a "
                "URL with postgresql+psycopg://, mysql+pymysql:// or sqlite:///."
            )
        self.dialect = dialect_of(engine.url)
        self.engine = engine
        self.is_ready = False
        self._shared = shared
        kind = ServerConnections if self.dialect.has_row_locks else Connections
        self.connections = kind(engine, shared)
        self._errors = (sa.exc.SQLAlchemyError, engine.dialect.loaded_dbapi.Error)

    @classmethod
    def at(cls, url: str | sa.URL, **options: Any) -> Self:
        try:
            parsed = urls.parsed(url)
            return cls(dialect_of(parsed).create_engine(parsed, **options))
        except (sa.exc.ArgumentError, ValueError):
            # Not quoted, because it may hold a password.
            raise ConfigurationError(
                "The database URL is not one that SQLAlchemy reads. It should look like "
                "postgresql://user:password@host/name or sqlite:///shop.db, "
                "with any @ in the password written as %40."
            ) from None
        except ImportError as error:
            raise ConfigurationError(
                f"The database driver is missing ({error}). Install skipper-celery with its "
                "[postgresql] extra for postgresql://, or [mysql] for mysql://."
            ) from error

    @classmethod
    def sharing(cls, engine: sa.Engine) -> Self:
        """Opens the database through an engine that the app also uses."""
        if not isinstance(engine, sa.Engine):
            raise ConfigurationError(
                f"engine= takes a synchronous SQLAlchemy Engine, not {type(engine).__name__}."
            )
        return cls(engine, shared=True)

    def statement(self, work: Work[T]) -> T:
        """Runs work that is safe to repeat, even if it took effect and only the reply was lost."""
        self.ensure_tables()
        return self._run(work, atomic=False)

    def transaction(self, work: Work[T]) -> T:
        self.ensure_tables()
        return self._run(work, atomic=True)

    @property
    def expects_held_rows(self) -> bool:
        """Whether this is a worker's call, and one has lately waited for a row in vain."""
        return time.monotonic() < self._held_until and is_impatient()

    @contextmanager
    def connection_for_users(self) -> Iterator[sa.Connection]:
        """Lends an action a connection in a transaction. After an error nothing of it is kept."""
        with self._begin_for_users() as connection:
            try:
                yield connection
            except BaseException as error:
                self._discard(connection)
                self.drop_stale_connections(error)
                raise
            try:
                with self.connections.watching(connection):
                    self.dialect.after_action(connection)
            except self._errors:
                self._discard(connection)

    def holding_off_forks(self) -> AbstractContextManager[None]:
        """Wraps a background thread's use of the database, which a child must not inherit."""
        return forks.held_off(firmly=not self.dialect.has_row_locks)

    def drop_stale_connections(self, error: BaseException) -> None:
        """Closes the idle connections if they would meet the error that the app has just met."""
        is_stale = outages.is_read_only(error) or outages.is_connection_lost(error)
        if is_stale and self.dialect.has_row_locks:
            self.connections.close_idle()

    def has_tables(self) -> bool:
        """Whether the tables are up to date. Unlike any other first use, this creates nothing."""
        self.is_ready = self.is_ready or (self.version() or "") >= migrate.HEAD
        return self.is_ready

    def version(self) -> str | None:
        exists = self.in_callers_hands or self.dialect.exists(self.engine.url)
        return self._run(migrate.version, atomic=False) if exists else None

    def ensure_tables(self) -> None:
        if self.is_ready:
            return
        self._run(self.dialect.prepare, atomic=False)
        if not self._run(migrate.is_current, atomic=False):
            migrate.load()  # not while a connection waits, which would look like silence
            with impatient(False):  # another process may be at it
                self._run(self._upgrade, atomic=True)
        self.is_ready = True

    def close(self) -> None:
        self.connections.close_idle()
        if not self._shared:  # the app's database may be in memory, and would be erased
            self.engine.dispose()

    def _upgrade(self, connection: sa.Connection) -> None:
        with self.dialect.migration_lock(connection):
            migrate.upgrade(connection)

    def _begin_for_users(self, tries: int = TRIES) -> sa.Connection:
        try:
            connection = self.connections.take_for_users()
            try:
                with self.connections.watching(connection):
                    self.dialect.begin_action(connection)
            except BaseException:
                self._discard(connection)
                raise
            return connection
        except self._errors as error:
            if tries == 1 or not self._is_passing(error):
                raise outages.as_store_error(error) from error
        if self.dialect.has_row_locks:
            self.connections.close_idle()
        return self._begin_for_users(tries - 1)

    def _discard(self, connection: sa.Connection) -> None:
        # SQLAlchemy sends no rollback after a commit that failed, and a return to autocommit
        # would then commit. A time limit may also have struck between a query and its reply.
        if not connection.closed and not connection.invalidated:
            if self.dialect.has_row_locks:
                connection.invalidate()
            else:
                connection.connection.rollback()
        connection.close()

    def _run(self, work: Work[T], atomic: bool) -> T:
        """Runs the work with retries. Finding a dead connection by using it spares a ping."""
        tries, began = TRIES, time.monotonic()
        while True:
            committing: list[bool] = []
            try:
                return self._try(work, atomic, committing)
            except StoreUnavailable:
                self._note_if_slow(began)
                raise
            except self._errors as error:
                if not outages.is_lock_timeout(error):
                    tries -= 1
                    is_early = time.monotonic() - began < RETRY_SECONDS
                    may_retry = self._is_passing(error) and tries > 0 and is_early
                elif is_impatient():
                    may_retry = False
                    if not self.expects_held_rows:
                        self._held_until = time.monotonic() + _HELD_SECONDS
                else:
                    time.sleep(_TURN_SECONDS)
                    may_retry, began = True, time.monotonic()
                # A commit that gave no answer may have taken effect, so it is never repeated.
                if committing or not may_retry:
                    if outages.is_connection_lost(error):
                        self._note_if_slow(began)
                    raise outages.as_store_error(error) from error

    def _note_if_slow(self, began: float) -> None:
        if time.monotonic() - began >= RETRY_SECONDS:
            self.connections.note_unreachable()

    def _try(self, work: Work[T], atomic: bool, committing: list[bool]) -> T:
        is_workers = is_impatient()
        connection = self.connections.take(is_workers)
        try:
            with self.connections.using(connection):
                self.dialect.before_use(connection)
                if not atomic:
                    return work(connection)
                with self._rolled_back_on_error(connection):
                    for statement in self.dialect.begin():
                        connection.exec_driver_sql(statement)
                    result = work(connection)
                    committing.append(True)
                    connection.exec_driver_sql("COMMIT")
                return result
        except BaseException as error:
            self._distrust(connection, error)
            raise
        finally:
            self.connections.give_back(connection, is_workers)

    def _distrust(self, connection: sa.Connection, error: BaseException) -> None:
        # After a switchover, connections to the old primary stay open and can only read.
        is_stale = connection.invalidated or outages.is_read_only(error)
        if self.dialect.has_row_locks and (is_stale or self._may_be_out_of_step(error)):
            connection.invalidate()
            if isinstance(error, self._errors):
                self.connections.close_idle()

    def _may_be_out_of_step(self, error: BaseException) -> bool:
        # A time limit may strike between a query and its reply, which the next user of the
        # connection would then take for its own.
        is_orderly = isinstance(error, SkipperError | sa.exc.SQLAlchemyError)
        return self.dialect.has_row_locks and not (is_orderly or outages.is_lock_timeout(error))

    @contextmanager
    def _rolled_back_on_error(self, connection: sa.Connection) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            if not connection.invalidated and not self._may_be_out_of_step(error):
                try:
                    self.dialect.roll_back(connection)
                except sa.exc.SQLAlchemyError:
                    connection.invalidate()
            raise

    def _is_passing(self, error: BaseException) -> bool:
        if isinstance(error, sa.exc.DBAPIError):
            is_stale = error.connection_invalidated or outages.is_read_only(error)
            return is_stale or conflicts.is_deadlock(conflicts.drivers_own(error))
        # The driver's own error, which SQLAlchemy hasn't judged. The next try has a new connection.
        return not isinstance(error, sa.exc.SQLAlchemyError)


class Joined:
    """A transaction that the app has open, in place of a `Database`. Its errors pass unchanged."""

    in_callers_hands = True
    expects_held_rows = False

    def __init__(self, database: Database, connection: sa.Connection) -> None:
        self.dialect = database.dialect
        self._database = database
        self._connection = connection

    def transaction(self, work: Work[T]) -> T:
        if self.dialect.has_row_locks:
            self._database.ensure_tables()
        elif not self._database.is_ready:
            # Any other connection would wait for the write lock that the caller may hold.
            migrate.upgrade(self._connection)
        with self._database.connections.watching(self._connection, raises=True):
            return work(self._connection)

    statement = transaction


class Inside(Joined):
    """A transaction that the store has open already, in place of its database."""

    def __init__(self, outer: Database | Joined, connection: sa.Connection) -> None:
        self.dialect, self.in_callers_hands = outer.dialect, outer.in_callers_hands
        self._connection = connection

    def transaction(self, work: Work[T]) -> T:
        return work(self._connection)

    statement = transaction
