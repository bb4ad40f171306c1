"""A turn is one process's time with a run, from the claim to the release."""

from collections.abc import Collection
from dataclasses import replace
from typing import Any, NoReturn

from skipper_engine import limits
from skipper_engine.errors import StoreUnavailable
from skipper_engine.history.documents import CancelNotice, SignalOutcome, Start, State
from skipper_engine.history.lineage import Lineage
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
    Switch,
)
from skipper_engine.logs import log
from skipper_engine.runs.keys import Keys
from skipper_engine.status import Status
from skipper_engine.store.permit_requests import Holding, PermitRequest
from skipper_engine.store.rows import Child, Emitted, InboxMessage, Output, Run, WakeUp, Write
from skipper_engine.turn import loading
from skipper_engine.turn.error_origin import ErrorOrigin
from skipper_engine.turn.halts import SignalWithdrawn, from_a_newer_release
from skipper_engine.turn.in_flight import InFlight
from skipper_engine.turn.inbox import Inbox
from skipper_engine.turn.lease import Lease
from skipper_engine.turn.permits import TurnPermits

_MOST_FEED_ENTRIES = 100
_NO_PROGRESS = (StepOutcome.LOST, StepOutcome.OPEN)


class Transition:
    """A named change of a run's row. The turn adds whatever it has not saved yet."""

    # It is refused if a signal, a cancel or a report has come since the turn last looked.
    if_no_news = True
    # The run has got somewhere, so its counts of lost leases and of stalls start again.
    is_progress = False
    # The workflow's method is over, so none of its actions can be in flight.
    ends_the_method = False
    # A record that joins the history only if the commit goes through.
    record: Ending | None = None
    # The permits that it asks for.
    request: PermitRequest | None = None
    # The run goes on at once, so an attempt that has its permits keeps them.
    goes_on = False

    def write(self, turn: "Turn") -> Write:
        raise NotImplementedError


class _AsItStands(Transition):
    goes_on = True

    def write(self, turn: "Turn") -> Write:
        return Write({})


