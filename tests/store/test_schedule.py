"""Sweeps and heartbeats, on every database."""

from dataclasses import replace

import pytest

from skipper_engine.store.app_transactions import CallerTransaction
from skipper_engine.store.listing import Filter, Place
from tests.store.helpers import add, fill, new_run, send, sql, statements


def ids(runs):
    return sorted(run.id for run in runs)


def test_each_queue_has_a_window_of_its_own(store):
    fill(store, [new_run(f"{q}{at}", queue=q, due_at=at) for q in "abc" for at in (3, 1, 2)])
    assert ids(store.schedule.upcoming(["a", "b"], 9, 9, 2)) == ["a1", "a2", "b1", "b2"]
    assert ids(store.schedule.upcoming(["c"], 1, 9, 2)) == ["c1"]
    assert store.schedule.upcoming([], 9, 9, 2) == []
    assert [due.id for due in store.schedule.earliest(4)] == ["a1", "b1", "c1", "a2"]


def test_a_lease_is_upcoming_only_when_it_is_about_to_end(store):
    add(store, "healthy", leased=True, due_at=30)
    add(store, "expiring", leased=True, due_at=10)
    add(store, "parked", due_at=None)
    assert ids(store.schedule.upcoming(["q"], 99, 10, 9)) == ["expiring"]


def test_stalled_runs(store):
    add(store, "stalled", stalls=1)
    add(store, "fine")
    add(store, "tried now", stalls=1, leased=True)
    add(store, "elsewhere", stalls=1, queue="other")
    assert ids(store.schedule.stalled(["q"], 5, 15)) == ["stalled"]


def test_a_move_leaves_a_run_that_has_changed(store):
    fill(store, [new_run(str(n)) for n in range(600)])
    moves = [(due, due._replace(sent_at=11)) for due in store.schedule.earliest(999)]
    store.runs.claim("7", 10, 50)
    assert ids(store.schedule.move(moves)) == sorted(str(n) for n in range(600) if n != 7)
    assert [store.runs.get(id).sent_at for id in ("7", "99")] == [None, 11]
    assert store.schedule.move(moves) == []


def test_only_leases_that_are_still_held_are_renewed(store):
    held, taken, reused = (add(store, id, leased=True, epoch=2, sent_at=5) for id in "abc")
    claims = [held, replace(taken, epoch=1), replace(reused, uid=bytes(16)), add(store, "free")]
    assert store.schedule.renew(claims, 70) == [held]
    assert store.runs.get("a") == replace(held, due_at=70, sent_at=None)
    assert [store.runs.get(id).due_at for id in ("b", "c", "free")] == [10, 10, 10]


def test_a_row_that_a_caller_holds_stalls_no_other(server_url, open_store, app_engine):
    store = open_store(server_url)
    runs = [add(store, id, leased=True) for id in "abc"]
    with app_engine(server_url).begin() as connection:
        send(CallerTransaction(store, connection), "b", once="key")
        assert ids(store.schedule.renew(runs, 70)) == ["a", "c"]
        upcoming = store.schedule.upcoming(["q"], 99, 99, 9)
        assert len(upcoming) == 3
        assert ids(store.schedule.move([(d, d._replace(sent_at=1)) for d in upcoming])) == [*"ac"]
        assert [send(store, id, once="key").seq for id in "ac"] == [1, 1]


def test_a_lease_is_renewed_while_the_pool_is_used_up(server_url, open_store, app_engine):
    engine = app_engine(server_url, pool_size=1, max_overflow=0, pool_timeout=0.1)
    store = open_store(engine)
    run = add(store, leased=True)
    with engine.connect():
        assert store.schedule.renew([run], 70) == [run]
    assert store.runs.get("r").due_at == 70


def test_the_sweep_reads_the_index_in_order(store):
    fill(store, [new_run(str(n), due_at=None if n % 2 else n) for n in range(6000)])
    name = store.database.engine.name
    sql(store, "ANALYZE TABLE skipper_runs" if name == "mysql" else "ANALYZE")
    with statements(store.database.engine) as seen:
        store.schedule.upcoming(["q", "other"], 2000, 2000, 200)
    [(query, values)] = seen
    explain = "EXPLAIN QUERY PLAN " if name == "sqlite" else "EXPLAIN "
    plan = store.database.statement(lambda c: c.exec_driver_sql(explain + query, values).all())
    reads = [str(step) for step in plan if "skipper_runs" in str(step)]
    assert len(reads) == 2
    assert all("skipper_runs_due" in read and "'ALL'" not in read for read in reads), plan
    assert not any(word in str(plan) for word in ("Sort", "filesort", "TEMP B-TREE")), plan


def test_the_window_stays_put_among_runs_that_are_due_together(store):
    fill(store, [new_run(str(n), start=bytes(300)) for n in range(600)])
    window = store.schedule.upcoming(["q"], 10, 10, 200)
    store.schedule.move([(run, run._replace(sent_at=11)) for run in window])
    assert [run.id for run in store.schedule.upcoming(["q"], 10, 10, 200)] == [r.id for r in window]


@pytest.mark.parametrize("wanted", [Filter(), Filter(["COMPLETED"], updated_before=3000)])
def test_lists_and_purges_read_an_index(store, wanted):
    statuses = ["WAITING", "COMPLETED"]
    fill(
        store, [replace(new_run(str(n), status=statuses[n % 2]), created_at=n) for n in range(6000)]
    )
    name = store.database.engine.name
    sql(store, "ANALYZE TABLE skipper_runs" if name == "mysql" else "ANALYZE")
    with statements(store.database.engine) as seen:
        page = store.listing.page(wanted, Place(2000, "W", ""), 20)
    assert (len(page), page[0].id) == (20, "1999")
    [(query, values)] = seen
    explain = "EXPLAIN QUERY PLAN " if name == "sqlite" else "EXPLAIN "
    plan = store.database.statement(lambda c: c.exec_driver_sql(explain + query, values).all())
    reads = [str(step) for step in plan if "skipper_runs" in str(step)]
    assert sum("skipper_runs_listed" in read for read in reads) == len(wanted.statuses), plan
    assert not any(word in read for read in reads for word in ("Seq Scan", "'ALL'", "SCAN ")), plan
