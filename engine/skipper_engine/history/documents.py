"""The blobs of a run besides its history. Each is a map, so a newer release can add to it."""

from dataclasses import MISSING, dataclass, field, fields
from functools import cache
from typing import Any, ClassVar, Self, cast, get_args, get_origin, get_type_hints

from skipper_engine.codec import blob
from skipper_engine.codec.credentials import redact
from skipper_engine.errors import CodecError


@dataclass(kw_only=True)
class Document:
    """A stored map whose entries are the fields of a dataclass."""

    what: ClassVar[str]
    # Entries that this release doesn't know. They are written back as they came.
    unknown: dict[str, Any] = field(default_factory=dict)

    def seal(self) -> bytes:
        values, body = vars(self), dict(self.unknown)
        for name in _entries(cast(Any, type(self))):
            if (value := values[name]) is not None and value != {}:
                body[name] = redact(value) if name == "reason" else value
        return blob.seal(body)

    @classmethod
    def read(cls, stored: bytes) -> Self:
        body = blob.unseal(stored, cls.what)
        known = {}
        for name, (kind, item_kind, required) in _entries(cast(Any, cls)).items():
            if required or name in body:
                known[name] = value = blob.field(body, name, kind, cls.what)
                if item_kind and not all(isinstance(item, item_kind) for item in value.values()):
                    raise CodecError(f"The stored {cls.what} can't be read: {name!r} is damaged.")
                del body[name]
        return cls(**known, unknown=body)


@cache
def _entries(cls: Any) -> dict[str, tuple[Any, Any, bool]]:
    hints, entries = get_type_hints(cls), {}
    for entry in fields(cls)[1:]:
        hint = hints[entry.name]
        kind, item_kind = (dict, get_args(hint)[1]) if get_origin(hint) is dict else (hint, None)
        entries[entry.name] = (kind, item_kind, entry.default is entry.default_factory is MISSING)
    return entries


@dataclass(kw_only=True)
class Start(Document):
    """What a generation begins from. It doesn't change once the run has begun."""

    what = "input"
    input: bytes
    at: int
    fields: dict[str, bytes] = field(default_factory=dict)
    versions: dict[str, int] = field(default_factory=dict)
    tags: dict[str, str] = field(default_factory=dict)
    deadline: int | None = None
    # From the second generation on: what `start` was given, and the signals and reports before it.
    first_input: bytes | None = None
    applied: int | None = None
    reports: int | None = None
    # For a delayed action: the idempotency key that its parent gave it.
    key: str | None = None
    # An action, and its arguments, to run on its own once this run has ended.
    then: str | None = None
    then_input: bytes | None = None
    # A W3C traceparent.
    trace: str | None = None
    # From format 2 on, an action that another action calls has a key of its own.
    format: int | None = None
    # For any child: whether its parent had anything to undo.
    has_stakes: bool | None = None
    # For a delayed action: its parent's generation, and whether the code had dropped the future.
    generation: int | None = None
    unwatched: bool | None = None
    # For a delayed action: its parent's workflow, if that has a `fail_on`. For a placeholder: the
    # workflow that its early signals are for.
    caller: str | None = None
    # For a delayed action: as in its parent's record of the call.
    form: dict[str, bytes | bool | None] = field(default_factory=dict)
    # For any child: the uid of the nearest run above it that holds permits.
    holder: bytes | None = None
    # For a tick: the id of its schedule, its time, and the schedule's time zone.
    schedule: str | None = None
    tick: int | None = None
    zone: str | None = None
    # For a debounced run: when the first of its calls was made.
    debounced_since: int | None = None
    # After a restart: the id that the run before it now has.
    previous: str | None = None
    # For a rerun, and for the runs below one: a sealed `Lineage`.
    lineage: bytes | None = None


@dataclass(kw_only=True)
class State(Document):
    """The state fields as last saved, for queries."""

    what = "state"
    fields: dict[str, bytes] = field(default_factory=dict)


@dataclass(kw_only=True)
class Detail(Document):
    """Why the run stands where it does, or how it ended."""

    what = "outcome"
    reason: str | None = None
    waiting_for: str | None = None
    result: bytes | None = None
    error: bytes | None = None
    # The position of the step, the number of the signal or the id of the child, for a repair.
    step: int | None = None
    signal: int | None = None
    child: str | None = None
    child_revision: int | None = None
    # For a delayed action that was cancelled: whether it may have had an effect.
    tried: bool | None = None
    # For a delayed action that gave no result: these are as in its last record.
    unexpected: bool | None = None
    doubt: int | None = None
    overrun: str | None = None
    # For a child workflow that completed: whether it has left anything to undo.
    undoable: bool | None = None
    # And whether a cancel came too late for it.
    too_late: bool | None = None
    # The key of an earlier run's call, if a person has said that this delayed action was that one.
    given_key: str | None = None
    # For any child: the undos that it has called for actions that aren't its own.
    undos: list | None = None  # type: ignore[type-arg]
    # For an action that is backing off: when its first failed attempt began.
    failing_since: int | None = None
    # The name of the limit that it waits for.
    limit: str | None = None

    def __post_init__(self) -> None:
        # An earlier release may have stored a credential in it.
        self.reason = self.reason and redact(self.reason)


@dataclass(kw_only=True)
class CancelNotice(Document):
    """A request to cancel the run. `seq` is its place among the signals."""

    what = "cancel request"
    reason: str
    compensate: bool
    at: int
    seq: int
    force: bool
    # A parent has passed it on by itself, so nobody has read why this run may be blocked.
    unseen: bool | None = None
    # That parent has something to undo, which it may not have had when it started this run.
    has_stakes: bool | None = None


@dataclass(kw_only=True)
class SignalBody(Document):
    """A signal's arguments, and who sent it."""

    what = "signal"
    arguments: bytes
    by: str | None = None
    trace: str | None = None


@dataclass(kw_only=True)
class FeedValue(Document):
    """An item of a stream, or an action's progress."""

    what = "item"
    value: bytes


@dataclass(kw_only=True)
class Repair(Document):
    """The note that says who repaired a run."""

    what = "repair"
    name: str  # "cancel", "retry", "resolve", "discard" or "rerun"
    by: str
    at: int
    # What it was given, such as the number of a discarded signal.
    options: dict[str, int] = field(default_factory=dict)


@dataclass(kw_only=True)
class SignalOutcome(Document):
    """What became of a signal, for its receipt."""

    what = "signal outcome"
    outcome: str  # "applied", "rejected", "discarded" or "withdrawn"
    value: bytes | None = None
    error: bytes | None = None
