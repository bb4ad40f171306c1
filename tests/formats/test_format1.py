"""Every release must open and finish what format 1 stored."""

import json

import pytest

from skipper_celery import hosts
from tests.formats import saving
from tests.formats.format1 import runs
from tests.formats.format1.app import EVERYTHING, Ledger, Parcel, Stage, saga


@pytest.fixture
def saved(database_url, tmp_path, monkeypatch):
    monkeypatch.setattr(hosts, "newest", None)
    with saving.opened(runs.DATABASE.parent, database_url, tmp_path) as h:
        yield h


def test_saved_runs_can_be_read(saved):
    assert [saga.handle(id).describe().status for id in runs.SAGAS] == [
        *("COMPLETED", "FAILED", "BLOCKED", "PENDING", "WAITING", "RETRYING", "BLOCKED"),
        *("RUNNING", "WAITING", "WAITING"),
    ]
    assert saga.handle("failed").describe().error.message == "declined with 51"
    assert [entry.by for entry in saga.handle("cancelling").history() if entry.by] == ["ann"]
    ledger = Ledger.handle("ledger")
    assert (ledger.query(Ledger.size), ledger.describe().input["value"]) == (121, EVERYTHING)
    outcomes = [entry.outcome for entry in ledger.history() if entry.kind == "signal"]
    assert outcomes == ["applied"] * 121 + ["rejected", "pending"]


def test_saved_runs_finish_with_the_same_keys_and_no_repeats(saved):
    assert runs.finish(saved) == json.loads(runs.EXPECTED.read_text())
    value, book, gate = Ledger.handle("ledger").result()
    lines = [f"line {number}" for number in range(121)]
    assert (repr(value), gate) == (repr(EVERYTHING), 2)
    assert book.lines == [*lines[101:120], "noted", lines[120]]
    assert (list(book.index), book.tags, book.log) == (lines, set(lines), "".join(lines))


def test_a_saved_machine_goes_on(saved):
    parcel = Parcel.handle("parcel")
    snapshot = parcel.snapshot()
    assert [(record.event.depot, record.outcome) for record in snapshot.event_history] == [
        ("north", "GUARD_REJECTED"),
        ("north", "TRANSITION"),
        ("south", "NO_HANDLER"),
    ]
    assert [timer.id for timer in snapshot.pending_timers] == ["last", None]
    runs.finish(saved)
    assert parcel.result() == Stage.CLOSED
