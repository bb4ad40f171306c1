"""Claims and writes that share a commit, each of which has to stand or fall by itself."""

import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from types import SimpleNamespace

import pytest

from skipper_engine.errors import RowHeld, StoreError, StoreUnavailable
from skipper_engine.store import lanes
from skipper_engine.store.batch_updates import Update
from skipper_engine.store.cipher import Cipher
from skipper_engine.store.claims import Claim
from skipper_engine.store.lanes import Lane
from skipper_engine.store.lock_waits import impatient
from skipper_engine.store.rows import Write
from skipper_engine.store.shared_commits import SharedCommits
from skipper_engine.store.store import Store
from tests.store.helpers import add, race, send, statements
from tests.store.test_runs import LOOK_ALIKES
from tests.support import eventually

pytestmark = pytest.mark.filterwarnings("error::sqlalchemy.exc.SAWarning")

EVERY_COLUMN = {
    **dict.fromkeys(("updated_at", "due_at", "sent_at", "awaited", "timing"), 2**63 - 1),
    **dict.fromkeys(("lost", "stalls", "applied"), 3),
    **dict.fromkeys(("state", "history", "detail"), bytes(range(256))),
    "status": "WAITING",
    "ending": "FAILED",
    "action": "p\0'%s\\\U0001f600",
    "leased": False,
    "heeded": True,
    "claimed_at": None,
}


def calls_of(store):
    """The calls of the two lanes, to be given whole batches."""

    def lane(_, call):
        return SimpleNamespace(call=call, pause=lambda seconds: None)

    shared = SharedCommits(store.database, store.namespace, store.cipher, lane)
    return shared.claims.call, shared.updates.call


def update(run, withdrawn=None, **columns):
    write = Write(columns, withdrawn=withdrawn)
    return Update.of(run, write, {**columns, "revision": run.revision + 1})


def test_each_write_sets_its_own_columns_and_no_others(store):
    runs = [add(store, id, history=b"old", action="old", claimed_at=7) for id in LOOK_ALIKES]
    kinds = [EVERY_COLUMN, {"history": b"new"}, {"history": None, "action": None}, {}]
    columns = [kinds[number % len(kinds)] for number in range(len(runs))]
    with statements(store.database.engine) as sent:
        done = calls_of(store)[1]([update(r, **c) for r, c in zip(runs, columns, strict=True)])
    assert all(done) and sum(sql.startswith("UPDATE") for sql, _ in sent) == 1
    for run, written in zip(runs, columns, strict=True):
        assert store.runs.get(run.id) == replace(run, revision=1, **written)


def test_each_write_has_its_own_fence(store):
    stale = {"uid": bytes(16), "epoch": 9, "revision": 9, "inbox": 9, "reports": 9, "pauses": 9}
    writes = [
        update(replace(add(store, name), **{name: value}), lost=1) for name, value in stale.items()
    ]
    writes.append(update(add(store, "withdrawn", withdrawn=1), withdrawn=0, lost=1))
    writes.append(update(add(Store(store.database, "other"), "elsewhere"), lost=1))
    sound = add(store, "sound", withdrawn=1, epoch=2)
    writes += [update(replace(sound, epoch=1), lost=1), update(sound, withdrawn=1, lost=2)]
    assert calls_of(store)[1](writes) == [None] * (len(writes) - 1) + [True]
    assert {run.id: run.lost for run in store.schedule.every_run() if run.lost} == {"sound": 2}


def test_claims_go_by_the_rule_for_one(store):
    runs = {
        "due": {},
        "a\0": {"status": "BLOCKED", "cancel": b"why"},
        "early": {"due_at": 11},
        "unarmed": {"leased": True},
        "armed": {"leased": True, "sent_at": 5},
        "suspect": {"lost": 2},
    }
    twin = Store(store.database, "twin")
    for id, columns in runs.items():
        twin.runs.insert(add(store, id, **columns), {})
    ids = [*runs, "due", "missing"]
    claimed = calls_of(store)[0]([Claim(id, 10, 50, 1) for id in ids])
    assert claimed == [twin.runs.claim(id, 10, claimed[0].due_at, 1) for id in ids]
    assert 50 < claimed[0].due_at <= 50 + 1_000_000
    assert [run.id for run in claimed if run] == ["due", "a\0", "armed"]


