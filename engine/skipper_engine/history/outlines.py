"""An outline says what kinds of records a part of a history has, without their values.

A timeline counts, filters and pages by the outlines, and reads only the parts that it shows.
"""

from dataclasses import dataclass, field
from enum import IntEnum
from hashlib import blake2b
from typing import Self

from skipper_engine.codec import blob
from skipper_engine.history import records
from skipper_engine.history.documents import Document
from skipper_engine.history.records import Attempt, Record, StepOutcome, Wait
from skipper_engine.history.steps import FAILURES, is_inquiry, is_the_runs_cancel, was_cancelled
from skipper_engine.status import Status

KEY_BYTES = 8


class Kind(IntEnum):
    """The low bits of a record's mark. The numbers here are stored."""

    UNSEEN = 0
    ENDING = 1
    ACTION = 2
    UNDO = 3
    CHILD = 4
    WAIT = 5
    OTHER = 6


# The high bits. A record that DEFINES its step has the arguments or the child.
KIND, FAILED, DEFINES, RESETS, FOLLOWS_THE_CANCEL = 15, 16, 32, 64, 128


@dataclass(kw_only=True)
class Outline(Document):
    """The outline of a segment, or of the tail."""

    what = "history's outline"
    # For each record, a mark, and a digest of its step's key or else zeros.
    marks: bytes
    keys: bytes
    # For each record that applies signals: its index, the signal's number, and whether it applies
    # only that one, and not also all before it.
    signals: list = field(default_factory=list)  # type: ignore[type-arg]
    # The latest `moment_of` any record.
    latest: int = 0

    @classmethod
    def of(cls, found: list[Record]) -> Self:
        signals = [[n, *applied] for n, r in enumerate(found) if (applied := signal_of(r))]
        return cls(
            marks=bytes(map(_mark, found)),
            keys=b"".join(map(_digest, found)),
            signals=signals,
            latest=max(map(moment_of, found), default=0),
        )


def moment_of(record: Record) -> int:
    """When it happened, or 0 if the record doesn't say."""
    if isinstance(record, Attempt | Wait):
        is_a_childs_end = isinstance(record, Attempt) and record.report is not None
        return record.ended if is_a_childs_end else record.began
    return record.at if isinstance(record, records.Cleared) else 0


def signal_of(record: Record) -> tuple[int, bool] | None:
    """The last signal that it applies, and whether that is the only one."""
    if isinstance(record, Wait | records.Note) and record.applied:
        return record.applied, False
    if isinstance(record, records.Interjection | records.Switch) and record.signal:
        return record.signal, True
    return None


def digest_of(key: records.Key) -> bytes:
    return blake2b(blob.pack(key), digest_size=KEY_BYTES).digest()


def _digest(record: Record) -> bytes:
    if isinstance(record, Attempt | Wait):
        return digest_of(records.key_of(record.scope, record.action, record.place))
    return bytes(KEY_BYTES)


def _mark(record: Record) -> int:
    mark = _kind(record) | FOLLOWS_THE_CANCEL * _follows_the_cancel(record)
    if isinstance(record, Attempt):
        mark |= FAILED * (record.outcome in FAILURES and not was_cancelled(record))
        mark |= DEFINES * bool(record.arguments or record.child)
        mark |= RESETS * (record.outcome == StepOutcome.RESET)
    return mark


def _kind(record: Record) -> Kind:
    match record:
        case Attempt(scope=records.UNDO):
            return Kind.ACTION if is_inquiry(records.key_of(*record[:3])) else Kind.UNDO
        case Attempt() if record.action.startswith(records.START):
            return Kind.CHILD
        case Attempt():
            return Kind.OTHER if record.action.startswith("#") else Kind.ACTION
        # Waits for children, and a machine's own, are only marks for replay.
        case Wait() if record.action != records.AWAIT and not record.scope.endswith(".w"):
            return Kind.WAIT
        case records.Version() | records.Cleared() | records.Unknown():
            return Kind.OTHER
        case records.Ending():
            return Kind.ENDING
    return Kind.UNSEEN


def _follows_the_cancel(record: Record) -> bool:
    if isinstance(record, records.Ending):
        return record.status == Status.CANCELLED
    return is_the_runs_cancel(record, or_its_timeout=False)
