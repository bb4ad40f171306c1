"""A turn is one process's time with a run, from claim to release. It makes all the writes."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

from skipper_engine import limits
from skipper_engine.clock import FOREVER, SECOND
from skipper_engine.errors import StoreUnavailable
from skipper_engine.execution.cache import Rest
from skipper_engine.history.documents import CancelNotice, Detail, Start, State
from skipper_engine.history.log import History, Packed
from skipper_engine.history.records import (
    FORMAT,
    OF_A_STEP,
    Attempt,
    Ending,
    Floor,
    Interjection,
    Note,
    Record,
    StepOutcome,
)
from skipper_engine.host.engine import Engine
from skipper_engine.logs import log
from skipper_engine.runs import keys
from skipper_engine.runs.creating import new_run
from skipper_engine.status import Status
from skipper_engine.store.rows import BRIEF_STALLS, DELAYED, ChildReport, Run, WakeUp, Write
from skipper_engine.turn import loading
from skipper_engine.turn.halts import Block, from_a_newer_release
from skipper_engine.turn.inbox import Inbox
from skipper_engine.turn.lease import Lease

if TYPE_CHECKING:
    from skipper_engine.turn.alerts import ErrorOrigin

LONGEST_STALL = 600 * SECOND
# A used signal is kept for this long, and through the next generation, for its receipt.
_RECEIPT_LIFE = 24 * 3600 * SECOND
_OVERTAKEN_PARKS = 3
_NO_PROGRESS = (StepOutcome.LOST, StepOutcome.OPEN)


class Parting(NamedTuple):
    """How a turn that the database has cut short gives its run back."""

    # The columns for a release that saves nothing, and a write that also saves what is unsaved.
    columns: dict[str, Any]
    write: Write | None
    is_in_doubt: bool


class Turn:
    start: Start

    def __init__(self, engine: Engine, lease: Lease, inline: bool) -> None:
        self.engine = engine
        self.lease = lease
        self.run = lease.run
        self.inline = inline
        self.was_blocked = self.run.status == Status.BLOCKED
        self.history = History()
        self.loaded = False
        # Where this process left the run, if the history was had from there.
        self.rest: Rest | None = None
        self.inbox = Inbox(engine, lease)
        self.status = Status.RUNNING
        # The last owner vanished, so the first call without a record may have been in flight.
        self.after_loss = self.run.lost > 0
        # Hints that are to go out, now that their cause is committed.
        self.wakes: list[WakeUp] = []
        # New runs for the next write to store, with their tags.
        self.new_children: list[tuple[Run, dict[str, str]]] = []
        self.reports_read = 0
        # Of the latest error, for the log.
        self.origin: ErrorOrigin | None = None
        self.now = engine.clock.now
        self.began = self.now()
        self.replay_took = 0
        self._state: bytes | None = None
        self._urgent = False
        self._progressed = False
        self._slice_began: int | None = None
        self._pauses_seen = 0
        # An attempt was interrupted, so it may have had its effect with no record.
        self.has_cut_an_attempt = False
        # The last write failed. Only then is what is unsaved known to be fit to save.
        self._was_writing = False
        # How many parks in a row were overtaken by news, and how far the inbox was applied then.
        self._overtaken = (0, 0)

    def load(self) -> None:
        self.start = Start.read(self.run.start)
        self.history, self.rest = loading.history_of(self.lease)
        if self.history.unknown:
            raise from_a_newer_release(f"a record ({self.history.unknown})")
        self.loaded = True

    @property
    def cancel(self) -> CancelNotice | None:
        return CancelNotice.read(self.run.cancel) if self.run.cancel else None

    @property
    def is_forced(self) -> bool:
        return (notice := self.cancel) is not None and notice.force

    @property
    def has_stakes(self) -> bool:
        """Whether a cancel would undo anything, here or in the parent of a delayed action."""
        return bool(self.history.undoable or self.start.has_stakes)

    def paused_workflow(self) -> str | None:
        """The one whose pause holds this run. It only asks when the pauses have changed."""
        if self.run.pauses in (0, self._pauses_seen):
            return None
        paused = self.lease.patiently(lambda: self.engine.store.pauses.holding(self.run))
        self._pauses_seen = 0 if paused else self.run.pauses
        return paused

    def record(self, record: Record, *, urgent: bool = False) -> None:
        """An urgent record is durable before the next action, in either checkpoint mode."""
        self.history.add(record)
        self._urgent |= urgent
        if isinstance(record, Note | Interjection):
            self.note_progress()
        elif isinstance(record, OF_A_STEP) and record.outcome not in _NO_PROGRESS:
            self.note_progress(record.began if isinstance(record, Attempt) else None)

    def require_format(self) -> None:
        """Keep older workers off the run, before it does what they would get wrong."""
        if self.history.floor < FORMAT:
            self.record(Floor(FORMAT))

    def note_progress(self, since: int | None = None) -> None:
        self._progressed = True
        # The slice is counted from here, so that a long replay can't use it up.
        if self._slice_began is None:
            self._slice_began = since or self.now()

    def add_child(self, run: Run, tags: dict[str, str]) -> None:
        if self.engine.waker.takes(run.due_at or 0):
            run.sent_at = run.created_at
        self.new_children.append((run, tags))

    def send_wakes(self) -> None:
        wakes, self.wakes = self.wakes, []
        if wakes:
            self.engine.waker.wake(wakes)

    def set_state(self, fields: dict[str, bytes]) -> None:
        """To go out with the next write. Fields that this code doesn't know are kept."""
        state = State.read(self.run.state) if self.run.state else State()
        if any((state.fields or self.start.fields).get(k) != v for k, v in fields.items()):
            state.fields |= fields
            self._state = state.seal()
        else:
            self._state = None

    def slice_is_over(self) -> bool:
        if self._slice_began is None:
            return False
        elapsed = self.now() - self._slice_began
        return elapsed >= self.engine.policy.time_slice or self.engine.interrupts.pressing()

    def must_save(self, immediate: bool) -> bool:
        """Whether an action has to wait for a checkpoint."""
        return (
            self._urgent
            or (immediate and self.history.unsaved > 0)
            or self.history.is_heavy
            or self.run.status != self.status
            or self.lease.in_doubt(self.now())
            or self.slice_is_over()
        )

    def checkpoint(self, *, if_no_news: bool = False, **columns: Any) -> bool:
        now = self.now()
        if self.run.status != self.status:
            columns |= {"status": self.status.value, "detail": None, "action": None}
        if renewing := self.lease.in_doubt(now):
            columns |= {"due_at": now + self.engine.policy.lease, "sent_at": None}
        if not self._write(Write(columns, passes_signals="ending" in columns), if_no_news):
            return False
        if renewing:
            self.lease.expires = columns["due_at"]
        if self.inline and self.slice_is_over():
            self._slice_began = None
        self.send_wakes()
        return True

    def begin_ending(self, ending: Ending, status: Status) -> bool:
        before, is_written = (self._progressed, self.after_loss), False
        self.record(ending)
        self.status, self._progressed, self.after_loss = status, True, False
        try:
            return (is_written := self.checkpoint(if_no_news=True, ending=ending.status))
        finally:
            if not is_written and self.history.unsaved:
                self.history.take_back_the_ending()  # a cancel has come first, or still may
                self._progressed, self.after_loss = before

    def park(self, status: Status, due_at: int | None, detail: Detail, **columns: Any) -> bool:
        self._progressed = True
        count, applied = self._overtaken
        count = count if applied == self.inbox.applied else 0
        self._overtaken = count + 1, self.inbox.applied
        if count < _OVERTAKEN_PARKS:
            return self._release(status, due_at, detail, columns)
        # Signals that it doesn't apply here keep coming. Whatever else has come can wait a little.
        soon = min(due_at or FOREVER, self.now() + SECOND)
        return self._release(status, soon, detail, columns, if_no_news=False)

    def parting(self, detail: Detail) -> Parting:
        run, now, saves = self.run, self.now(), self._was_writing
        stalls = 0 if saves and self._progressed else min(run.stalls, BRIEF_STALLS - 1)
        due_at = now + min(SECOND // 2 << stalls, self.engine.policy.grace)
        columns = {"due_at": due_at, "sent_at": None, "claimed_at": None, "updated_at": now}
        noted: dict[str, Any] = columns | {"stalls": stalls + 1}
        if run.status != Status.BLOCKED:  # a blocked run keeps its reason
            noted |= {"detail": detail.seal(), "action": None, "timing": None}
        is_in_doubt = self.has_cut_an_attempt or (not saves and self.history.unsaved > 0)
        if not saves:
            return Parting(noted, None, is_in_doubt)
        write = Write(noted | {"leased": False})
        self.after_loss |= is_in_doubt
        self._fill(write, final=False)
        if is_in_doubt:
            write.columns.setdefault("lost", max(run.lost, 1))
        for born, _ in write.new_runs:
            born.sent_at = None  # the sweeper sends them, as it does this run
        return Parting(noted, write, is_in_doubt)

    def step_aside(self) -> None:
        """Give the worker to other tasks. The run goes to the back of its queue."""
        self._release(self.status, self.now(), None, {"action": None}, if_no_news=False)

    def block(self, block: Block) -> bool:
        self.history.forget_unsaved_choices()
        stalls = 0 if self._progressed else self.run.stalls
        due_at = self.now() + min(SECOND // 2 << min(stalls, 20), LONGEST_STALL)
        columns: dict[str, Any] = {
            "action": block.action,
            "stalls": stalls + 1 if block.heals else 0,
        }
        columns["awaited"] = block.awaited
        due, word = (due_at, None) if block.heals else (None, ChildReport.STUCK)
        write = self._releasing(block.status, due, block.detail, columns, word)
        write.passes_signals = block.status == Status.BLOCKED and not block.detail.signal
        if block.status == Status.BLOCKED or stalls >= BRIEF_STALLS:
            write.columns["sent_at"] = None  # the sweeper sends it when no other work is waiting
        return self._write(write, if_no_news=True)

    def finish(self, ending: Ending, *, if_no_news: bool, detail: Detail | None = None) -> bool:
        """`detail` has what the parent is to know besides the ending."""
        told = detail or Detail()
        detail = replace(told, reason=ending.reason, result=ending.value, error=ending.error)
        word = (
            ChildReport.COMPLETED if ending.status == Status.COMPLETED else ChildReport.ENDED_BADLY
        )
        newborn, columns = list(self.new_children), {"action": None, "ending": None}
        if self.start.then and self.start.then_input:
            # In the commit that ends this run, so that it can neither be lost nor come early.
            start = Start(input=self.start.then_input, at=self.now())
            id = f"{self.run.id[:160]}/{keys.uuid4(self.run, 'then', 0).hex}"
            then = new_run(self.engine, id, DELAYED + self.start.then, self.run.queue, start)
            self.add_child(then, {})
        write = self._releasing(Status(ending.status), None, detail, columns, word)
        write.passes_signals, is_written = True, False
        try:
            return (is_written := self._write(write, if_no_news, final=True))
        finally:
            self.new_children = [] if is_written else newborn

    def continue_as_new(self, start: Start) -> bool:
        """A worker lets the next generation queue. An inline start keeps its lease and goes on."""
        start.applied, start.reports = self.inbox.applied, self.run.reports
        kept = self.history, self._state
        self.history, self._state = History(), None
        columns: dict[str, Any] = {
            "start": start.seal(),
            "history": None,
            "state": None,
            "action": None,
        }
        columns |= {"generation": self.run.generation + 1, "segments": 0}
        write = Write(columns, forget=(self.start.applied or 0, self.now() - _RECEIPT_LIFE))
        self._progressed, self.after_loss = True, False
        if not self.inline:
            columns |= self._unleased(Status.RUNNING, self.now(), None)
        write.passes_signals, is_written = True, False
        try:
            return (is_written := self._write(write, if_no_news=True))
        finally:
            if not is_written:
                self.history, self._state = kept

    def _release(
        self,
        status: Status,
        due_at: int | None,
        detail: Detail | None,
        columns: dict[str, Any],
        if_no_news: bool = True,
    ) -> bool:
        return self._write(self._releasing(status, due_at, detail, columns, None), if_no_news)

    def _releasing(
        self,
        status: Status,
        due_at: int | None,
        detail: Detail | None,
        columns: dict[str, Any],
        word: ChildReport | None,
    ) -> Write:
        write = Write(self._unleased(status, due_at, detail) | columns)
        was_stuck = (self.run.report or 0) < 0
        write.report = (
            (word or (ChildReport.REPAIRED if was_stuck else None)) if self.run.parent else None
        )
        return write

    def _unleased(
        self, status: Status, due_at: int | None, detail: Detail | None
    ) -> dict[str, Any]:
        sends = due_at is not None and self.engine.waker.takes(due_at)
        return {
            "status": status.value,
            "leased": False,
            "claimed_at": None,
            "timing": None,
            "awaited": None,
            "due_at": due_at,
            "sent_at": self.now() if sends else None,
            "detail": detail.seal() if detail else None,
        }

    def _has_timed_out(self) -> bool:
        """For certain: a blocked child may hold the timeout off."""
        deadline = self.start.deadline if self.loaded else None
        return deadline is not None and deadline <= self.now() and not self.history.open_children

    def note_saved(self, packed: Packed) -> None:
        """It warns with the one write that takes the history past half of a limit."""
        history, most = self.history, limits.HISTORY_BYTES
        count, size = history.stored, history.sealed_bytes
        history.saved(packed)
        if count < limits.HISTORY_RECORDS // 2 <= history.stored:
            facts = f"{history.stored:,} records", f"{limits.HISTORY_RECORDS:,}"
        elif size < most // 2 <= history.sealed_bytes:
            facts = f"{history.size // limits.MIB} MiB of history", f"{most // limits.MIB} MiB"
        else:
            return
        message = "Run %r has %s, and blocks at %s. Have its code call sk.continue_as_new()."
        log.warning(message, self.run.id, *facts)

    def _fill(self, write: Write, final: bool) -> Packed | None:
        """Add all that is unsaved to the write."""
        run, columns = self.run, write.columns
        columns["updated_at"] = self.now()
        packed = self.history.pack(final) if self.history.unsaved else None
        if packed:
            columns["history"], write.segments = packed.tail, packed.segments
        write.new_runs, write.heeds = self.new_children, not self.after_loss
        if write.heeds and self._has_timed_out():
            columns["heeded"] = True
        if self._state:
            columns["state"] = self._state
        if self.inbox.applied != run.applied or self.inbox.outcomes:
            columns["applied"], write.outcomes = self.inbox.applied, self.inbox.outcomes
        if self._progressed and (run.lost or run.stalls):
            write.columns = {"lost": int(self.after_loss), "stalls": 0} | columns
        return packed

    def _write(self, write: Write, if_no_news: bool, final: bool = False) -> bool:
        run, packed = self.run, self._fill(write, final)
        try:
            if not self.lease.write(write, if_no_news=if_no_news):
                return False
        except StoreUnavailable:
            self._was_writing = True
            raise
        if packed:
            self.note_saved(packed)
        self.inbox.outcomes = {}
        self._state, self._urgent, self._progressed = None, False, False
        self.new_children = []
        written = [*(born for born, _ in write.new_runs), *([] if run.leased else [run])]
        self.wakes += [write.woken] if write.woken else []
        self.wakes += [
            WakeUp(r.id, r.queue, r.due_at, workflow=r.workflow)
            for r in written
            if r.due_at and r.sent_at
        ]
        return True
