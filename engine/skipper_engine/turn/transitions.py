"""The transitions that a turn commits. Each builds its own write.

| Transition    | The lease                       | The run is due again                          |
| ------------- | ------------------------------- | --------------------------------------------- |
| Checkpoint    | Stays                           | If the lease runs out                         |
| BeginEnding   | Stays                           | If the lease runs out                         |
| Park          | Ends                            | At its deadline, or when news comes           |
| StepAside     | Ends                            | At once, behind other work                    |
| Stall         | Ends                            | Ever later if other code could help, or never |
| NewGeneration | Ends, unless the turn is inline | At once                                       |
| Finish        | Ends                            | Never                                         |

A turn that is cut short commits none of these: see `handover`.
"""

from dataclasses import dataclass, field, replace
from typing import Any

from skipper_engine.clock import SECOND
from skipper_engine.history.documents import Detail, Start
from skipper_engine.history.log import History
from skipper_engine.history.records import FORMAT, Ending, Floor
from skipper_engine.runs import creating, keys
from skipper_engine.status import Status
from skipper_engine.store.agenda import EntryKind
from skipper_engine.store.cipher import Unencrypted
from skipper_engine.store.permit_requests import Holding, PermitRequest
from skipper_engine.store.rows import BRIEF_STALLS, DELAYED, ChildReport, Columns, Run, Write
from skipper_engine.turn.halts import Block, BlockedByKey
from skipper_engine.turn.turn import Transition, Turn

LONGEST_STALL = 600 * SECOND
# A used signal is kept for this long, and through the next generation, for its receipt.
_RECEIPT_LIFE = 24 * 3600 * SECOND


@dataclass
class Checkpoint(Transition):
    """Saves what the turn has, and goes on."""

    if_no_news: bool = False
    request: PermitRequest | None = None
    goes_on = True

    def write(self, turn: Turn) -> Write:
        return Write(_still_leased(turn, turn.status))


@dataclass
class BeginEnding(Transition):
    """Records how the run is to end, before its undos and its `on_finished`."""

    record: Ending = field()
    status: Status
    is_progress = ends_the_method = True

    def write(self, turn: Turn) -> Write:
        columns = _still_leased(turn, self.status) | {"ending": self.record.status}
        return Write(columns, passes_signals=True)


@dataclass
class Park(Transition):
    """Releases a run that has to wait."""

    status: Status
    until: int | None
    detail: Detail
    # The action that it is backing off from, the timing of a machine, and the report to wake at.
    action: str | None = None
    timing: int | None = None
    awaited: int | None = None
    if_no_news: bool = True
    is_progress = True

    def write(self, turn: Turn) -> Write:
        columns = _released(turn, self.status, self.until, self.detail)
        columns |= {"action": self.action, "timing": self.timing, "awaited": self.awaited}
        return Write(columns, report=_report(turn.run, None))


class StepAside(Transition):
    """Gives the worker to other tasks. The run goes to the back of its queue."""

    if_no_news = False
    goes_on = True

    def write(self, turn: Turn) -> Write:
        return Write(_released(turn, turn.status, turn.now(), None), report=_report(turn.run, None))