class Turn:
    """Gathers records, fields and children, and commits them with each transition."""

    def __init__(self, lease: Lease, inline: bool) -> None:
        self.engine = lease.engine
        self.lease = lease
        self.run = lease.run
        self.inline = inline
        self.now = self.engine.clock.now
        self.was_blocked = self.run.status == Status.BLOCKED
        self.history = History()
        self.loaded = False
        self.inbox = Inbox(lease)
        self.in_flight = InFlight(self.run)
        self.permits = TurnPermits(self.engine, self.run)
        # What the row is to say for as long as the turn goes on: RUNNING or COMPENSATING.
        self.status = Status.RUNNING
        # By id, the runs that the next commit inserts, with their tags.
        self.new_children: dict[str, tuple[Run, dict[str, str]]] = {}
        self._retired: list[Run] = []
        self.has_progressed = False
        # An outage stopped a commit. Only then is what is unsaved known to be fit to save.
        self.was_committing = False
        self.error_origin: ErrorOrigin | None = None
        self._wake_ups: list[WakeUp] = []
        self._state: bytes | None = None
        self._feed: list[Emitted | Output] = []
        # What was unsaved before the first signal that is unsaved, in case that is withdrawn.
        self._before_signals: Write | None = None
        self._urgent = False
        self._slice_began: int | None = None
        self._pauses_seen = self._reports_read = 0

    def read_start(self) -> None:
        self.start = Start.read(self.run.start)
        self.lineage = Lineage.in_(self.start)
        # The id that code sees. A rerun's is that of the first run, as its kept steps have it.
        self.known_as = (self.lineage and self.lineage.alias) or self.run.id

    def load(self, history: History | None = None) -> None:
        """Read the run's history, unless the caller has it already."""
        self.read_start()
        self.history = history or loading.history_of(self.lease)
        if self.history.unknown:
            raise from_a_newer_release(f"a record ({self.history.unknown})")
        self.keys = Keys(self.run, self.history, self.start)
        self.loaded = True

    @property
    def has_begun(self) -> bool:
        """Whether the run has got anywhere by itself. A rerun's first records are another's."""
        kept = self.lineage.records if self.lineage else None
        if kept is None and self.run.generation:
            return True
        return not all(isinstance(r, Floor) for r in self.history.records[kept:])

    @property
    def cancel(self) -> CancelNotice | None:
        return CancelNotice.read(self.run.cancel) if self.run.cancel else None

    @property
    def is_forced(self) -> bool:
        return (notice := self.cancel) is not None and notice.force

    @property
    def waives_undos(self) -> bool:
        return (notice := self.cancel) is not None and not notice.compensate

    @property
    def has_stakes(self) -> bool:
        """Whether a cancel would undo anything, here or in the parent of a delayed action."""
        is_passed_on = (notice := self.cancel) is not None and notice.has_stakes
        return bool(self.history.undoable or self.start.has_stakes or is_passed_on)

    def paused_workflow(self) -> str | None:
        """The workflow whose pause holds this run. It only asks when the pauses have changed."""
        if self.run.pauses in (0, self._pauses_seen):
            return None
        paused = self.lease.patiently(lambda: self.engine.store.pauses.holding(self.run))
        self._pauses_seen = 0 if paused else self.run.pauses
        return paused

    def unread_reports(self) -> list[Child] | None:
        """The next page of children that have reported, or None if all reports are read."""
        after = max(self.history.last_report, self.start.reports or 0, self._reports_read)
        if after >= self.run.reports:
            return None
        page = self.lease.patiently(lambda: self.engine.store.children.reports(self.run, after))
        self._reports_read = (page[-1].report or 0) if page else self.run.reports
        return page

    def open_children(self, ids: Collection[str]) -> list[Child]:
        only = next(iter(ids)) if len(ids) == 1 else None
        return [c for c in self.engine.store.children.open(self.run, only) if c.id in ids]

    def has_a_blocked_child(self) -> bool:
        ids, has_blocked = self.history.open_children, self.engine.store.children.has_blocked
        return bool(ids) and self.lease.patiently(lambda: has_blocked(self.open_children(ids)))

    def record(self, record: Record, *, urgent: bool = False) -> None:
        """An urgent record is durable before the next action, in either checkpoint mode."""
        self.history.add(record)
        self._urgent |= urgent
        if isinstance(record, Note | Interjection | Switch):
            self.note_progress()
        elif isinstance(record, OF_A_STEP) and record.outcome not in _NO_PROGRESS:
            self.note_progress(record.began if isinstance(record, Attempt) else None)

    def add_to_feed(self, entry: Emitted | Output) -> None:
        """It is stored with the records so far, and before the next action."""
        self._feed.append(entry)
        self._urgent = True

    @property
    def has_a_long_feed(self) -> bool:
        return len(self._feed) >= _MOST_FEED_ENTRIES

    def consume(self, outcome: bytes | None, early: InboxMessage | None = None) -> None:
        """Take the next signal, or an `early` one. The caller records what it did after this."""
        if self.inbox.fence is None and self.history.has_unsaved_attempts:
            self._before_signals = self.prepare(_AsItStands())[0]
        if early:
            self.inbox.consume_early(early, outcome or SignalOutcome(outcome="applied").seal())
        else:
            self.inbox.consume(outcome)

    def require_format(self) -> None:
        """Keep older workers off the run, before it does what they would get wrong."""
        if self.history.floor < FORMAT:
            self.record(Floor(FORMAT))

    def note_progress(self, since: int | None = None) -> None:
        self.has_progressed = True
        # The slice is counted from here, so that a long replay can't use it up.
        if self._slice_began is None:
            self._slice_began = since or self.now()

    def note_error(self, error: BaseException | None, stored: bytes | None) -> None:
        """Keep where the latest error began, for the log."""
        self.error_origin = ErrorOrigin.of(error, stored)

    def set_status(self, status: Status) -> None:
        self.status = status

    @property
    def holder(self) -> bytes | None:
        """The uid of the nearest run that holds permits, of this one and those above it."""
        return self.run.uid if self.run.permits & Holding.RUN.value else self.start.holder

    def retire(self, ended: Run) -> None:
        """Have the next commit free the id of that run, for a new child."""
        self._retired = [*self._retired, ended]

    def add_child(self, run: Run, tags: dict[str, str] | None = None) -> None:
        priority = self.run.priority if run.priority is None else run.priority
        child = replace(run, parent=self.run.uid, parent_id=self.run.id, priority=priority)
        self.new_children[run.id] = child, tags or {}

    def revise_child(self, id: str, **columns: Any) -> None:
        """Change a child that is not inserted yet."""
        child, tags = self.new_children[id]
        self.new_children[id] = replace(child, **columns), tags

    def set_state(self, fields: dict[str, bytes]) -> None:
        """Save these state fields with the next commit. Any that this code doesn't know stay."""
        state = State.read(self.run.state) if self.run.state else State()
        has_changed = any(
            (state.fields or self.start.fields).get(k) != v for k, v in fields.items()
        )
        self._state = replace(state, fields=state.fields | fields).seal() if has_changed else None

    def slice_is_over(self) -> bool:
        if self._slice_began is None:
            return False
        elapsed = self.now() - self._slice_began
        return elapsed >= self.engine.policy.time_slice or self.engine.interrupts.pressing()

    def must_save(self, immediate: bool) -> bool:
        """Whether an action has to wait for a checkpoint."""
        return (
            self._urgent
            or self.permits.are_spent
            or (immediate and self.history.unsaved > 0)
            or self.history.is_heavy
            or self.run.status != self.status
            or self.lease.in_doubt(self.now())
            or self.slice_is_over()
        )

    def commit(self, transition: Transition) -> bool:
        """Commit it. Gives False, with nothing changed, if it has to heed news that came first."""
        try:
            while True:
                if self.inbox.fence is not None and self.inbox.has_used_a_withdrawn_one():
                    self._start_over()
                write, packed = self.prepare(transition)
                if self.lease.write(write, if_no_news=transition.if_no_news):
                    break
                if transition.if_no_news:
                    return False
        except StoreUnavailable:
            self.was_committing = True
            self.has_progressed |= transition.is_progress and not transition.ends_the_method
            raise
        if transition.record:
            self.history.add(transition.record)
        if transition.ends_the_method:
            self.in_flight.rule_out()
        if packed:
            self.note_saved(packed)
        self.inbox.note_saved()
        self._state, self._urgent, self.has_progressed = None, False, False
        self.new_children, self._feed, self._before_signals = {}, [], None
        self._retired = []
        self._note_wake_ups(write)
        if write.answer:
            self._wake_ups += self.permits.note_commit(write.answer)
        if self.run.leased:
            if self.inline and self.slice_is_over():
                self._slice_began = None
            self.send_wake_ups()
        return True

    def _note_wake_ups(self, write: Write) -> None:
        written = [*(new for new, _ in write.new_runs), *([] if self.run.leased else [self.run])]
        self._wake_ups += write.woken
        self._wake_ups += [run.wake_up() for run in written if run.due_at and run.sent_at]

    def _start_over(self) -> NoReturn:
        """No action has seen the withdrawn signal. Those from before it need not run again."""
        if write := self._before_signals:
            self.lease.write(write, if_no_news=False)
            self._note_wake_ups(write)
        raise SignalWithdrawn

    def prepare(self, transition: Transition) -> tuple[Write, Packed | None]:
        """The transition's write, with all that is unsaved. This changes nothing."""
        run, own = self.run, transition.write(self)
        columns, packed = own.columns, None
        # A child never ends before its cancel, so that its parent can tell when that was sent.
        notice = self.cancel if own.report else None
        columns["updated_at"] = max(self.now(), notice.at if notice else 0)
        if not own.forget:  # or else a new generation begins, with no history and no state
            if transition.record:
                packed = self.history.packed_with(transition.record)
            elif self.history.unsaved:
                packed = self.history.pack(final=Status(columns.get("status", run.status)).is_final)
            if packed:
                columns["history"] = packed.tail
            if self._state:
                columns["state"] = self._state
        if self.inbox.applied != run.applied or self.inbox.outcomes:
            columns["applied"] = self.inbox.applied
        heeds = transition.ends_the_method or not self.in_flight.is_possible
        if heeds and self._has_timed_out():
            columns["heeded"] = True
        has_progressed = self.has_progressed or transition.is_progress
        lost = 0 if transition.ends_the_method else self.in_flight.lost(has_progressed)
        if lost != run.lost:
            columns["lost"] = lost
        if has_progressed and run.stalls:
            columns.setdefault("stalls", 0)
        permits = None
        if run.permits or transition.request:
            permits = self.permits.change(columns, transition.request, not transition.goes_on)
        write = Write(
            columns,
            packed.segments if packed else [],
            dict(self.inbox.outcomes),
            own.forget,
            [*self.new_children.values(), *own.new_runs],
            own.report,
            heeds=heeds,
            passes_signals=own.passes_signals,
            feed=self._feed[:],
            withdrawn=self.inbox.fence,
            retired=self._retired,
            permits=permits,
            awaited_by=own.awaited_by,
        )
        return write, packed

    def note_saved(self, packed: Packed) -> None:
        """Mark the history as saved, and warn if this write took it past half of a limit."""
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

    def send_later(self, wake_up: WakeUp) -> None:
        self._wake_ups.append(wake_up)

    def send_wake_ups(self) -> None:
        """Send the wake-ups whose cause is committed."""
        wake_ups, self._wake_ups = self._wake_ups, []
        if wake_ups:
            self.engine.waker.wake(wake_ups)

    def _has_timed_out(self) -> bool:
        """Whether the run's timeout is certain to count. A blocked child may hold it off."""
        deadline = self.start.deadline if self.loaded else None
        return deadline is not None and deadline <= self.now() and not self.history.open_children
