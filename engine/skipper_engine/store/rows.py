"""The rows that the store gives, and the writes that it takes."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from hashlib import blake2b
from typing import Any, NamedTuple, TypedDict
from zlib import crc32

from skipper_engine.status import Status
from skipper_engine.store.permit_requests import Holding, PermitAnswer, PermitChange

# It starts the name of a state machine's event in the inbox. No method's name can.
EVENT_MARK = "#"
# With an action's name, it makes the workflow name of a run that only calls that action.
DELAYED = "#"
# What a run that a pause holds has in place of the action that it is stuck at.
HELD = "#pause"
# Likewise for a run that waits for a limit.
LIMITED = "#limit"
# The status and the workflow of a row that only keeps the early signals of a run that is to come.
EARLY, EARLY_WORKFLOW = "EARLY", "#skipper.early"
# A run that is not blocked counts as stalled once it has had more tries than this in vain.
BRIEF_STALLS = 5
# What a list has in place of a blob that it has not loaded. No stored blob is empty.
LEFT_OUT = b""


def retired_id(id: str, uid: bytes) -> str:
    """The id that a run keeps once a restart has given its own to a new run."""
    return f"{id[:180]}~{uid.hex()[:12]}"


def rerun_uid(uid: bytes) -> bytes:
    """The uid of a run's rerun, by which that is known even after its id has gone to another."""
    return blake2b(b"rerun", digest_size=16, key=uid).digest()


@dataclass(slots=True)
class Run:
    """One row of `skipper_runs`. The columns are explained in `schema`."""

    id: str
    uid: bytes
    workflow: str
    queue: str
    status: str
    created_at: int
    updated_at: int
    start: bytes
    due_at: int | None = None
    claimed_at: int | None = None
    sent_at: int | None = None
    leased: bool = False
    epoch: int = 0
    revision: int = 0
    lost: int = 0
    stalls: int = 0
    heeded: bool = False
    inbox: int = 0
    applied: int = 0
    parent: bytes | None = None
    parent_id: str | None = None
    report: int | None = None
    reports: int = 0
    awaited: int | None = None
    generation: int = 0
    segments: int = 0
    ending: str | None = None
    action: str | None = None
    timing: int | None = None
    cancel: bytes | None = None
    state: bytes | None = None
    history: bytes | None = None
    detail: bytes | None = None
    withdrawn: int = 0
    permits: int = 0
    priority: int | None = None
    rerun: str | None = None
    # No columns, but `PAUSES` as of the read, and `PROGRESS` if that was asked for.
    pauses: int = 0
    progress: bytes | None = None

    @property
    def retired_id(self) -> str:
        return retired_id(self.id, self.uid)

    @property
    def first_id(self) -> str:
        """The id that it had before any restart took that."""
        return self.id.removesuffix(retired_id("", self.uid))

    def wake_up(self) -> "WakeUp":
        return WakeUp.of(self, self.due_at or 0)

    def note_write(self, write: "Write") -> None:
        """Bring this copy of the row up to date with a write that is committed."""
        for column, value in write.columns.items():
            setattr(self, column, value)
        self.revision += 1
        self.segments += len(write.segments)
        if write.answer:
            self.permits = write.answer.holding

    def note_news(self, seen: "RunHeader") -> None:
        """Take over the columns that others write while the run is leased."""
        self.inbox, self.reports, self.cancel = seen.inbox, seen.reports, seen.cancel
        self.pauses, self.withdrawn = seen.pauses, seen.withdrawn

    def begin_leased(self, lease: int) -> None:
        """Make a new run one that this process owns from its insert, so that it needs no claim."""
        self.status, self.leased, self.epoch = Status.RUNNING.value, True, 1
        self.due_at = self.created_at + lease

    def note_pauses(self, pauses: int) -> None:
        self.pauses = pauses

    def inherit_permits(self) -> None:
        self.permits = Holding.ATTEMPT.value

    def take_over(self, placeholder: "Run") -> None:
        """Make a new run the owner of the signals that came early."""
        self.uid, self.inbox = placeholder.uid, placeholder.inbox
        self.withdrawn = placeholder.withdrawn


class Columns(TypedDict, total=False):
    """The columns of a run that a write may set."""

    status: str
    updated_at: int
    start: bytes
    due_at: int | None
    claimed_at: None
    sent_at: int | None
    leased: bool
    epoch: int
    lost: int
    stalls: int
    heeded: bool
    applied: int
    awaited: int | None
    generation: int
    segments: int
    ending: str | None
    action: str | None
    timing: int | None
    state: bytes | None
    history: bytes | None
    detail: bytes | None


class RunHeader(NamedTuple):
    """The small columns of a run, for those who poll."""

    uid: bytes
    status: str
    due_at: int | None
    epoch: int
    revision: int
    inbox: int
    applied: int
    reports: int
    cancel: bytes | None
    leased: bool
    lost: int
    withdrawn: int
    pauses: int


