"""Holds all that differs between PostgreSQL, MySQL and SQLite."""

import hashlib
import itertools
import os
import sqlite3
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects import mysql, postgresql, sqlite

from skipper_engine.errors import ConfigurationError, StoreUnavailable
from skipper_engine.store.lock_waits import MYSQL_MOMENT_SECONDS, POSTGRESQL_MOMENT
from skipper_engine.store.schema import runs

CONNECT_SECONDS = 10
_LOCK_SECONDS = 30
_PREPARES, _PREPARE_AFTER = "skipper_prepares", 2
_REPLAN_AFTER = 500
# The server ends a transaction that is left idle for this long. Otherwise a process that froze
# in the middle of one would keep its runs locked, and nobody could take them over.
_IDLE_SECONDS = 20
# For PostgreSQL's transaction of an action, whose checkpoint is about to lock its run's row.
BEFORE_A_CHECKPOINT = (
    f"set_config('idle_in_transaction_session_timeout', '{_IDLE_SECONDS}s', true), "
    "set_config('skipper.lock_timeout', current_setting('lock_timeout'), true)"
)
# Without these, a query to a host that has vanished waits for two hours.
_LIBPQ_DEFAULTS = {
    "connect_timeout": CONNECT_SECONDS,
    "keepalives_idle": 15,
    "keepalives_interval": 5,
    "keepalives_count": 3,
    "tcp_user_timeout": 30_000,
}


class Dialect:
    """The SQL and the connection handling that the store needs from one kind of database."""

    backends: tuple[str, ...]
    # Inserts whose row count is 1 for a new row, and that never fail on a duplicate.
    insert_run: sa.Insert
    # The level of a transactional action, where the engine's own is autocommit.
    isolation = "READ COMMITTED"
    mark = "SAVEPOINT skipper_action"
    has_row_locks = True
    has_update_returning = True
    has_small_packets = False
    # Whether a plain read in a caller's transaction may miss a row that an insert has just met.
    hides_duplicates = False
    # Where a text is within another, from 1. Unlike LIKE, it is exact on every database.
    position_in = sa.func.instr

    @staticmethod
    def insert_new(table: sa.Table) -> sa.Insert:
        """Gives an insert that passes over a duplicate."""
        raise NotImplementedError

    def insert_to_lock(self, table: sa.Table) -> sa.Insert:
        """Gives an insert like `insert_new`, for a row that the transaction goes on to lock."""
        return self.insert_new(table)

    def now(self, connection: sa.Connection) -> int:
        """Reads the database's own clock, which is the same for every worker."""
        raise NotImplementedError

    def begin(self) -> tuple[str, ...]:
        """Gives the statements that open a transaction on a connection in autocommit mode."""
        raise NotImplementedError

    def create_engine(self, url: sa.URL, **options: Any) -> sa.Engine:
        options["skip_autocommit_rollback"] = True  # on MySQL, a round trip for each statement
        return sa.create_engine(url, isolation_level="AUTOCOMMIT", hide_parameters=True, **options)

    def borrowed(self, connection: sa.Connection) -> AbstractContextManager[None]:
        """Have a connection from the app's pool commit each statement, until it is given back."""
        raise NotImplementedError

    def set_up(self, connection: sa.Connection) -> None:
        """Configures a new connection to a server, which only the store will use."""

    def impatiently(self, connection: sa.Connection) -> AbstractContextManager[None]:
        """Limits the wait for locks during a checkpoint on a connection of the app's."""
        return nullcontext()

    def before_use(self, connection: sa.Connection) -> None:
        """Runs ahead of each lone statement or transaction of the store's."""

    def join(self, connection: sa.Connection) -> bool:
        """Get a caller's connection ready for writes. False if it would commit each by itself."""
        return not _driver(connection).autocommit

    def begin_action(self, connection: sa.Connection) -> None:
        """Open a transaction, and leave a mark that lasts only as long as it does."""
        connection.begin()
        if not self.join(connection):
            connection.rollback()
            connection.execution_options(isolation_level=self.isolation).begin()
            self.join(connection)
        connection.exec_driver_sql(self.mark)

    def seal_action(self, connection: sa.Connection) -> bool:
        """Checks that the mark is still there, and keeps the transaction from idling after."""
        connection.exec_driver_sql("RELEASE SAVEPOINT skipper_action")
        return True

    def after_action(self, connection: sa.Connection) -> None:
        """Put back what was set on the connection."""

    def is_same(self, ours: sa.URL, theirs: sa.URL) -> bool:
        # Flask-SQLAlchemy adds a charset. Other options may choose the host or the schema.
        one, other = (
            u.set(drivername="").difference_update_query(["charset"]) for u in (ours, theirs)
        )
        return one == other and self.may_be_same(ours, theirs)

    def may_be_same(self, ours: sa.URL, theirs: sa.URL) -> bool:
        """Whether they could be one database. Proxies and aliases give it many addresses."""
        return theirs.get_backend_name() in self.backends

    def roll_back(self, connection: sa.Connection) -> None:
        connection.exec_driver_sql("ROLLBACK")

    def exists(self, url: sa.URL) -> bool:
        """Whether the database is there. If it isn't, connecting would create it."""
        return True

    def prepare(self, connection: sa.Connection) -> None:
        """Runs once a process, outside any transaction."""

    def migration_lock(self, connection: sa.Connection) -> AbstractContextManager[None]:
        return nullcontext()


