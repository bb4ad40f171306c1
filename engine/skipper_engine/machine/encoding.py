"""A machine's journal as notes in its run's history. The numbers here are stored."""

from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any

from skipper_engine.errors import CodecError
from skipper_engine.history.records import Note
from skipper_engine.machine.transitions import Outcome, Trigger

# Each name is stored once, and is then a number.
NAME, START, PROGRESS = 0, 1, 2
# A run has each of these remarks at most once. The first stops a release that would pass over
# `Entry.hooks_done`, and so fire timers early. The second says that a warning has been given.
TIMERS_FOLLOW_HOOKS, CUT_OFF = 3, 4
STATE, EVENT, OTHER = 0, 1, 2

TRIGGERS = [Trigger.INITIAL, Trigger.EVENT, Trigger.TIMEOUT, Trigger.AUTOMATIC, Trigger.AFTER]
OUTCOMES = [
    Outcome.TRANSITION,
    Outcome.STAY,
    Outcome.IGNORED,
    Outcome.GUARD_REJECTED,
    Outcome.NO_HANDLER,
]


class Phase(IntEnum):
    """The parts of an entry, in order. BEFORE and AFTER are its middleware."""

    HANDLER = 0
    BEFORE = 1
    EXIT = 2
    ENTRY = 3
    AFTER = 4


@dataclass(slots=True)
class Entry:
    """One thing that the machine took: its start, an event, a timer or an immediate transition."""

    number: int
    trigger: Trigger
    # Its own time: when the event was sent, or the timer was due.
    at: int
    began: int
    name: str | None = None  # the event's, or the after hook's
    payload: bytes | None = None
    seq: int | None = None
    delay: int | None = None  # the after hook's
    handler: str | None = None
    admitted: bool = False  # its guard said yes
    outcome: Outcome | None = None
    target: str | None = None
    # How long each finished phase took.
    spans: list[int] = field(default_factory=list)
    # When the entry hooks of its target were through. The first release didn't record it.
    hooks_done: int | None = None

    @property
    def timers_from(self) -> int:
        return self.at if self.hooks_done is None else self.hooks_done

    @property
    def progress(self) -> object:
        return len(self.spans), self.handler, self.admitted

    @property
    def done(self) -> bool:
        return len(self.spans) >= len(Phase)

    def give_to(self, handler: str) -> None:
        self.handler = self.handler or handler

    def admit(self) -> None:
        self.admitted = True

    def decide(self, outcome: Outcome, target: str | None) -> None:
        self.outcome, self.target = outcome, target

    def end_phase(self, phase: Phase, now: int, was_empty: bool) -> None:
        """Note how long the phase took, unless the journal has that already."""
        if len(self.spans) == phase:
            self.spans.append(0 if was_empty else max(0, now - self.began - sum(self.spans)))
            if phase is Phase.ENTRY and self.target is not None:
                self.hooks_done = max(now, self.at)  # the sender's clock may be ahead


def scope_of(number: int, phase: Phase | None) -> str:
    """Where an entry's calls are recorded. With no phase, the wait before it is meant."""
    return f"{number}.{'w' if phase is None else phase.value}"


def outcome_of(stored: object) -> Outcome:
    return _member(OUTCOMES, stored) or Outcome.UNKNOWN


def _member(members: list[Any], stored: object) -> Any:
    return members[stored] if type(stored) is int and 0 <= stored < len(members) else None


class Dictionary:
    """The names that a journal has numbered, and the remarks that it has made."""

    def __init__(self) -> None:
        self.names: list[tuple[int, str]] = []
        self._numbers: dict[tuple[int, str], int] = {}
        # Each is a topic, and what the remark is about.
        self.remarks: set[tuple[int, tuple[str, ...]]] = set()

    def add(self, kind: int, text: str) -> int:
        self._numbers[kind, text] = len(self.names)
        self.names.append((kind, text))
        return len(self.names) - 1

    def number(self, kind: int, text: str | None, notes: list[Note]) -> int | None:
        """Adds the note that defines the name, if it is new."""
        if text is not None and (kind, text) not in self._numbers:
            notes.append(Note(NAME, self.add(kind, text), [kind, text]))
        return None if text is None else self._numbers[kind, text]

    def text(self, number: int | None) -> str | None:
        return None if number is None else self.names[number][1]


def start_notes(entry: Entry, dictionary: Dictionary) -> list[Note]:
    notes: list[Note] = []
    name = dictionary.number(EVENT if entry.trigger is Trigger.EVENT else OTHER, entry.name, notes)
    body = [TRIGGERS.index(entry.trigger), entry.at, entry.began - entry.at, name, entry.payload]
    body.append(entry.delay)
    return [*notes, Note(START, entry.number, body, entry.seq)]


def progress_notes(entry: Entry, dictionary: Dictionary) -> list[Note]:
    notes: list[Note] = []
    body = [
        list(entry.spans),
        None if entry.outcome is None else OUTCOMES.index(entry.outcome),
        dictionary.number(STATE, entry.target, notes),
        dictionary.number(OTHER, entry.handler, notes),
        entry.admitted,
    ]
    if entry.hooks_done is not None:
        body.append(entry.hooks_done - entry.began - sum(entry.spans[: Phase.AFTER]))
    return [*notes, Note(PROGRESS, entry.number, body)]


def read(notes: list[Note]) -> tuple[list[Entry], Dictionary, bool]:
    """The entries, their dictionary, and whether all of it was understood."""
    entries: list[Entry] = []
    dictionary = Dictionary()
    return entries, dictionary, read_on(notes, entries, dictionary)


def read_on(notes: list[Note], entries: list[Entry], dictionary: Dictionary) -> bool:
    """Add later notes to what was read before."""
    understood = True
    try:
        for note in notes:
            if note.topic == NAME:
                dictionary.add(int(note.body[0]), str(note.body[1]))
            elif note.topic == START:
                entries.append(_started(note, len(entries), dictionary))
                understood &= entries[-1].trigger is not Trigger.UNKNOWN
            elif note.topic == PROGRESS:
                _progress(entries[note.number], note, dictionary)
                understood &= entries[note.number].outcome is not Outcome.UNKNOWN
            elif note.topic in (TIMERS_FOLLOW_HOOKS, CUT_OFF):
                dictionary.remarks.add((note.topic, tuple(map(str, note.body))))
            else:
                understood = False
    except (TypeError, ValueError, LookupError, OverflowError):
        raise CodecError("The stored journal can't be read: a note is damaged.") from None
    return understood


def _started(note: Note, number: int, dictionary: Dictionary) -> Entry:
    trigger, at, lateness, name, payload, delay = note.body[:6]
    if note.number != number or not isinstance(payload, bytes | None):
        raise ValueError
    kind = _member(TRIGGERS, trigger) or Trigger.UNKNOWN
    began = int(at) + int(lateness)
    entry = Entry(number, kind, int(at), began, dictionary.text(name), payload, note.applied)
    entry.delay = None if delay is None else int(delay)
    return entry


def _progress(entry: Entry, note: Note, dictionary: Dictionary) -> None:
    spans, outcome, target, handler, admitted = note.body[:5]
    entry.admitted = bool(admitted)
    entry.spans = [*map(int, spans)]
    entry.outcome = None if outcome is None else outcome_of(outcome)
    entry.target, entry.handler = dictionary.text(target), dictionary.text(handler)
    # It is stored as what the spans leave out, which is a small number.
    rest = note.body[5] if len(note.body) > 5 else None
    spent = sum(entry.spans[: Phase.AFTER])
    entry.hooks_done = entry.began + spent + rest if type(rest) is int else None
