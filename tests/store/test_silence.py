"""Connections that go silent with no reset. Slow statements must not be taken for them."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

import pytest
import sqlalchemy as sa

from skipper_engine.errors import StoreError
from skipper_engine.store import connections, database, watchdog
from skipper_engine.store.app_transactions import CallerTransaction
from skipper_engine.store.lock_waits import impatient
from skipper_engine.store.sessions import IDLE_SECONDS
from tests.store.helpers import add, send
from tests.support import eventually
from tests.support.databases import DRIVERS, with_driver
from tests.support.poolers import PgBouncerServer
from tests.support.proxy import Proxy

on_every_driver = pytest.mark.parametrize(
    ("server_kind", "driver"), [(kind, driver) for kind in DRIVERS for driver in DRIVERS[kind]]
)
DROPPED = "has been silent"


@pytest.fixture
def proxy(server):
    with Proxy(server.port) as proxy:
        yield proxy


@on_every_driver
def test_a_call_goes_on_over_a_new_connection(server_url, driver, proxy, open_store, caplog):
    store = open_store(proxy.url(with_driver(server_url, driver)))
    add(store)
    proxy.silence()

    assert send(store).seq == 1
    assert caplog.text.count(DROPPED) == 1


@on_every_driver
def test_a_call_fails_if_new_connections_are_silent_too(
    server_url, driver, proxy, open_store, app_engine, monkeypatch
):
    monkeypatch.setattr(connections, "CONNECT_SECONDS", 2)
    monkeypatch.setattr(database, "RETRY_SECONDS", 2)
    monkeypatch.setattr(watchdog, "_UNANSWERED_SECONDS", IDLE_SECONDS + 1)
    # The app's engine has no timeouts of any kind, and its ping would hang as well.
    engine = app_engine(proxy.url(with_driver(server_url, driver)), pool_pre_ping=True)
    store = open_store(engine)
    add(store)
    proxy.swallows = True
    proxy.silence()

    with pytest.raises(StoreError, match="went silent"):
        send(store)
    with impatient(), pytest.raises(StoreError, match="still doesn't answer"):
        send(store)
    with pytest.raises(StoreError, match="no connection within"):
        send(store)
    proxy.swallows = False
    assert send(store).seq == 1

    def claim():
        with impatient(), suppress(StoreError):
            return store.runs.claim("r", 20, 50)

    eventually(claim)


def test_a_callers_transaction_ends_and_frees_its_rows(
    server_url, server_kind, proxy, open_store, app_engine
):
    store = open_store(server_url)
    add(store)
    with app_engine(proxy.url(server_url)).connect() as connection:
        caller = CallerTransaction(store, connection)
        send(caller)
        proxy.silence()
        with pytest.raises(StoreError, match="went silent"):
            send(caller)
    if server_kind == "mariadb":  # where no session can be told for certain
        proxy.tell_the_server()

    assert send(store).seq == 1


@pytest.mark.parametrize(
    ("server_kind", "is_pooled"), [("postgresql", False), ("postgresql", True), ("mariadb", False)]
)
def test_a_long_wait_for_a_lock_is_not_silence(
    server, server_url, is_pooled, open_store, app_engine, caplog
):
    def send_in_a_transaction():
        with engine.begin() as connection:
            return send(CallerTransaction(store, connection))

    with ExitStack() as stack:
        if is_pooled:
            pooler = stack.enter_context(PgBouncerServer(server))
            server_url = pooler.url(sa.make_url(server_url).database)
        store, engine = open_store(server_url), app_engine(server_url)
        add(store)
        with ThreadPoolExecutor() as threads, engine.begin() as holder:
            send(CallerTransaction(store, holder))
            waiting = [threads.submit(send, store), threads.submit(send_in_a_transaction)]
            time.sleep(2 * IDLE_SECONDS + 1)

    assert sorted(one.result().seq for one in waiting) == [2, 3]
    assert DROPPED not in caplog.text