class PostgreSQL(Dialect):
    """PostgreSQL, with psycopg or psycopg2."""

    backends = ("postgresql",)
    insert_run = postgresql.insert(runs).on_conflict_do_nothing()
    # A savepoint would keep the action from choosing its isolation level.
    mark = "SET LOCAL skipper.in_action = 'yes'"
    position_in = sa.func.strpos

    @staticmethod
    def insert_new(table: sa.Table) -> sa.Insert:
        return postgresql.insert(table).on_conflict_do_nothing()

    def now(self, connection: sa.Connection) -> int:
        query = "SELECT CAST(EXTRACT(EPOCH FROM clock_timestamp()) * 1000000 AS BIGINT)"
        return int(connection.exec_driver_sql(query).scalar_one()) * 1000

    def begin(self) -> tuple[str, ...]:
        return (
            "BEGIN ISOLATION LEVEL READ COMMITTED; "
            f"SET LOCAL lock_timeout = '{POSTGRESQL_MOMENT}'; "
            f"SET LOCAL idle_in_transaction_session_timeout = '{_IDLE_SECONDS}s'",
        )

    def create_engine(self, url: sa.URL, **options: Any) -> sa.Engine:
        arguments: dict[str, Any] = {}
        if url.get_driver_name() == "psycopg":
            # Prepared statements are connection state, which PgBouncer doesn't keep.
            arguments["prepare_threshold"] = None
        if url.get_driver_name() in ("psycopg", "psycopg2"):
            arguments |= {k: v for k, v in _LIBPQ_DEFAULTS.items() if k not in url.query}
        given = options.get("connect_args", {})
        prepares = url.get_driver_name() == "psycopg" and "prepare_threshold" not in given
        return super().create_engine(
            url, connect_args=arguments | given, execution_options={_PREPARES: prepares}
        )

    def set_up(self, connection: sa.Connection) -> None:
        if connection.dialect.driver != "psycopg":
            return
        raw = _driver(connection)
        # A pooler makes up the process id that it greets its clients with.
        if raw.execute("SELECT pg_backend_pid()").fetchone()[0] != raw.info.backend_pid:
            raw.prepare_threshold = None
        elif connection.get_execution_options().get(_PREPARES):
            raw.prepare_threshold, connection.info[_PREPARES] = _PREPARE_AFTER, itertools.count(1)

    def before_use(self, connection: sa.Connection) -> None:
        # A plan for a tiny table reads all of it, and would outlive a burst until the next ANALYZE.
        uses = connection.info.get(_PREPARES)
        if uses and next(uses) % _REPLAN_AFTER == 0:
            connection.exec_driver_sql("DISCARD PLANS")

    def seal_action(self, connection: sa.Connection) -> bool:
        query = f"SELECT current_setting('skipper.in_action', true), {BEFORE_A_CHECKPOINT}"
        return bool(connection.exec_driver_sql(query).scalar())

    @contextmanager
    def impatiently(self, connection: sa.Connection) -> Iterator[None]:
        yield
        # The checkpoint has set its own limit, and deferred constraints may yet wait for locks.
        connection.exec_driver_sql(
            "SELECT set_config('lock_timeout', current_setting('skipper.lock_timeout'), true)"
        )

    @contextmanager
    def migration_lock(self, connection: sa.Connection) -> Iterator[None]:
        connection.execute(sa.select(sa.func.pg_advisory_xact_lock(int.from_bytes(b"skipper"))))
        yield