@dataclass
class Stall(Transition):
    """Releases a run that has met a Block, with the reason."""

    block: Block

    def write(self, turn: Turn) -> Write:
        block, stalls = self.block, 0 if turn.has_progressed else turn.run.stalls
        due_at = turn.now() + min(SECOND // 2 << min(stalls, 20), LONGEST_STALL)
        columns = _released(turn, block.status, due_at if block.heals else None, block.detail)
        columns |= {"action": block.action, "awaited": block.awaited}
        if isinstance(block, BlockedByKey) and not turn.loaded:
            columns["detail"] = Unencrypted(block.detail.seal())
        columns["stalls"] = stalls + 1 if block.heals else 0
        if block.status == Status.BLOCKED or stalls >= BRIEF_STALLS:
            columns["sent_at"] = None  # the sweeper sends it when no other work is waiting
        return Write(
            columns,
            report=_report(turn.run, None if block.heals else ChildReport.STUCK),
            passes_signals=block.status == Status.BLOCKED and not block.detail.signal,
        )


@dataclass
class NewGeneration(Transition):
    """Starts the run over, with no history."""

    start: Start
    is_progress = ends_the_method = True

    def write(self, turn: Turn) -> Write:
        start = replace(self.start, applied=turn.inbox.applied, reports=turn.run.reports)
        columns: Columns = {"start": start.seal(), "history": None, "state": None, "action": None}
        columns |= {"generation": turn.run.generation + 1, "segments": 0}
        if turn.run.permits & Holding.RUN:  # an older worker would never give them back
            columns["history"] = History().packed_with(Floor(FORMAT)).tail
        if not turn.inline:
            columns |= _released(turn, Status.RUNNING, turn.now(), None)
        forget = turn.start.applied or 0, turn.now() - _RECEIPT_LIFE
        return Write(columns, forget=forget, passes_signals=True)


@dataclass
class Finish(Transition):
    """Gives the run its final status. `detail` has what its parent is to know besides that."""

    ending: Ending
    if_no_news: bool = False
    detail: Detail | None = None
    # What the row is to keep in place of its start.
    start: Start | None = None

    def write(self, turn: Turn) -> Write:
        ending, status = self.ending, Status(self.ending.status)
        told: dict[str, Any] = {**vars(self.detail)} if self.detail else {}
        told.update(reason=ending.reason, result=ending.value, error=ending.error)
        detail = Detail(**told)
        report = ChildReport.COMPLETED if status == Status.COMPLETED else ChildReport.ENDED_BADLY
        columns = _released(turn, status, None, detail) | {"ending": None}
        if self.start:
            columns["start"] = self.start.seal()
        return Write(
            columns,
            new_runs=[(follower, {})] if (follower := _follower(turn)) else [],
            report=_report(turn.run, report),
            passes_signals=True,
            awaited_by=awaited_by(turn),
        )


def awaited_by(turn: Turn) -> tuple[str, str] | None:
    """The kind and the id of the entry on the agenda that may be waiting for the run to end."""
    if turn.start.schedule:
        return EntryKind.SCHEDULE.value, turn.start.schedule
    return (EntryKind.DEBOUNCE.value, turn.run.id) if turn.start.debounced_since else None


def _follower(turn: Turn) -> Run | None:
    """The action that follows the run. Inserted with the end, it can't be lost or come early."""
    run, start = turn.run, turn.start
    if not (start.then and start.then_input):
        return None
    id = keys.child_id(run.id, keys.uuid4(run, "then", 0).hex)
    own = Start(input=start.then_input, at=turn.now())
    follower = creating.new_run(turn.engine, id, DELAYED + start.then, run.queue, own)
    return creating.with_wake_up(turn.engine, follower)


def _still_leased(turn: Turn, status: Status) -> Columns:
    columns: Columns = {}
    if turn.run.status != status:
        columns |= {"status": status.value, "detail": None, "action": None}
    if turn.lease.in_doubt(now := turn.now()):
        columns |= {"due_at": now + turn.engine.policy.lease, "sent_at": None}
    return columns


def _released(turn: Turn, status: Status, due_at: int | None, detail: Detail | None) -> Columns:
    sends = due_at is not None and turn.engine.waker.takes(due_at)
    return {
        "status": status.value,
        "leased": False,
        "claimed_at": None,
        "timing": None,
        "awaited": None,
        "action": None,
        "due_at": due_at,
        "sent_at": turn.now() if sends else None,
        "detail": detail.seal() if detail else None,
    }


def _report(run: Run, report: ChildReport | None) -> ChildReport | None:
    """What a child tells its parent. With nothing else to say, it says that it is stuck no more."""
    was_stuck = (run.report or 0) < 0
    return (report or (ChildReport.REPAIRED if was_stuck else None)) if run.parent else None
