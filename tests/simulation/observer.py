"""Reads the tables after each commit, past the store, and has every change judged."""

from collections import defaultdict
from dataclasses import fields
from typing import NamedTuple

from skipper_engine.history.documents import Start
from skipper_engine.history.log import History
from skipper_engine.history.records import Attempt, Outcome, Wait, key_of
from skipper_engine.runtime.seeds import idempotency_key
from skipper_engine.store.rows import Mail, Run
from tests.simulation import invariants
from tests.simulation.processes import held_lease

_RUNS = f"SELECT {', '.join(f.name for f in fields(Run)[:-1])} FROM skipper_runs ORDER BY id"
_MAIL = f"SELECT {', '.join(Mail._fields)} FROM skipper_inbox WHERE uid = ? ORDER BY seq"
_SEGMENTS = "SELECT history FROM skipper_segments WHERE uid = ? AND generation = ? ORDER BY number"


class Result(NamedTuple):
    record: Attempt
    # Of the lease that recorded it.
    epoch: int


class Observer:
    def __init__(self, world):
        self._world = world
        self._sqlite = world.database.driver
        self._changes = self._sqlite.total_changes
        self._rows, self._settled = {}, defaultdict(list)
        self.runs = {}
        # By idempotency key.
        self.results = {}
        # By run: the keys of this generation's charges, in the order of their records.
        self.charges = defaultdict(list)
        # By run and epoch: the latest expiry that the owner has written.
        self.expiries = defaultdict(int)
        # By run and number: when a signal or an event was committed, by the true clock.
        self.arrivals = {}

    def look(self):
        """True if anything was committed since the last look."""
        if self._world.database.writer is not None or self._changes == self._sqlite.total_changes:
            return False
        self._changes, changed = self._sqlite.total_changes, []
        for row in self._sqlite.execute(_RUNS).fetchall():
            if self._rows.get(row[0]) != row:
                run = Run(*row)
                changed.append((self.runs.get(run.id), run))
                self._rows[run.id], self.runs[run.id] = row, run
        for old, run in changed:
            self._judge(old, run)
        return True

    def mail(self, run):
        rows = self._sqlite.execute(_MAIL, (run.uid,)).fetchall() if run.inbox else []
        return [Mail(*row) for row in rows]

    def segments(self, run):
        rows = self._sqlite.execute(_SEGMENTS, (run.uid, run.generation)).fetchall()
        return [segment for (segment,) in rows]

    def _judge(self, old, run):
        world, mail = self._world, self.mail(run)
        world.note(
            f"{run.id} is {run.status}: epoch {run.epoch}, leased {run.leased}, lost {run.lost}, "
            f"due {world.seconds(run.due_at)}, inbox {run.applied}/{run.inbox}, "
            f"reports {run.reports}/{run.awaited}, cancel {run.cancel is not None}"
        )
        writer = (held := held_lease.get()) and held.run
        is_own_write = writer and writer.id == run.id and old.revision != run.revision
        if is_own_write and writer.epoch != old.epoch:
            world.fail("fencing", f"{run.id} was written by an owner that had been replaced.")
        if run.leased and run.sent_at is None:
            lease = run.id, run.epoch
            self.expiries[lease] = max(self.expiries[lease], run.due_at or 0)
        for one in mail:
            self.arrivals.setdefault((run.id, one.seq), world.scheduler.now)
        if old and old.leased and old.inbox != run.inbox:
            world.count("sends in the middle of a turn")
        if old and old.generation != run.generation:
            world.count("new generations")
            self._settled[run.id], self.charges[run.id] = [], []
        if "TIMED_OUT" in (run.ending, run.status):
            world.stopwatch.stop(run.id)
        if run.history != (old and old.history):
            self._read_history(run, mail)
        for failure in invariants.of_a_change(old, run, mail, self.runs.values()):
            world.fail(*failure)

    def _read_history(self, run, mail):
        records = History(self.segments(run), run.history).records
        settled = [r for r in records if isinstance(r, Attempt | Wait) and _is_settled(r)]
        known, self._settled[run.id] = self._settled[run.id], settled
        if settled[: len(known)] != known:
            self._world.fail("rewritten", f"The history of {run.id} has lost or changed a record.")
        for position, record in enumerate(settled[len(known) :], len(known)):
            if isinstance(record, Wait):
                for failure in invariants.of_a_wait(run, record, settled[:position], mail):
                    self._world.fail(*failure)
            elif record.outcome in (Outcome.OK, Outcome.FAILED):
                self._note_result(run, record)

    def _note_result(self, run, record):
        key = Start.read(run.start).key or idempotency_key(run, key_of(*record[:3]))
        self.results.setdefault(key, Result(record, run.epoch))
        if (record.action, record.outcome) == ("simulation.charge", Outcome.OK):
            self.charges[run.id].append(key)


def _is_settled(record):
    return record.outcome != Outcome.OPEN