class MySQL(Dialect):
    """MySQL and MariaDB, with PyMySQL or mysqlclient."""

    backends = ("mysql", "mariadb")
    # IGNORE would take a shared lock, and two callers that go on to signal would deadlock.
    # The nanosecond makes a duplicate count as 2 rows: an unchanged one counts as 1.
    insert_run = mysql.insert(runs).on_duplicate_key_update(updated_at=runs.c.updated_at + 1)
    has_update_returning = False
    has_small_packets = True
    hides_duplicates = True

    @staticmethod
    def insert_new(table: sa.Table) -> sa.Insert:
        return table.insert().prefix_with("IGNORE")

    def insert_to_lock(self, table: sa.Table) -> sa.Insert:
        # As with `insert_run`, two who shared the lock of IGNORE would deadlock.
        return mysql.insert(table).on_duplicate_key_update(id=table.c.id)

    def now(self, connection: sa.Connection) -> int:
        query = "SELECT TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6))"
        return int(connection.exec_driver_sql(query).scalar_one()) * 1000

    def begin(self) -> tuple[str, ...]:
        # The default level locks gaps, which makes writers to different runs wait for each other.
        return "SET TRANSACTION ISOLATION LEVEL READ COMMITTED", "START TRANSACTION"

    def set_up(self, connection: sa.Connection) -> None:
        connection.exec_driver_sql(f"SET SESSION innodb_lock_wait_timeout = {MYSQL_MOMENT_SECONDS}")
        _on_mariadb(connection, f"SET SESSION idle_transaction_timeout = {_IDLE_SECONDS}")

    @contextmanager
    def impatiently(self, connection: sa.Connection) -> Iterator[None]:
        connection.exec_driver_sql(
            "SET @skipper_wait = @@session.innodb_lock_wait_timeout, "
            f"SESSION innodb_lock_wait_timeout = {MYSQL_MOMENT_SECONDS}"
        )
        try:
            yield
        finally:
            if not connection.invalidated:
                connection.exec_driver_sql("SET SESSION innodb_lock_wait_timeout = @skipper_wait")

    def join(self, connection: sa.Connection) -> bool:
        raw = _driver(connection)
        return not (raw.get_autocommit() if hasattr(raw, "get_autocommit") else raw.autocommit)

    def seal_action(self, connection: sa.Connection) -> bool:
        _on_mariadb(
            connection,
            "SET @skipper_idle = @@session.idle_transaction_timeout, "
            f"SESSION idle_transaction_timeout = {_IDLE_SECONDS}",
        )
        return super().seal_action(connection)

    def after_action(self, connection: sa.Connection) -> None:
        _on_mariadb(connection, "SET SESSION idle_transaction_timeout = @skipper_idle")

    @contextmanager
    def migration_lock(self, connection: sa.Connection) -> Iterator[None]:
        # A lock's name is short. MySQL 9.6 and later have no MD5() of their own by default.
        database = str(connection.scalar(sa.select(sa.func.database()))).encode()
        name = f"skipper_{hashlib.md5(database, usedforsecurity=False).hexdigest()}"
        if not connection.scalar(sa.select(sa.func.get_lock(name, _LOCK_SECONDS))):
            raise StoreUnavailable("Another process is still creating skipper's tables. Try again.")
        try:
            yield
            connection.exec_driver_sql("COMMIT")  # the next holder must see the new version
        finally:
            connection.execute(sa.select(sa.func.release_lock(name)))


