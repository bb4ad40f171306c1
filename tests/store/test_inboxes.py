"""Signals and cancels, on every database."""

import pytest

from skipper_engine import limits
from skipper_engine.errors import LimitExceeded, RunFinished, RunNotFound
from skipper_engine.store.rows import InboxMessage, WakeUp, Write
from tests.store.helpers import add, race, send

WAKE = WakeUp("r", "q", 20, workflow="W")


def cancel(store, id="r"):
    return store.inboxes.cancel(
        id, "W", lambda seq, earlier, *_: None if earlier else b"notice %d" % seq, 20
    )


def change(store, **columns):
    assert store.runs.write(store.runs.get("r"), Write(columns), if_no_news=True)


def test_signals_are_read_in_pages(store):
    run = add(store)
    for n in range(5):
        send(store, body=b"%d" % n, now=n)
    assert store.inboxes.read(run.uid, 1, 2) == [
        InboxMessage(2, "poke", 1, b"1", None),
        InboxMessage(3, "poke", 2, b"2", None),
    ]


def test_only_the_first_signal_to_a_parked_run_wakes_it(store):
    add(store, status="WAITING", due_at=None)
    assert [send(store, now=now).wake for now in (20, 21)] == [WAKE, None]
    assert store.runs.get("r").due_at == 20


def test_a_signal_does_not_cut_a_lease_a_backoff_or_a_countdown_short(store):
    for status in ("RUNNING", "RETRYING", "PENDING"):
        add(store, status, status=status, leased=status == "RUNNING", due_at=99)
        assert send(store, status).wake is None
        assert store.runs.get(status).due_at == 99


def test_a_missing_or_other_run_is_refused(store):
    add(store, workflow="Other")
    for call in (send, cancel):
        with pytest.raises(RunNotFound, match="is a Other, not a W"):
            call(store)
        with pytest.raises(RunNotFound, match="no run with the id 'x'"):
            call(store, "x")


def test_concurrent_senders_get_a_gapless_order(store):
    run = add(store)
    sent = race(6, lambda n: [send(store, body=bytes([n, i])).seq for i in range(15)])
    bodies = {mail.seq: mail.body for mail in store.inboxes.read(run.uid, 0, 999)}
    assert list(bodies) == list(range(1, 91))
    for n, numbers in enumerate(sent):
        assert [bodies[seq] for seq in sorted(numbers)] == [bytes([n, i]) for i in range(15)]
    assert store.runs.get("r").inbox == 90


def test_a_signal_that_races_with_parking_is_never_missed(store):
    park = Write({"status": "WAITING", "leased": False, "due_at": None})
    for id in map(str, range(20)):
        run = add(store, id, status="RUNNING", leased=True, due_at=99)

        def work(n, run=run):
            return send(store, run.id) if n else store.runs.write(run, park, if_no_news=True)

        parked, delivery = race(2, work)
        assert bool(delivery.wake) == parked
        assert store.runs.get(id).due_at == (20 if parked else 99)


def test_racing_once_keys_deliver_once(store):
    run = add(store, status="WAITING", due_at=None)
    deliveries = race(8, lambda _: send(store, once="key"))
    assert {delivery.seq for delivery in deliveries} == {1}
    assert sum(bool(delivery.wake) for delivery in deliveries) == 1
    assert len(store.inboxes.read(run.uid, 0, 9)) == store.runs.get("r").inbox == 1


def test_once_keys_belong_to_one_run_and_outlast_it(store):
    add(store)
    add(store, "other")
    send(store)
    assert (send(store, once="key").seq, send(store, "other", once="key").seq) == (2, 1)
    change(store, status="COMPLETED")
    assert send(store, once="key").seq == 2
    for once in ("new", None):
        with pytest.raises(RunFinished, match="COMPLETED"):
            send(store, once=once)


def test_the_limit_of_unapplied_signals(store):
    add(store, inbox=limits.UNAPPLIED_SIGNALS - 1)
    last = send(store, once="key").seq
    with pytest.raises(LimitExceeded, match="100,000"):
        send(store)
    assert send(store, once="key").seq == last
    change(store, applied=1)
    assert send(store).seq == last + 1


def test_a_cancel_wakes_the_run_unless_it_changes_nothing(store):
    add(store, status="RETRYING", due_at=99)
    assert (cancel(store), cancel(store)) == (WAKE, None)
    assert (store.runs.get("r").cancel, store.runs.get("r").inbox) == (b"notice 1", 1)


def test_a_cancel_comes_too_late_once_the_run_has_ended(store):
    add(store, status="FAILED")
    with pytest.raises(RunFinished):
        cancel(store)
