"""A run's history in memory, and the part of it that is rewritten with the row."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from skipper_engine.codec import blob
from skipper_engine.history import records
from skipper_engine.history.records import (
    BRANCH_MARK,
    END,
    FINISHED,
    FORMAT,
    OF_A_STEP,
    UNDO,
    Attempt,
    Began,
    Cleared,
    Ending,
    Floor,
    Initial,
    Interjection,
    Key,
    Note,
    Record,
    StepOutcome,
    Switch,
    SwitchKind,
    Version,
    Wait,
    key_of,
)
from skipper_engine.history.steps import RAISED, Step
from skipper_engine.limits import MIB

_TAIL_BYTES = 4096
# A finished run's row is never written again, so it can keep far more.
_LAST_TAIL_BYTES = 4 * MIB
# But a timeline reads all of a tail, and only the outline of a segment.
_LAST_TAIL_RECORDS = 1000
_SEGMENT_BYTES = MIB
_UNSAVED_BYTES = 4 * MIB


class Packed(NamedTuple):
    """A history as one write stores it. `sealed` counts the records that go into `segments`."""

    tail: bytes
    segments: list[bytes]
    sealed: int


class History:
    """The records of one generation of a run, indexed by step, and which of them are unsaved."""

    def __init__(
        self,
        segments: Iterable[bytes] = (),
        tail: bytes | None = None,
        trim: Callable[[Record], Record] | None = None,
    ) -> None:
        """`trim` may take the values out of the segments' records, which are never rewritten."""
        self.records: list[Record] = []
        self.steps: dict[Key, Step] = {}
        self.scopes: dict[str, list[Step]] = {}
        # By the child's id: all of them, those that are still open, and the rest as they ended.
        self.children: dict[str, Step] = {}
        self.open_children: dict[str, Step] = {}
        self.ended_children: list[Step] = []
        self.last_report = 0
        self._changes = 0
        self.versions: dict[str, int] = {}
        self.initials: dict[str, bytes] = {}
        self.cleared: set[int] = set()
        # The positions of the steps that have an undo, and are not cleared.
        self.undoable: set[int] = set()
        # The names of the actions that any step has had an undo for.
        self.undoable_actions: set[str] = set()
        # The keys that steps have in place of their own.
        self.given_keys: set[str] = set()
        self.notes: list[Note] = []
        self.interjections: list[Interjection] = []
        self.switches: list[Switch] = []
        # By the key of a wait: its latest yield or resume, with the place of that among them.
        self.latest_switches: dict[Key, tuple[int, Switch]] = {}
        # The steps whose errors a person has repaired, with how many switches there were by then.
        self.repairs: dict[Step, int] = {}
        self.code: int | None = None
        self.floor = 1
        self.began: int | None = None
        self.ending: Ending | None = None
        self.unknown: str | None = None
        self.unsaved = 0
        self.sealed_bytes = self._unsaved_bytes = 0

        for segment in segments:
            self._read(segment, trim)
            self.sealed_bytes += blob.size(segment)
        # The tail stays as it was read, with whatever a newer release put in it.
        self._body = self._read(tail) if tail else {"records": []}
        self._tail: list[Any] = self._body["records"]
        # How many records the last write left.
        self.stored = len(self.records)

    @property
    def has_tail(self) -> bool:
        return bool(self._tail)

    @property
    def has_unsaved_attempts(self) -> bool:
        return self.unsaved > 0 and Attempt in map(type, self.records[-self.unsaved :])

    @property
    def size(self) -> int:
        """About how many bytes its records take, uncompressed."""
        return self.sealed_bytes + self._unsaved_bytes

    @property
    def is_heavy(self) -> bool:
        """Whether so much is unsaved that one write of more would take too much memory."""
        return self._unsaved_bytes > _UNSAVED_BYTES

    def catch_up(self, segments: Sequence[bytes], tail: bytes) -> bool:
        """Add what has been stored since. False, with no change, if that has another past.

        `segments` begin with the first one that has any of this history's tail, or its last record.
        """
        bodies = [_body_of(stored) for stored in (*segments, tail)]
        flats = [flat for body in bodies for flat in body["records"]]
        if not self._tail:
            flats = flats[max(len(bodies[0]["records"]) - 1, 0) :]
        known = self._tail or [records.flatten(self.records[-1])]
        last = len(known) - 1
        if len(flats) <= last or flats[:last] != known[:last]:
            return False
        later = [records.parse(flat) for flat in flats[last:]]
        if flats[last] == known[last]:
            del later[0]
        elif not (_is_open_wait(self.records[-1]) and _continues(later[0], self.records[-1])):
            return False
        if any(map(self._revises, later)):
            return False
        if flats[last] != known[last]:
            self.records.pop()
        for record in later:
            self._index(record)
        self.sealed_bytes += sum(map(blob.size, segments[not self._tail :]))
        self._body, self._tail = bodies[-1], bodies[-1]["records"]
        self.stored = len(self.records)
        return True

    def main_steps(self) -> list[Step]:
        """The steps of the workflow's method, in order."""
        return [step for key, step in self.steps.items() if key.scope not in (UNDO, FINISHED)]

    def add(self, record: Record) -> None:
        if self._tail and _continues(record, self.records[-1]):
            # However often signals wake it, a wait stays one record. This is also how a timeout
            # is taken back when a sender got to the row first.
            self.records.pop()
            self._tail.pop()
        self._index(record)
        self._tail.append(records.flatten(record))
        self.unsaved += 1
        if type(record) is Attempt:
            self._unsaved_bytes += len(record.value or b"") + len(record.arguments or b"")

    def forget_unsaved_choices(self) -> None:
        """Code that then failed to fit must not leave its versions or its new fields behind."""
        while self.unsaved and isinstance(choice := self.records[-1], Version | Initial):
            del (self.versions if isinstance(choice, Version) else self.initials)[choice[0]]
            self.records.pop()
            self._tail.pop()
            self.unsaved -= 1

    def pack(self, final: bool) -> Packed:
        """The row's new tail, and segments once it is long: a write never grows with history."""
        count = len(self._tail) - _is_open_wait(self.records[-1])
        most = _LAST_TAIL_BYTES if final and count <= _LAST_TAIL_RECORDS else _TAIL_BYTES
        whole = blob.pack(self._body)
        if len(whole) <= most or len(blob.pack(self._tail[:count])) <= most:
            return Packed(blob.seal_packed(whole), [], 0)
        segments, start, size = [], 0, 0
        for end, flat in enumerate(self._tail[:count], 1):
            size += len(blob.pack(flat))
            if size >= _SEGMENT_BYTES or end == count:
                segments.append(blob.seal({"records": self._tail[start:end]}))
                start, size = end, 0
        return Packed(blob.seal({**self._body, "records": self._tail[count:]}), segments, count)

    def packed_with(self, record: Attempt | Ending | Floor) -> Packed:
        """What `pack` would give after `add`, for a commit that may yet fail."""
        self.records.append(record)
        self._tail.append(records.flatten(record))
        try:
            return self.pack(final=False)
        finally:
            self.records.pop()
            self._tail.pop()

    def saved(self, packed: Packed) -> None:
        del self._tail[: packed.sealed]
        self.unsaved, self.stored = 0, len(self.records)
        self._unsaved_bytes = 0
        if packed.segments:
            self.sealed_bytes += sum(map(blob.size, packed.segments))

    def _revises(self, record: Record) -> bool:
        """Whether it is a repair, or otherwise changes an answer that code may have been given."""
        if not isinstance(record, Attempt):
            return False
        step = self.steps.get(key_of(*record[:3]))
        is_a_repair = record.outcome in (StepOutcome.RESET, StepOutcome.RESOLVED)
        return is_a_repair or (step is not None and step.settled)

    def _read(
        self, stored: bytes, trim: Callable[[Record], Record] | None = None
    ) -> dict[str, Any]:
        body = _body_of(stored)
        parsed = map(records.parse, body["records"])
        for record in map(trim, parsed) if trim else parsed:
            self._index(record)
        return body

    def _index(self, record: Record) -> None:
        self.records.append(record)
        if isinstance(record, OF_A_STEP):
            return self._index_step(record)
        match record:
            case Note():
                self.notes.append(record)
            case Interjection():
                self.interjections.append(record)
            case Switch():
                if record.kind in (SwitchKind.YIELD, SwitchKind.RESUME):
                    self.latest_switches[key_of(*record[:3])] = len(self.switches), record
                self.switches.append(record)
            case Floor() if record.format <= FORMAT:
                self.floor = record.format
            case Floor():
                self.unknown = f"format {record.format}"
            case Version():
                self.versions[record.change] = record.value
            case Initial():
                self.initials[record.field] = record.value
            case Began():
                self.began = record.at
            case Cleared():
                self.cleared.update(p for p in record.positions if type(p) is int)
                self.undoable -= self.cleared
            case Ending():
                self.ending = record
            case _:
                self.unknown = record.kind

    def _index_step(self, record: Attempt | Wait) -> None:
        key = key_of(record.scope, record.action, record.place)
        step = self.steps.get(key)
        was_settled = step is not None and step.settled
        if isinstance(record, Attempt) and record.code is not None:
            self.code = record.code
        if step:
            if step.last.outcome in RAISED and not step.late and record.action != END:
                self._loosen_after(step)
            step.add(record)
        else:
            step = self.steps[key] = Step(key, len(self.steps), record, self.code)
            self.scopes.setdefault(record.scope, []).append(step)
        if not was_settled:  # a later repair must not change who was first
            self._changes += 1
            step.rank(self._changes)
        if step.undoable and step.position not in self.cleared:
            self.undoable.add(step.position)
            self.undoable_actions.add(record.action)
        elif step.child:
            self.undoable.discard(step.position)
        if step.given_key:
            self.given_keys.add(step.given_key)
        if step.child and isinstance(record, Attempt):
            self._index_child(step.child, step, record)

    def _loosen_after(self, repaired: Step) -> None:
        """Handlers and `finally` blocks have run since its error, and now there may be no error."""
        for step in self.scopes[repaired.key.scope]:
            if step.position > repaired.position:
                step.make_optional(repaired)
        if repaired.key.scope in (UNDO, FINISHED) or not any(BRANCH_MARK in s for s in self.scopes):
            return
        # Among branches, any code that has gone on since may have seen the error.
        for step in self.main_steps():
            if step.order > repaired.order:
                step.make_optional(repaired)
        # Code must go on with the new outcome only after all that other branches have done since,
        # or it could change what they have seen. So a call that had yielded counts as waiting
        # still, and a wait for a delayed one yields again: see `Branches.precedes_a_repair`.
        self.repairs[repaired] = len(self.switches)
        if repaired.key in self.latest_switches:
            place, resume = self.latest_switches[repaired.key]
            self.latest_switches[repaired.key] = place, resume._replace(kind=SwitchKind.YIELD)

    def _index_child(self, id: str, step: Step, record: Attempt) -> None:
        self.last_report = max(self.last_report, record.report or 0)
        if not step.settled:
            self.children[id] = self.open_children[id] = step
        elif self.open_children.pop(id, None):
            self.ended_children.append(step)


def records_in(stored: bytes) -> list[Record]:
    """The records of one segment, or of the tail."""
    return [*map(records.parse, _body_of(stored)["records"])]


def _body_of(stored: bytes) -> dict[str, Any]:
    body = blob.unseal(stored, "history")
    blob.field(body, "records", list, "history")
    return body


def _is_open_wait(record: Record) -> bool:
    return isinstance(record, Wait) and record.outcome == StepOutcome.OPEN


def _continues(record: Record, last: Record) -> bool:
    return isinstance(record, Wait) and isinstance(last, Wait) and record[:3] == last[:3]
