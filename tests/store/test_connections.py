"""Settings, pools, and connections that fail."""

import sys
import traceback
from contextlib import ExitStack

import pytest
import sqlalchemy as sa

from skipper_engine.errors import ConfigurationError, StoreError
from skipper_engine.store import dialects
from skipper_engine.store.database import Database
from skipper_engine.store.rows import Write
from skipper_engine.store.runs import GET
from tests.store.helpers import add, fill, new_run, race, send, sql
from tests.support import eventually
from tests.support.databases import with_driver
from tests.support.poolers import PgBouncerServer


def lose_reply(store, verb):
    """The next such statement takes effect, and then its connection dies."""
    engine, lost = store.database.engine, []

    @sa.event.listens_for(engine, "do_execute")
    def execute(cursor, statement, parameters, context):
        if statement.startswith(verb) and not lost:
            lost.append(statement)
            cursor.execute(statement, parameters)
            raise engine.dialect.loaded_dbapi.OperationalError("the reply was lost")

    @sa.event.listens_for(engine, "handle_error")
    def disconnect(context):
        context.is_disconnect = True

    return lost


@pytest.mark.parametrize("shared", [False, True])
def test_a_pool_of_dead_connections_is_survived(server, server_url, open_store, app_engine, shared):
    store = open_store(app_engine(server_url) if shared else server_url)
    add(store)
    for operation in (lambda: send(store).seq, lambda: store.runs.get("r").inbox):
        for connection in [store.database.engine.connect() for _ in range(5)]:
            connection.close()
        server.disconnect(sa.make_url(server_url).database)
        assert operation() == 1


def test_a_commit_whose_reply_is_lost_is_not_repeated(store):
    add(store)
    lose_reply(store, "COMMIT")
    with pytest.raises(StoreError, match="reply was lost"):
        send(store)
    assert store.runs.get("r").inbox == 1


def test_a_transaction_that_is_cut_off_before_its_commit_is_repeated(store):
    run = add(store)
    lost = lose_reply(store, "UPDATE")
    assert send(store).seq == 1
    assert lost and len(store.inboxes.read(run.uid, 0, 9)) == 1


def test_an_insert_whose_reply_is_lost_knows_its_own_run(store):
    store.database.ensure_tables()
    lost = lose_reply(store, "INSERT")
    assert store.runs.insert(new_run(), {}) is None
    assert lost


def test_a_write_whose_reply_is_lost_counts_once(store):
    run = add(store)
    lose_reply(store, "UPDATE")
    store.runs.write(run, Write({"state": b"new"}), if_no_news=True)
    assert (store.runs.get("r").revision, store.runs.get("r").state) == (1, b"new")


def test_an_interrupted_transaction_is_undone(store):
    add(store)

    def work(connection):
        connection.exec_driver_sql("DELETE FROM skipper_runs")
        raise TimeoutError

    with pytest.raises(TimeoutError):
        store.database.transaction(work)
    assert send(store).seq == 1


def test_the_reply_to_an_interrupted_query_reaches_nobody_else(mariadb_url, open_store):
    store = open_store(with_driver(mariadb_url, "pymysql"))

    def work(connection):
        connection.connection.dbapi_connection._execute_command(3, "SELECT 'stale'")
        raise TimeoutError

    with pytest.raises(TimeoutError):
        store.database.statement(work)
    assert sql(store, "SELECT 'fresh'") == [("fresh",)]


def test_the_server_ends_a_transaction_that_froze(server_url, open_store, monkeypatch):
    monkeypatch.setattr(dialects, "_IDLE_SECONDS", 1)
    store = open_store(server_url)
    run = add(store, leased=True)

    def freeze(*_):
        eventually(lambda: store.schedule.renew([run], 70), message="the row's lock to go")
        monkeypatch.undo()
        raise InterruptedError

    with pytest.raises(InterruptedError):
        store.inboxes.cancel("r", "W", freeze, 20)
    assert store.runs.get("r").due_at == 70


def test_commits_are_durable(store):
    settings = {
        "sqlite": {"PRAGMA journal_mode": "wal", "PRAGMA synchronous": 2},
        "postgresql": {"SHOW synchronous_commit": "on"},
        "mysql": {"SELECT @@innodb_flush_log_at_trx_commit": 1},
    }[store.database.engine.name]
    assert {query: sql(store, query)[0][0] for query in settings} == settings


@pytest.mark.parametrize(("pooled", "shared"), [(False, False), (True, False), (True, True)])
def test_postgresql_needs_no_session_state(
    request, postgresql_server, postgresql_url, open_store, app_engine, pooled, shared
):
    url = postgresql_url
    if pooled:
        request.addfinalizer((stack := ExitStack()).close)
        pooler = stack.enter_context(PgBouncerServer(postgresql_server))
        url = pooler.url(sa.make_url(url).database)
    url = with_driver(url, "psycopg")
    store = open_store(app_engine(url) if shared else url)
    add(store)
    for _ in range(10):
        send(store)
    assert bool(sql(store, "SELECT name FROM pg_prepared_statements")) == (not pooled)
    assert sql(store, "SELECT pid FROM pg_locks WHERE locktype = 'advisory'") == []
    assert pooled or sql(store, "SELECT name FROM pg_settings WHERE source = 'session'") == []


