"""A database that can only read, or that has no room; and rows that callers hold."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest
import sqlalchemy as sa

from skipper_engine.errors import RowHeld, StoreError, StoreUnavailable
from skipper_engine.store.app_transactions import CallerTransaction
from skipper_engine.store.impatience import impatient
from skipper_engine.store.rows import ChildReport, Write
from tests.store.helpers import add, fill, new_run, send, sql


@pytest.mark.parametrize("shared", [False, True])
def test_connections_that_a_switchover_left_read_only_are_dropped(
    server, server_url, open_store, app_engine, shared
):
    add(open_store(server_url))
    name = sa.make_url(server_url).database
    store = open_store(app_engine(server_url) if shared else server_url)
    server.begin_sessions_read_only(name, True)
    try:
        assert store.runs.get("r")
        with pytest.raises(StoreUnavailable, match=r"(?i)read.only"):
            send(store)
        assert store.runs.get("r")
    finally:
        server.begin_sessions_read_only(name, False)

    assert store.runs.claim("r", 20, 50)
    assert send(store).seq == 1


def test_a_full_disk_is_an_outage_and_a_missing_table_is_not(open_store):
    store = open_store("sqlite://")
    add(store)
    sql(store, "PRAGMA max_page_count = 1")
    with pytest.raises(StoreUnavailable, match="full"):
        send(store, body=bytes(100_000))

    sql(store, "DROP TABLE skipper_inbox")
    with pytest.raises(StoreError, match="no such table") as caught:
        send(store)
    assert not isinstance(caught.value, StoreUnavailable)


def test_an_app_that_has_emptied_its_pool_starves_nothing(server_url, open_store, app_engine):
    engine = app_engine(server_url, pool_size=1, max_overflow=0, pool_timeout=1)
    store = open_store(engine)
    with engine.connect():
        add(store)
        run = store.runs.claim("r", 20, 50)
        assert store.runs.write(run, Write({"state": b"saved"}), if_no_news=True)
        assert store.schedule.renew([run], 70) == [run]
        assert [due.id for due in store.schedule.upcoming(["q"], 99, 99, 9)] == ["r"]


def test_disposing_of_the_apps_engine_closes_skippers_connections_too(
    postgresql_server, postgresql_url, open_store, app_engine
):
    engine = app_engine(postgresql_url)
    add(open_store(engine))
    engine.dispose()

    # It is refused while any session is left.
    postgresql_server.execute(f"ALTER DATABASE {engine.url.database} RENAME TO renamed")
    postgresql_server.execute(f"ALTER DATABASE renamed RENAME TO {engine.url.database}")


@pytest.fixture
def hold(server_url, app_engine):
    """Signals the runs in a transaction that stays open until the test ends."""

    def hold(store, *ids):
        caller = CallerTransaction(store, stack.enter_context(app_engine(server_url).connect()))
        for id in ids:
            send(caller, id, now=5)

    with ExitStack() as stack:
        yield hold


def test_a_worker_does_not_wait_for_a_held_row(server_url, open_store, hold):
    store = open_store(server_url)
    parent, running = add(store, "parent"), add(store, "running", leased=True)
    child = add(store, "child", leased=True, parent=parent.uid, parent_id="parent")
    hold(store, "parent", "running")
    ending = Write({"updated_at": 9}, report=ChildReport.COMPLETED)

    for attempt in (
        lambda: store.runs.write(running, Write({"state": b"new"}), if_no_news=True),
        lambda: store.runs.claim("parent", 20, 50),
        lambda: store.runs.write(child, ending, if_no_news=False),
        lambda: send(store, "parent"),
    ):
        with impatient(), pytest.raises(RowHeld):
            attempt()
    with impatient():
        assert store.runs.write(child, Write({"state": b"new"}), if_no_news=True)


def test_senders_that_wait_for_a_held_row_starve_no_other_call(server_url, open_store, app_engine):
    store = open_store(server_url)
    add(store)
    with ThreadPoolExecutor(20) as threads, app_engine(server_url).begin() as connection:
        send(CallerTransaction(store, connection))
        waiting = [threads.submit(send, store) for _ in range(20)]
        time.sleep(0.5)
        add(store, "unrelated")

    assert sorted(one.result().seq for one in waiting) == list(range(2, 22))


def test_held_rows_leave_their_room_in_the_window_to_others(server_url, open_store, hold):
    store = open_store(server_url)
    fill(store, [new_run(f"held{n}") for n in range(5)] + [new_run("free", due_at=15)])
    hold(store, *(f"held{n}" for n in range(5)))

    assert [due.id for due in store.schedule.takeable("q", 20, 20, most=3)] == ["free"]