class Fence(NamedTuple):
    """What tells one lease on a run from every other."""

    id: str
    uid: bytes
    epoch: int


class Child(NamedTuple):
    """A run as its parent sees it."""

    id: str
    uid: bytes
    workflow: str
    status: str
    updated_at: int
    revision: int
    action: str | None
    report: int | None
    cancel: bytes | None
    detail: bytes | None


class ChildReport(Enum):
    """What a child has to tell its parent."""

    COMPLETED = auto()
    ENDED_BADLY = auto()
    STUCK = auto()
    REPAIRED = auto()


class InboxMessage(NamedTuple):
    """One row of `skipper_inbox`."""

    seq: int
    name: str
    sent_at: int
    body: bytes
    outcome: bytes | None

    @property
    def is_event(self) -> bool:
        return self.name.startswith(EVENT_MARK)

    @property
    def mark(self) -> int:
        return crc32(b"%d %b %b" % (self.sent_at, self.name.encode(), self.body))

    @property
    def label(self) -> str:
        return f"{'event' if self.is_event else 'signal'} {self.seq}"


class WakeUp(NamedTuple):
    """What a message needs to wake a run that is due, or will be."""

    id: str
    queue: str
    due_at: int
    sent_at: int | None = None
    leased: bool = False
    # Its route may give the message a priority.
    workflow: str = ""
    priority: int | None = None
    # It is only to see whether a worker now has code that fits it, so other work comes first.
    is_stalled: bool = False

    @classmethod
    def of(cls, run: Any, due_at: int) -> "WakeUp":
        """`run` is a `Run`, or a row with these of its columns."""
        return cls(run.id, run.queue, due_at, workflow=run.workflow, priority=run.priority)


class Delivery(NamedTuple):
    """Where a signal landed in its run's inbox, and whom to wake for it."""

    run_id: str
    uid: bytes
    seq: int
    wake: WakeUp | None
    # If its transaction is rolled back, another signal gets its number. This tells the two apart.
    mark: int | None = None


class Pulse(NamedTuple):
    """As much of a run as tells those who wait for it whether to look again."""

    id: str
    uid: bytes
    workflow: str
    status: str
    due_at: int | None
    revision: int
    withdrawn: int
    # That of its stream.
    length: int


class Item(NamedTuple):
    """One row of `skipper_items`."""

    number: int
    caller: bytes | None
    attempt: int | None
    body: bytes


class Emitted(NamedTuple):
    """An item from workflow code. It is passed over if the stream has one with its origin."""

    origin: bytes
    body: bytes


class Output(NamedTuple):
    """What an attempt has for the feed of the run `uid`. Storing it twice changes nothing."""

    uid: bytes
    caller: bytes
    token: bytes
    attempt: int
    # Its latest items, and how many it has emitted in all.
    bodies: list[bytes]
    emitted: int
    # Its latest progress, and how often it has reported any.
    progress: bytes | None
    reported: int


@dataclass(slots=True)
class Write:
    """All that one commit changes about a run."""

    columns: Columns
    segments: list[bytes] = field(default_factory=list)
    outcomes: dict[int, bytes] = field(default_factory=dict)
    # For a new generation: drops the old history, and signals up to this number and this instant.
    forget: tuple[int, int] | None = None
    # New runs, with their tags.
    new_runs: list[tuple[Run, dict[str, str]]] = field(default_factory=list)
    report: ChildReport | None = None
    # For a repair: who made it, for the history of each of these runs.
    signed: dict[bytes, bytes] = field(default_factory=dict)
    # No earlier owner's action can be in flight, so a cancel that the writer knows of is heeded.
    heeds: bool = False
    # No signal could change it, so of all news only a cancel or a child's end holds it up.
    passes_signals: bool = False
    # For the feed, in their order.
    feed: Sequence[Emitted | Output] = ()
    # If it applies signals: the run's `withdrawn` when they were last known to be wanted.
    withdrawn: int | None = None
    # Ended runs that are to make way for new runs with their ids.
    retired: Sequence[Run] = ()
    permits: PermitChange | None = None
    # For a run that ends: the kind and the id of what on the agenda is waiting for that.
    awaited_by: tuple[str, str] | None = None
    # Filled in by the store: whom the write has made due, and what has come of `permits`.
    woken: Sequence[WakeUp] = ()
    answer: PermitAnswer | None = None

    def note_effects(self, woken: Sequence[WakeUp], answer: PermitAnswer | None) -> None:
        self.woken, self.answer = woken, answer

    @property
    def touches_other_rows(self) -> bool:
        own = self.segments or self.outcomes or self.forget or self.feed or self.permits
        return bool(own or self.new_runs or self.report or self.signed or self.awaited_by)


def rerun_ids(uid: bytes, rerun: str | None) -> tuple[str, ...]:
    """Gives the ids that a run's rerun may have: its own, or that to which a restart moved it."""
    return (rerun, retired_id(rerun, rerun_uid(uid))) if rerun else ()
