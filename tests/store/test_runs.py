"""One run's row, on every database."""

from dataclasses import replace

import pytest
import sqlalchemy as sa

from skipper_engine.errors import CodecError, StoreError
from skipper_engine.store import schema
from skipper_engine.store.rows import RunHeader, Write
from skipper_engine.store.store import Store
from tests.store.helpers import add, new_run, race, send, sql

LOOK_ALIKES = [
    *("a", "A", "a ", "a  ", " a", "a\t", "\xe1", "a\u0301", "ss", "\xdf", "%", "_", "'", "\\"),
    *("a\0", "a\0b", "\0", "\1", "\1\2", "\1\3", "\1\0", "\U0001f600", "\U0001f601", "1", "01"),
]
# Varied, so that PostgreSQL can't compress them to fit an index.
LONGEST = "".join(chr(0x10000 + n * 7919 % 0xF0000) for n in range(200))


def test_every_column_comes_back(store):
    blobs = {name: bytes(range(256)) for name in ("cancel", "state", "history", "detail")}
    numbers = dict.fromkeys(("epoch", "revision", "inbox", "applied", "generation"), 2**40)
    run = add(store, due_at=2**63 - 1, sent_at=5, leased=True, action="pay", **blobs, **numbers)
    assert store.runs.get("r") == run
    assert store.runs.header("r") == RunHeader(*(getattr(run, name) for name in RunHeader._fields))
    assert store.runs.get("other") is store.runs.header("other") is None


def test_a_taken_id_gives_the_run_that_has_it(store):
    first = new_run()
    store.runs.insert(first, {"order": "1"})
    taken = store.runs.insert(new_run(start=b"other"), {"order": "2", "more": "3"})
    assert (taken.uid, taken.start) == (first.uid, b"input")
    assert len(sql(store, "SELECT * FROM skipper_tags")) == 1


def test_racing_starts_have_one_winner(store):
    for id in "abc":
        taken = race(8, lambda n, id=id: store.runs.insert(new_run(id), {"n": str(n)} if n else {}))
        assert taken.count(None) == 1
        assert {run.uid for run in taken if run} == {store.runs.get(id).uid}


def test_a_claim_leases_a_run_that_is_due(store):
    run = add(store, sent_at=3)
    add(store, "parked", due_at=None)
    assert store.runs.claim("r", 9, 50) is None
    assert store.runs.claim("parked", 10, 50) is store.runs.claim("missing", 10, 50) is None
    leased = replace(run, status="RUNNING", leased=True, epoch=1, due_at=50, sent_at=None)
    leased.claimed_at = 10
    assert store.runs.claim("r", 10, 50) == leased == store.runs.get("r")


def test_a_claim_keeps_a_status_that_says_more(store):
    for status in ("BLOCKED", "COMPENSATING"):
        add(store, status, status=status)
        assert store.runs.claim(status, 10, 50).status == status


def test_an_expired_lease_is_taken_only_once_its_safety_net_is_armed(store):
    add(store, "unarmed", leased=True, epoch=1)
    add(store, "armed", leased=True, epoch=1, sent_at=5)
    assert store.runs.claim("unarmed", 99, 150) is None
    taken = store.runs.claim("armed", 99, 150)
    assert (taken.epoch, taken.lost) == (2, 1)


def test_racing_claims_have_one_winner(store):
    for id in "abcde":
        add(store, id)
        claims = race(8, lambda _, id=id: store.runs.claim(id, 10, 50))
        assert [run.epoch for run in claims if run] == [1]


def test_a_write_is_fenced(store):
    add(store)
    send(store)
    run = store.runs.claim("r", 10, 50)
    write = Write({"state": b"new"}, [b"segment"], {1: b"outcome"})
    for stale in ({"uid": bytes(16)}, {"epoch": 0}, {"revision": 1}, {"inbox": 0}):
        assert not store.runs.write(replace(run, **stale), write, if_no_news=True)
    assert store.runs.get("r") == run
    assert store.inboxes.read(run.uid, 0, 1)[0].outcome is None
    assert sql(store, "SELECT * FROM skipper_segments") == []

    assert store.runs.write(replace(run, inbox=0), write, if_no_news=False)
    assert store.runs.get("r") == replace(run, state=b"new", revision=1, segments=1)
    assert store.inboxes.read(run.uid, 0, 1)[0].outcome == b"outcome"