class SQLite(Dialect):
    """SQLite, which has one write lock and no row locks."""

    backends = ("sqlite",)
    insert_run = sqlite.insert(runs).on_conflict_do_nothing()
    isolation = "SERIALIZABLE"
    has_row_locks = False

    @staticmethod
    def insert_new(table: sa.Table) -> sa.Insert:
        return sqlite.insert(table).on_conflict_do_nothing()

    def now(self, connection: sa.Connection) -> int:
        return time.time_ns()  # all who use the file are on one machine

    def begin(self) -> tuple[str, ...]:
        # A deferred transaction that reads and then writes fails at once if another wrote between.
        return ("BEGIN IMMEDIATE",)

    def create_engine(self, url: sa.URL, **options: Any) -> sa.Engine:
        given = options.pop("connect_args", {})
        if in_memory(url):  # each connection would be a database of its own
            options = {"poolclass": sa.QueuePool, "pool_size": 1, "max_overflow": 0}
        arguments = {"timeout": float(str(url.query.get("timeout", _LOCK_SECONDS)))}
        engine = super().create_engine(
            url, connect_args={**arguments, **given, "check_same_thread": False}, **options
        )
        sa.event.listen(engine, "connect", lambda raw, _: raw.execute("PRAGMA synchronous=FULL"))
        return engine

    @contextmanager
    def borrowed(self, connection: sa.Connection) -> Iterator[None]:
        # Apps often have a listener or the driver send BEGIN, which AUTOCOMMIT doesn't prevent.
        # What we wrote in that transaction would be rolled back with no error.
        raw = _driver(connection)
        connection.begin()
        was_open, level = raw.in_transaction, raw.isolation_level
        raw.isolation_level = None
        if raw.in_transaction:
            raw.execute("COMMIT")
        try:
            yield
        finally:
            if not connection.invalidated:
                if was_open:
                    raw.execute("BEGIN")
                if level is not None:
                    raw.isolation_level = level

    def join(self, connection: sa.Connection) -> bool:
        raw: Any = connection.connection.driver_connection  # aiosqlite's adapter hides these
        if not raw.in_transaction:
            if raw.isolation_level is None or getattr(raw, "autocommit", None) is True:
                return False
            # The driver would only begin at the first write, and so commit new tables piecemeal.
            connection.exec_driver_sql("BEGIN IMMEDIATE")
        return True

    def may_be_same(self, ours: sa.URL, theirs: sa.URL) -> bool:
        if not super().may_be_same(ours, theirs) or in_memory(ours) or in_memory(theirs):
            return False
        paths = (str(url.database).removeprefix("file:") for url in (ours, theirs))
        return len(set(map(os.path.realpath, paths))) == 1

    is_same = may_be_same

    def exists(self, url: sa.URL) -> bool:
        path = str(url.database)
        return in_memory(url) or path.startswith("file:") or os.path.exists(path)

    def roll_back(self, connection: sa.Connection) -> None:
        if _driver(connection).in_transaction:
            super().roll_back(connection)

    def prepare(self, connection: sa.Connection) -> None:
        # Changing the journal mode doesn't wait for a lock as other statements do.
        give_up = time.monotonic() + _LOCK_SECONDS
        while True:
            try:
                connection.exec_driver_sql("PRAGMA journal_mode=WAL").close()
                return
            except sa.exc.OperationalError as error:
                busy = getattr(error.orig, "sqlite_errorcode", 0) & 0xFF == sqlite3.SQLITE_BUSY
                if not busy or time.monotonic() > give_up:
                    raise
                time.sleep(0.01)


def _driver(connection: sa.Connection) -> Any:
    return connection.connection.dbapi_connection


def _on_mariadb(connection: sa.Connection, statement: str) -> None:
    """Runs the statement only on MariaDB, because MySQL has no limit on an idle transaction."""
    if getattr(connection.dialect, "is_mariadb", False):
        connection.exec_driver_sql(statement)


def in_memory(url: sa.URL) -> bool:
    return url.get_backend_name() == "sqlite" and url.database in (None, "", ":memory:")


_KNOWN = {
    name: dialect for dialect in (PostgreSQL(), MySQL(), SQLite()) for name in dialect.backends
}


def dialect_of(url: sa.URL) -> Dialect:
    if url.get_backend_name() not in _KNOWN:
        raise ConfigurationError(
            f"The database URL starts with {url.drivername}://. "
            "Use postgresql://, mysql:// or sqlite:///."
        )
    return _KNOWN[url.get_backend_name()]