def test_a_plan_for_a_tiny_table_is_not_kept_once_it_grows(postgresql_url, open_store):
    def scans_of_a_lookup(connection):
        count = "SELECT pg_stat_get_xact_numscans('skipper_runs'::regclass)"
        before = connection.exec_driver_sql(count).scalar()
        assert connection.execute(GET, store.runs._key("r")).one()
        return connection.exec_driver_sql(count).scalar() - before

    store = open_store(with_driver(postgresql_url, "psycopg"))
    add(store)
    sql(store, "ALTER TABLE skipper_runs SET (autovacuum_enabled = false)")
    sql(store, "ANALYZE skipper_runs")
    for _ in range(20):
        store.runs.get("r")
    fill(open_store(postgresql_url), [new_run(str(n)) for n in range(3000)])
    assert store.database.transaction(scans_of_a_lookup) == 1
    for _ in range(dialects._REPLAN_AFTER):
        store.runs.get("r")
    assert store.database.transaction(scans_of_a_lookup) == 0


def check_sharing(engine, store, outside):
    with engine.begin() as connection:
        connection.exec_driver_sql("CREATE TABLE orders (id INT)")
    add(store)
    race(3, lambda _: send(store))
    assert outside.runs.get("r").inbox == 3
    with engine.connect() as connection:
        connection.exec_driver_sql("INSERT INTO orders VALUES (1)")
        connection.rollback()
    assert sql(outside, "SELECT * FROM orders") == []


def test_a_shared_pool_keeps_the_transactions_of_the_app(database_url, open_store, app_engine):
    engine = app_engine(database_url, pool_size=1, max_overflow=0)
    check_sharing(engine, open_store(engine), open_store(database_url))


@pytest.mark.parametrize("level", [None, ""])
def test_a_shared_sqlite_engine_that_sends_begin_itself(sqlite_url, open_store, app_engine, level):
    options = {"connect_args": {"isolation_level": level}, "pool_size": 1, "max_overflow": 0}
    engine = app_engine(sqlite_url, **options)
    sa.event.listen(engine, "begin", lambda connection: connection.exec_driver_sql("BEGIN"))
    check_sharing(engine, open_store(engine), open_store(sqlite_url))
    with engine.connect() as connection:
        assert connection.connection.dbapi_connection.isolation_level == level


def test_a_shared_sqlite_engine_that_is_always_in_a_transaction(sqlite_url, open_store, app_engine):
    # Older drivers have no such mode, and get their default one.
    arguments = {"autocommit": False} if sys.version_info >= (3, 12) else {}
    engine = app_engine(sqlite_url, connect_args=arguments, pool_size=1, max_overflow=0)
    check_sharing(engine, open_store(engine), open_store(sqlite_url))


@pytest.mark.parametrize(
    ("url", "advice"),
    [
        ("shop:{}@127.0.0.1/shop", "should look like"),
        ("postgresql://shop:{}@127.0.0.1:port/shop", "should look like"),
        ("postgresql://shop:p@{}@127.0.0.1/shop", "%40"),
        ("postgresql+nothing://shop:{}@127.0.0.1/shop", "should look like"),
        ("oracle://shop:{}@127.0.0.1/shop", "Use postgresql://"),
        ("mysql://shop:{}@127.0.0.1/shop?ssl-mode=VERIFY_CA", "together with ssl-ca"),
        ("postgresql+psycopg_async://shop:{}@127.0.0.1/shop", "asynchronous"),
        ("mysql+mysqldb://shop:{}@127.0.0.1/shop", r"driver is missing.*\[mysql\]"),
    ],
)
def test_a_bad_url_is_explained_without_its_password(url, advice, monkeypatch):
    monkeypatch.setitem(sys.modules, "MySQLdb", None)
    password = "hunter2"
    with pytest.raises(ConfigurationError, match=advice) as caught:
        Database.at(url.format(password))
    assert password not in "".join(traceback.format_exception(caught.value))


def test_a_refused_login_does_not_show_the_password(server_url, open_store):
    url = sa.make_url(server_url).set(username="nobody", password="hunter2")
    with pytest.raises(StoreError, match="nobody") as caught:
        open_store(url.render_as_string(hide_password=False)).runs.get("r")
    assert "hunter2" not in "".join(traceback.format_exception(caught.value))


def test_engine_takes_only_an_engine():
    with pytest.raises(ConfigurationError, match="not str"):
        Database.sharing("sqlite://")
