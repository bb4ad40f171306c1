"""A transaction that loses to another is made again, whatever the action's policy."""

import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

import pytest
import sqlalchemy as sa

import skipper_celery as sk
from tests.support import eventually
from tests.support.asserting import assert_blocked
from tests.transactional.books import entries, outcomes, start

ONCE = sk.Retry(attempts=1)
SERVERS = ["postgresql", "mariadb"]


@pytest.fixture
def accounts(books):
    books.set_up(
        "CREATE TABLE accounts (id INT PRIMARY KEY, balance INT)",
        "INSERT INTO accounts VALUES " + ", ".join(f"({id}, 0)" for id in range(1, 51)),
    )


@pytest.fixture
def deadlock(books, accounts, database):
    """Returns a function that makes the transaction of whoever calls it lose a real deadlock."""
    waiting = "SELECT count(*) FROM pg_locks WHERE NOT granted"
    with books.outside.connect() as rival, ThreadPoolExecutor(1) as thread:

        def take_the_first_and_leave():
            rival.exec_driver_sql("UPDATE accounts SET balance = 0 WHERE id = 1")
            rival.exec_driver_sql("ROLLBACK")

        def deadlock(sql):
            sql("UPDATE accounts SET balance = 1 WHERE id = 1")
            rival.exec_driver_sql("BEGIN")
            # MariaDB ends the lighter transaction, and PostgreSQL the one that looks first.
            for id in range(2, 51):
                rival.exec_driver_sql(f"UPDATE accounts SET balance = 1 WHERE id = {id}")
            if database == "postgresql":
                rival.exec_driver_sql("SET deadlock_timeout = '1h'")
                sql("SET LOCAL deadlock_timeout = '10ms'")
            thread.submit(take_the_first_and_leave)
            if database == "postgresql":
                eventually(lambda: sql(waiting).scalar())
            sql("UPDATE accounts SET balance = 1 WHERE id = 2")

        yield deadlock


@pytest.mark.parametrize("database", SERVERS)
def test_a_deadlock(h, books, deadlock):
    @sk.action(transactional=True, retry=ONCE)
    def transfer() -> None:
        books.write(f"attempt {sk.attempt()}")
        if sk.attempt() == 1:
            deadlock(books.sql)

    run = start(transfer)
    h.advance(10)

    assert (books.rows(), outcomes(run)) == (["attempt 2"], ["retry", "ok"])
    assert "deadlock" in str(run.history()[0].error).lower()


@pytest.mark.parametrize("database", SERVERS)
def test_a_deadlock_that_the_action_hides_commits_no_half(h, books, deadlock):
    @sk.action(transactional=True)
    def transfer() -> None:
        connection = sk.connection()
        connection.execute(entries.insert().values(label="debit"))
        with suppress(sa.exc.DBAPIError):
            deadlock(connection.exec_driver_sql)
        with suppress(sa.exc.DBAPIError):
            connection.execute(entries.insert().values(label="credit"))

    run = start(transfer)
    h.drain()

    assert_blocked(run, "a database error that it caught")
    assert books.rows() == []


def use_snapshots(database, level):
    if database == "postgresql":
        sk.connection().exec_driver_sql(f"SET TRANSACTION ISOLATION LEVEL {level}")
    else:
        sk.connection().exec_driver_sql("SET SESSION innodb_snapshot_isolation = ON")


@pytest.mark.parametrize(
    ("database", "way"),
    [
        *(("postgresql", way) for way in ("database_url", "engine", "flask")),
        *(("mariadb", way) for way in ("engine", "flask")),  # at its default, REPEATABLE READ
    ],
)
class TestUnderSnapshotIsolation:
    def test_a_serialization_error(self, h, books, accounts, database):
        @sk.action(transactional=True, retry=ONCE)
        def deposit() -> int:
            use_snapshots(database, "SERIALIZABLE")
            books.write(f"attempt {sk.attempt()}")
            balance = books.sql("SELECT balance FROM accounts WHERE id = 1").scalar() + 1
            if sk.attempt() == 1:
                books.set_up("UPDATE accounts SET balance = 100 WHERE id = 1")
            books.sql(f"UPDATE accounts SET balance = {balance} WHERE id = 1")
            return balance

        run = start(deposit)
        h.advance(10)

        assert run.result() == 101
        assert (books.rows(), outcomes(run)) == (["attempt 2"], ["retry", "ok"])

    def test_a_heartbeat_in_every_attempt_does_not_starve_it(self, h, books, database):
        store = h.engine.store

        @sk.action(transactional=True, retry=ONCE)
        def long() -> None:
            use_snapshots(database, "REPEATABLE READ")
            books.sql("SELECT * FROM entries").all()
            books.write(f"attempt {sk.attempt()}")
            leased = store.runs.get("run")
            store.schedule.renew([leased], leased.due_at + 1)

        run = start(long)
        h.advance(10)

        assert (books.rows(), outcomes(run)) == (["attempt 2"], ["retry", "ok"])


@pytest.mark.parametrize("database", ["sqlite"])
@pytest.mark.parametrize("way", ["engine", "flask"])
@pytest.mark.parametrize("engine_options", [{"connect_args": {"isolation_level": None}}])
def test_sqlite_takes_its_lock_first_even_if_the_app_defers_it(books):
    sa.event.listen(books.engine, "begin", lambda connection: connection.exec_driver_sql("BEGIN"))

    @sk.action(transactional=True)
    def read_then_write() -> None:
        books.sql("SELECT * FROM entries").all()
        rival = closing(sqlite3.connect(books.engine.url.database, timeout=0))
        with rival as connection, pytest.raises(sqlite3.OperationalError, match="locked"):
            connection.execute("BEGIN IMMEDIATE")
        books.write("a")

    start(read_then_write).result()

    assert books.rows() == ["a"]


@pytest.mark.parametrize(("database", "way"), [("postgresql", "engine")])
def test_a_deferred_constraint_waits_for_a_lock_as_long_as_the_app_allows(h, books):
    books.set_up(
        "CREATE TABLE accounts (id INT PRIMARY KEY)",
        "INSERT INTO accounts VALUES (1)",
        "CREATE TABLE posts (account INT REFERENCES accounts INITIALLY DEFERRED)",
    )

    @sk.action(transactional=True)
    def post() -> None:
        books.sql("INSERT INTO posts VALUES (1)")
        threading.Timer(1.5, holder.close).start()

    holder = sa.create_engine(books.outside.url, poolclass=sa.NullPool).connect()
    holder.exec_driver_sql("SELECT * FROM accounts FOR UPDATE")
    run = start(post)
    h.drain()

    assert outcomes(run) == ["ok"]