@pytest.mark.parametrize("is_repeated", [False, True])
def test_a_claim_whose_reply_is_lost_keeps_its_runs_and_no_others(store, monkeypatch, is_repeated):
    claims = [Claim(add(store, id).id, 10, 50, 1) for id in ("earlier", "alone", "a", "b")]
    claim, commit = calls_of(store)[0], SharedCommits._commit
    assert claim(claims[:1])[0] and store.runs.claim(*claims[1])

    def lose_the_reply(self, work):
        commit(self, work)
        if is_repeated:
            return commit(self, work)
        raise StoreUnavailable("The connection was lost.")

    def stay_away_for_a_while(self, *query):
        if next(refusals, None):
            raise StoreUnavailable("The connection was refused.")
        return read(self, *query)

    read, refusals = SharedCommits._all, iter([] if is_repeated else [True] * 3)
    monkeypatch.setattr(SharedCommits, "_commit", lose_the_reply)
    monkeypatch.setattr(SharedCommits, "_all", stay_away_for_a_while)
    assert claim(claims) == [None, None, store.runs.get("a"), store.runs.get("b")]
    assert (store.runs.get("a").epoch, store.runs.get("a").lost) == (1, 0)


def test_a_locked_row_is_passed_over(server_url, open_store, app_engine):
    store = open_store(server_url)
    held, free = add(store, "held"), add(store, "free")
    claim, write = calls_of(store)
    with app_engine(server_url).begin() as connection:
        this = "namespace = 'default' AND id = 'held'"
        connection.exec_driver_sql(f"SELECT 1 FROM skipper_runs WHERE {this} FOR UPDATE")
        assert write([update(held, lost=1), update(free, lost=1)]) == [None, True]
        claimed = claim([Claim(run.id, 10, 50, 1) for run in (held, free)])
        assert [run and run.id for run in claimed] == [None, "free"]
        store.share_commits()
        with impatient(), pytest.raises(RowHeld):
            store.runs.write(held, Write({"lost": 1}), if_no_news=True)


def test_threads_that_share_commits_get_what_they_would_alone(store):
    store = Store(store.database, "default", Cipher.of(["k" * 32]))
    store.share_commits()
    for number in range(16):
        add(store, f"r{number}")

    def take_a_turn(number):
        if (run := store.runs.claim(f"r{number // 2}", 10, 50)) is None:
            return None
        for step in range(5):
            write = Write({"history": b"%d %d" % (number, step)})
            assert store.runs.write(run, write, if_no_news=True)
            run.note_write(write)
        send(store, run.id)
        assert not store.runs.write(run, Write({"leased": False}), if_no_news=True)
        return run

    winners = list(filter(None, race(32, take_a_turn)))
    assert len(winners) == 16
    assert all(store.runs.get(run.id) == replace(run, inbox=1) for run in winners)
    assert store.runs.get("r0").history.endswith(b" 4")


class HeldLane:
    """A lane whose first call lasts until the test ends it."""

    def __init__(self, answer):
        self.batches, self.go_on, self._answer = [], threading.Event(), answer
        self.lane, self.pool = Lane("lane", self._call), ThreadPoolExecutor(8)
        self.first = self.pool.submit(self.lane.ask, 0)
        eventually(lambda: self.batches)

    def _call(self, batch):
        self.batches.append(sorted(batch))
        self.go_on.wait(60)
        return batch if batch == [0] else self._answer(batch)

    def ask_together(self, *requests):
        asked = [self.pool.submit(self.lane.ask, request) for request in requests]
        eventually(lambda: self.lane._waiting.qsize() == len(requests))
        self.go_on.set()
        return asked


@pytest.fixture
def patient(monkeypatch):
    monkeypatch.setattr(lanes, "PATIENCE_SECONDS", 60)


def raising(error):
    def answer(_):
        raise error

    return answer


def test_what_comes_during_a_call_goes_together_in_the_next(patient):
    held = HeldLane(lambda batch: [-request for request in batch])
    assert [one.result() for one in held.ask_together(1, 2, 3)] == [-1, -2, -3]
    assert held.batches == [[0], [1, 2, 3]]


def test_after_an_error_each_goes_alone_and_after_an_outage_none_does(patient):
    asked = HeldLane(raising(StoreError("one row is too large"))).ask_together(1, 2)
    assert [one.result() for one in asked] == [None, None]
    asked = HeldLane(raising(StoreUnavailable("it is down"))).ask_together(1, 2)
    assert [repr(one.exception()) for one in asked] == ["StoreUnavailable('it is down')"] * 2


def test_a_call_that_hangs_holds_up_only_its_own_requests():
    held = HeldLane(list)
    assert held.lane.ask(1) is None and not held.first.done()
    held.go_on.set()
    assert held.first.result() == 0
    eventually(held.lane._waiting.empty)
    assert held.batches == [[0]]
