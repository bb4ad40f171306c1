"""Histories and values that are large in bytes, and the memory that it takes to handle them."""

import os
import pickle
import tracemalloc
from contextlib import contextmanager
from dataclasses import replace
from types import SimpleNamespace

import pytest
from celery import Celery

import skipper_celery as sk
from skipper_celery import hosts
from skipper_celery.testing import Harness
from skipper_engine import limits
from skipper_engine.limits import MIB
from skipper_engine.store.rows import Write


@contextmanager
def memory():
    used = SimpleNamespace()
    tracemalloc.start()
    try:
        yield used
        used.mib = tracemalloc.get_traced_memory()[1] / MIB
    finally:
        tracemalloc.stop()


@pytest.fixture
def hoarder(shop, code):
    @sk.action
    def bulky() -> bytes:
        return os.urandom(MIB)

    @sk.workflow
    def hoarder(count: int) -> None:
        shop.charge("card")
        for number in range(count):
            if code.new and number == 8:
                sk.continue_as_new(0)
            bulky()
        sk.sleep(60)

    return hoarder


@pytest.mark.parametrize("mode", [sk.IMMEDIATE, sk.EVENTUAL])
def test_history_has_a_limit_in_bytes(h, hoarder, code, monkeypatch, caplog, mode):
    monkeypatch.setattr(limits, "HISTORY_BYTES", 8 * MIB)
    h.engine.policy = replace(h.engine.policy, checkpoint_mode=mode)
    run = hoarder.handle().start(20)
    h.drain()

    assert "limit of 8 MiB" in run.describe().reason
    assert caplog.text.count("MiB of history, and blocks at 8 MiB") == 1
    code.new = True
    h.advance(100)
    assert run.describe().status == sk.Status.COMPLETED


def test_a_replay_takes_less_than_twice_the_history(h, hoarder):
    run = hoarder.handle().start(40)
    h.drain()

    with memory() as used:
        h.advance(60)
    assert run.describe().status == sk.Status.COMPLETED
    assert 40 < used.mib < 60


def lose_leases(h, count):
    runs = h.engine.store.runs
    due = {"lost": count, "due_at": h.engine.clock.now()}
    assert runs.write(runs.get("run"), Write(due), if_no_news=False)


def test_a_run_that_kills_its_workers_is_blocked_and_undone_in_little_memory(h, hoarder, shop):
    run = hoarder.handle("run").start(40)
    h.drain()
    lose_leases(h, limits.LOST_LEASES)

    with memory() as used:
        h.drain()
        assert run.describe().status == sk.Status.BLOCKED
        run.cancel(force=True)
        h.drain()
    assert run.describe().status == sk.Status.CANCELLED
    assert shop.done == ["charge card", "refund pay-card"]
    assert used.mib < 15


def test_a_run_that_kills_them_even_so_is_not_read_at_all(h, hoarder, shop, monkeypatch):
    run = hoarder.handle("run").start(2)
    h.drain()
    lose_leases(h, limits.LOST_LEASES + 2)
    monkeypatch.delattr(h.engine.store.runs, "segments")

    run.cancel(force=True)
    h.drain()
    assert "cancel(force=True, compensate=False)" in run.describe().reason
    run.cancel(force=True, compensate=False)
    h.drain()
    assert (run.describe().status, shop.done) == (sk.Status.CANCELLED, ["charge card"])


@pytest.mark.parametrize("fill", [os.urandom, bytes], ids=["random", "compressible"])
def test_lists_counts_and_purges_load_no_payloads(database_url, monkeypatch, fill):
    @sk.workflow
    def echo(data: bytes) -> bytes:
        return data

    monkeypatch.setattr(hosts, "newest", None)
    skipper = sk.Skipper(Celery(broker="memory://", set_as_current=False))
    with Harness(database_url=database_url) as h:
        data = fill(MIB)
        echo.start_many({f"run{n}": (data,) for n in range(20)}, tags={"kind": "large"})
        h.advance(60)

        with memory() as used:
            listed = list(skipper.runs())
            assert [run.status for run in listed] == [sk.Status.COMPLETED] * 20
            assert len(skipper.runs().page().runs) == skipper.runs().count() == 20
            assert skipper.runs(reason="none has one").count() == 0
            assert skipper.purge(1, dry_run=True) == 20
        assert used.mib < 4

        assert (listed[0].input, listed[0].result) == ({"data": data}, data)
        assert pickle.loads(pickle.dumps(listed[1])) == echo.handle(listed[1].id).describe()
        with memory() as used:
            assert skipper.purge(1) == 20
        assert used.mib < 4
        with pytest.raises(sk.RunNotFound, match="since it was listed"):
            _ = listed[2].result
