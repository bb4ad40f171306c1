"""Watching runs from a test."""

import sqlite3
import time
from contextlib import closing, contextmanager

from skipper_celery.worker.messages import WAKE_TASK
from tests.support import eventually, journal

LEASE = 3
SHORT_LEASE = {"skipper_lease": LEASE}
# With these, only a message that the test expects can move a run.
NO_SWEEPS = {"skipper_sweep_interval": 3600}


def reaches(handle, status, timeout=60):
    __tracebackhide__ = True
    eventually(lambda: handle.describe().status == status, timeout, message=f"{handle} {status}")
    return handle.describe()


def outcomes(handle):
    return [entry.outcome for entry in handle.history() if entry.kind in ("action", "undo")]


def wake_ups(run, kind="received"):
    return journal.read(kind, task=WAKE_TASK, subject=run)


def row(skipper, run):
    return skipper.engine.store.runs.get(run)


def census(app):
    """What the worker process that takes this task holds."""
    taken = len(journal.read("census"))
    app.send_task("census")
    return eventually(lambda: journal.read("census")[taken:])[0]


@contextmanager
def write_lock(sqlite_url):
    path = sqlite_url.removeprefix("sqlite:///")
    with closing(sqlite3.connect(path, timeout=60, isolation_level=None)) as connection:
        connection.execute("BEGIN IMMEDIATE")
        yield


def outlast_the_lease():
    """By the end of this, a run whose lease was not being renewed has been taken over."""
    time.sleep(2 * LEASE)


def wait_for_heartbeats(skipper, run, seconds=0):
    """Until the run's owner has moved its lease on by more than `seconds`."""
    first = row(skipper, run)

    def renewed():
        now = row(skipper, run)
        assert now.epoch == first.epoch
        return now.sent_at is None and now.due_at > first.due_at + seconds * 10**9

    eventually(renewed)