def test_racing_writes_have_one_winner(store):
    run = add(store)
    won = race(8, lambda n: store.runs.write(run, Write({}, [b"%d" % n]), if_no_news=True))
    assert won.count(True) == 1
    assert list(store.runs.segments(store.runs.get("r"))) == [b"%d" % won.index(True)]


def test_a_write_that_fails_halfway_leaves_nothing(store):
    run = add(store)
    with pytest.raises(StoreError):
        write = Write({"state": b"new"}, [b"good"], signed={run.uid: None})
        store.runs.write(run, write, if_no_news=True)
    assert store.runs.get("r") == run
    assert sql(store, "SELECT * FROM skipper_segments") == []


def test_only_the_owner_abandons_a_lease(store):
    add(store)
    run = store.runs.claim("r", 10, 50)
    assert not store.runs.abandon(replace(run, epoch=0), {"due_at": 11})
    assert store.runs.abandon(replace(run, revision=7), {"due_at": 11})
    assert not store.runs.abandon(run, {"due_at": 12})
    assert store.runs.get("r") == replace(run, leased=False, lost=1, revision=1, due_at=11)


def test_segments_come_back_in_order_and_a_gap_is_noticed(store):
    add(store)
    parts = [b"%d" % n for n in range(12)]
    for batch in (parts[:5], parts[5:]):
        assert store.runs.write(store.runs.get("r"), Write({}, batch), if_no_news=True)
    run = store.runs.get("r")
    assert list(store.runs.segments(run)) == parts
    assert list(store.runs.segments(replace(run, segments=5))) == parts[:5]
    sql(store, "DELETE FROM skipper_segments WHERE number = 3")
    with pytest.raises(CodecError, match="11 of 12"):
        list(store.runs.segments(run))


def test_a_new_generation_keeps_once_keys_and_unapplied_and_recent_signals(store):
    other = add(store, "other")
    store.runs.write(other, Write({}, [b"kept"]), if_no_news=True)
    add(store)
    for once, now in [(None, 1), ("key", 1), (None, 9), (None, 1)]:
        send(store, once=once, now=now)
    store.runs.write(store.runs.get("r"), Write({"applied": 3}, [b"old"]), if_no_news=True)
    run = store.runs.get("r")
    renewal = Write({"generation": 1, "segments": 0}, forget=(3, 5))
    assert store.runs.write(run, renewal, if_no_news=True)
    assert [mail.seq for mail in store.inboxes.read(run.uid, 0, 9)] == [2, 3, 4]
    assert [bytes(h) for (h,) in sql(store, "SELECT history FROM skipper_segments")] == [b"kept"]


def test_ids_are_exact(store):
    runs = [add(store, id, workflow=id, queue=id, action=id) for id in [*LOOK_ALIKES, LONGEST]]
    assert [store.runs.get(run.id) for run in runs] == runs
    for run in runs:
        assert [due.id for due in store.schedule.upcoming([run.queue], 10, 10, 9)] == [run.id]


def test_once_keys_are_exact(store):
    add(store)
    keys = [*LOOK_ALIKES, LONGEST]
    assert [send(store, once=key).seq for key in keys * 2] == [*range(1, len(keys) + 1)] * 2


def test_tags_are_exact(store):
    labels = {text: text for text in [*LOOK_ALIKES, LONGEST]}
    Store(store.database, LONGEST[:100]).runs.insert(new_run(LONGEST), labels)
    for text in labels:
        query = sa.select(schema.tags.c.name).where(schema.tags.c.value == text)
        assert store.database.statement(lambda c, query=query: c.scalars(query).all()) == [text]


def test_namespaces_are_exact_and_separate(store):
    stores = [Store(store.database, name) for name in [*LOOK_ALIKES, LONGEST[:100]]]
    runs = [add(each) for each in stores]
    first = stores[0]
    send(first)
    assert first.runs.claim("r", 10, 50)
    assert not stores[1].runs.write(runs[0], Write({}), if_no_news=False)
    assert [each.runs.get("r") for each in stores[1:]] == runs[1:]
    assert len(stores[1].schedule.upcoming(["q"], 99, 99, 99)) == 1
    assert len(stores[1].schedule.earliest(99)) == 1
