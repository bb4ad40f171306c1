"""Reads the tables after each commit, past the store, and has every change judged."""

from collections import defaultdict
from dataclasses import fields
from typing import NamedTuple

from skipper_engine.history.documents import Start
from skipper_engine.history.log import History
from skipper_engine.history.records import START, UNDO, Attempt, StepOutcome, Wait, key_of
from skipper_engine.history.steps import INQUIRY, SUCCEEDED
from skipper_engine.runs import reading
from skipper_engine.runs.keys import idempotency_key
from skipper_engine.store.rows import EARLY, InboxMessage, Run
from tests.simulation import invariants
from tests.simulation.lanes import shared_epochs
from tests.simulation.processes import held_lease
from tests.simulation.troubles import TYPO
from tests.simulation.workflows import ship

_RUNS = f"SELECT {', '.join(f.name for f in fields(Run)[:-2])} FROM skipper_runs ORDER BY id"
_MAIL = f"SELECT {', '.join(InboxMessage._fields)} FROM skipper_inbox WHERE uid = ? ORDER BY seq"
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
        # By run: the keys of this generation's charges and its children's, as they were recorded.
        self.charges = defaultdict(list)
        # By run and epoch: the latest expiry that the owner has written.
        self.expiries = defaultdict(int)
        # By run and number: when a signal or an event was committed, by the true clock.
        self.arrivals = {}
        # By run: the epochs that began with a lost lease.
        self.takeovers = defaultdict(set)
        # The runs that a cancel has found at rest, with an action still ahead of them.
        self.stoppable = set()
        # The shipments whose runs were cancelled while they were blocked there, and said why.
        self.given_up = set()

    def look(self):
        """True if anything was committed since the last look."""
        if self._world.database.writer is not None or self._changes == self._sqlite.total_changes:
            return False
        self._changes, changed = self._sqlite.total_changes, []
        for row in self._sqlite.execute(_RUNS).fetchall():
            if self._rows.get(row[0]) != row and (run := Run(*row)).status != EARLY:
                if (old := self.runs.get(run.id)) and old.uid != run.uid:  # it was restarted
                    old, self._settled[run.id] = None, []
                changed.append((old, run))
                self._rows[run.id], self.runs[run.id] = row, run
        for old, run in changed:
            self._judge(old, run)
        return True

    def mail(self, run):
        rows = self._sqlite.execute(_MAIL, (run.uid,)).fetchall() if run.inbox else []
        return [InboxMessage(*row) for row in rows]

    def segments(self, run):
        rows = self._sqlite.execute(_SEGMENTS, (run.uid, run.generation)).fetchall()
        return [segment for (segment,) in rows]

    def history(self, run):
        return History(self.segments(run), run.history)

    def _judge(self, old, run):
        world, mail = self._world, self.mail(run)
        world.note(
            f"{run.id} is {run.status}: epoch {run.epoch}, leased {run.leased}, lost {run.lost}, "
            f"due {world.seconds(run.due_at)}, inbox {run.applied}/{run.inbox}, "
            f"reports {run.reports}/{run.awaited}, cancel {run.cancel is not None}"
        )
        held = held_lease.get()
        writers = {held.run.id: {held.run.epoch}} if held else shared_epochs.get() or {}
        if old and old.revision != run.revision and run.id in writers:
            writers[run.id] &= {old.epoch}  # so that the lane can tell whose write this was
            if not writers[run.id]:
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
        if old and run.cancel and not old.cancel:
            self._note_cancel(old)
        if run.lost:
            self.takeovers[run.id].add(run.epoch)
            self.stoppable.discard(run.id)
        if run.status == "BLOCKED" and old.status != "BLOCKED":
            world.count("blocks")
            world.note(reading.detail_of(run).reason)
        if "TIMED_OUT" in (run.ending, run.status):
            world.stopwatch.stop(run.id)
        if run.history != (old and old.history):
            self._read_history(run, mail)
        for failure in invariants.of_a_change(old, run, mail, self.runs.values()):
            world.fail(*failure)

    def _note_cancel(self, run):
        detail = reading.detail_of(run)
        history = self.history(run)
        # While one branch waits, another's action may be under way, and may be the run's last.
        is_busy = bool(history.switches and history.open_children)
        if not run.leased and invariants.is_listening(run) and not is_busy:
            self.stoppable.add(run.id)
        steps = list(history.steps.values())
        if run.status == "RETRYING" and detail.step is not None and steps[detail.step].doubt:
            self._world.count("cancels in the backoff of a call in doubt")
        if run.status == "BLOCKED" and TYPO in detail.reason:
            for step in steps:
                if step.last.action == ship.name and f"{step} raised" in detail.reason:
                    self.given_up.update(ship.signature.decode(step.arguments).args)

    def _read_history(self, run, mail):
        history = self.history(run)
        settled = [r for r in history.records if isinstance(r, Attempt | Wait) and _is_settled(r)]
        known, self._settled[run.id] = self._settled[run.id], settled
        if settled[: len(known)] != known:
            self._world.fail("rewritten", f"The history of {run.id} has lost or changed a record.")
        for position, record in enumerate(settled[len(known) :], len(known)):
            if isinstance(record, Wait):
                left = _left_for(record, history, mail)
                for failure in invariants.of_a_wait(run, record, settled[:position], left):
                    self._world.fail(*failure)
            # A call that has given up in doubt may be made again, to learn what there is to undo.
            elif record.outcome in SUCCEEDED or (
                record.outcome == StepOutcome.FAILED and not record.doubt
            ):
                self._note_result(run, history, record)

    def _note_result(self, run, history, record):
        key = Start.read(run.start).key or self._key(run, history, record)
        self.results.setdefault(key, Result(record, run.epoch))
        # What a person resolves, or an undo has to ask about, keeps the place of its first outcome.
        if record.outcome != StepOutcome.OK or record.scope == UNDO:
            return
        if record.action.startswith("simulation.charge"):
            self.charges[run.id].append(key)
        elif record.action.startswith(START):
            child = history.steps[key_of(*record[:3])].child
            if child not in self._world.clients.independent:
                self.charges[run.id] += self.charges[child]

    def _key(self, run, history, record):
        """Among the undos, a place is the path to a step, through any completed children."""
        if record.scope != UNDO:
            return idempotency_key(run, key_of(*record[:3]))
        *children, position = record.place.removesuffix(INQUIRY).split("/")
        for child in children:
            run = self.runs[list(history.steps.values())[int(child)].child]
            history = self.history(run)
        if record.place.endswith(INQUIRY):
            return idempotency_key(run, list(history.steps)[int(position)])
        return idempotency_key(run, key_of(UNDO, "", position))


def _left_for(wait, history, mail):
    """The signals without those that were applied between earlier actions."""
    position = history.steps[key_of(*wait[:3])].position
    taken = {record.signal for record in history.interjections if record.steps <= position}
    return [one for one in mail if one.seq not in taken]


def _is_settled(record):
    return record.outcome != StepOutcome.OPEN
