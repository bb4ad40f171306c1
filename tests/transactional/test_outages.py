"""Trouble in the database only makes a transactional action wait, whatever its retry policy."""

import time
from contextlib import contextmanager

import pytest
import sqlalchemy as sa

import skipper_celery as sk
from skipper_engine.store.sessions import IDLE_SECONDS
from tests.support.proxy import Proxy
from tests.transactional.books import Books, outcomes

pytestmark = pytest.mark.parametrize("database", ["postgresql", "mariadb"])

# What an action sends to meet each trouble. A disk is not really filled.
STATEMENTS = {
    "postgresql": {
        "read-only": ["SET TRANSACTION READ ONLY"],
        "full disk": ["DO $$ BEGIN RAISE disk_full; END $$"],
        "lock timeout": ["SET LOCAL lock_timeout = 1", "SELECT * FROM locked"],
        "statement timeout": ["SET LOCAL statement_timeout = 50", "SELECT pg_sleep(9)"],
    },
    "mariadb": {
        "read-only": ["SIGNAL SQLSTATE 'HY000' SET MYSQL_ERRNO = 1290"],
        "full disk": ["SIGNAL SQLSTATE 'HY000' SET MYSQL_ERRNO = 1114"],
        "lock timeout": ["SELECT * FROM locked FOR UPDATE NOWAIT"],
        "statement timeout": ["SET STATEMENT max_statement_time = 0.05 FOR SELECT sleep(9)"],
    },
}


@contextmanager
def a_locked_table(books, database):
    books.set_up("CREATE TABLE locked (n INT)", "INSERT INTO locked VALUES (1)")
    with sa.create_engine(books.outside.url, poolclass=sa.NullPool).begin() as connection:
        lock = "LOCK TABLE locked" if database == "postgresql" else "UPDATE locked SET n = 2"
        connection.exec_driver_sql(lock)
        yield


def pay(shop, post):
    @sk.workflow
    def paying():
        shop.charge("card")
        post()

    return paying.handle("run").start()


@pytest.mark.parametrize("way", ["database_url", "flask"])
@pytest.mark.parametrize("trouble", STATEMENTS["postgresql"])
def test_it_uses_up_no_attempt(h, books, shop, database, trouble):
    @sk.action(transactional=True, retry=sk.Retry(attempts=2))
    def post() -> None:
        if sk.attempt() <= 6:
            for statement in STATEMENTS[database][trouble]:
                books.sql(statement)
        books.write("posted")
        if sk.attempt() == 7:
            raise sk.RetryableError

    with a_locked_table(books, database):
        run = pay(shop, post)
        h.advance(60)

    assert outcomes(run) == ["ok", *["retry"] * 7, "ok"]
    assert (books.rows(), run.describe().status) == (["posted"], sk.Status.COMPLETED)


@pytest.mark.parametrize("way", ["flask"])
@pytest.mark.parametrize("trouble", ["full disk", "lock timeout"])
def test_an_ordinary_action_is_retried_too(h, books, shop, database, trouble):
    @sk.action
    def post() -> None:
        for statement in STATEMENTS[database][trouble] * (sk.attempt() == 1):
            books.sql(statement)

    with a_locked_table(books, database):
        run = pay(shop, post)
        h.advance(60)

    assert outcomes(run) == ["ok", "retry", "ok"]


@pytest.mark.parametrize("way", ["flask"])
def test_an_ordinary_actions_read_only_connection_is_dropped(request, h, books, shop, database):
    @sk.action
    def post() -> None:
        books.write("posted")
        books.db.session.commit()

    server = request.getfixturevalue(f"{database}_server")
    books.skipper.migrate()
    books.engine.pool.dispose()
    server.begin_sessions_read_only(books.engine.url.database, True)
    books.engine.connect().close()  # it stays in the app's pool
    server.begin_sessions_read_only(books.engine.url.database, False)

    run = pay(shop, post)
    h.advance(10)

    assert (outcomes(run), books.rows()) == (["ok", "retry", "ok"], ["posted"])


@pytest.mark.parametrize("way", ["database_url"])
def test_an_error_that_the_action_raises_in_its_place_is_deliberate(h, books, shop, database):
    @sk.action(transactional=True)
    def post() -> None:
        try:
            for statement in STATEMENTS[database]["statement timeout"]:
                books.sql(statement)
        except sa.exc.DBAPIError as error:
            raise sk.NonRetryableError("The report is too large.") from error

    with pytest.raises(sk.RunFailed, match="too large"):
        pay(shop, post).result()


@pytest.mark.parametrize("way", ["database_url"])
def test_a_mistake_after_a_handled_timeout_is_no_outage(h, books, shop, database):
    @sk.action(transactional=True)
    def post() -> None:
        try:
            with sk.connection().begin_nested():
                for statement in STATEMENTS[database]["statement timeout"]:
                    books.sql(statement)
        except sa.exc.DBAPIError:
            books.sql("SELECT * FROM missing")

    with pytest.raises(sk.RunBlocked, match="missing"):
        pay(shop, post).result()


def test_a_long_time_with_no_new_connection_needs_nobody(request, h, shop, database):
    server = request.getfixturevalue(f"{database}_server")
    url = server.as_an_ordinary_user(request.getfixturevalue(f"{database}_url"))
    books = Books(url, "database_url")
    h.engine.store = books.skipper.engine.store
    books.skipper.migrate()

    @sk.action(transactional=True, retry=sk.Retry(attempts=1))
    def post() -> None:
        books.write("posted")

    server.refuse_connections(books.engine.url.username, True)
    run = pay(shop, post)
    h.advance(60)
    assert run.describe().status == sk.Status.RETRYING
    server.refuse_connections(books.engine.url.username, False)
    h.advance(10)

    assert (books.rows(), run.describe().status) == (["posted"], sk.Status.COMPLETED)
    assert set(outcomes(run)) == {"ok", "retry"}


@pytest.mark.parametrize("way", ["engine"])
def test_a_slow_statement_and_a_long_thought_are_left_alone(h, books, shop, database, caplog):
    seconds = IDLE_SECONDS + 1.5

    @sk.action(transactional=True)
    def post() -> None:
        books.sql(f"SELECT {'pg_sleep' if database == 'postgresql' else 'sleep'}({seconds})")
        with pytest.raises(sa.exc.DBAPIError), sk.connection().begin_nested():
            books.sql("SELECT * FROM missing")
        time.sleep(seconds)
        books.write("posted")

    run = pay(shop, post)
    run.result()

    assert (books.rows(), outcomes(run)) == (["posted"], ["ok", "ok"])
    assert "silent" not in caplog.text


def test_a_connection_that_goes_silent_in_mid_action(request, h, shop, database):
    with Proxy(request.getfixturevalue(f"{database}_server").port) as proxy:
        books = Books(proxy.url(request.getfixturevalue(f"{database}_url")), "engine")
        h.engine.store = books.skipper.engine.store

        @sk.action(transactional=True, retry=sk.Retry(attempts=1))
        def post() -> None:
            books.write(f"first of {sk.attempt()}")
            if sk.attempt() == 1:
                proxy.silence()
            books.write(f"second of {sk.attempt()}")

        run = pay(shop, post)
        h.advance(10)

        assert outcomes(run) == ["ok", "retry", "ok"]
        assert books.rows() == ["first of 2", "second of 2"]
