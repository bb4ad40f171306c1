"""The journal of a running machine: what it has taken, and when that gets written."""

from typing import Any

from skipper_engine.history.records import Note
from skipper_engine.machine import encoding
from skipper_engine.machine.encoding import Dictionary, Entry
from skipper_engine.machine.transitions import Trigger
from skipper_engine.turn.halts import from_a_newer_release
from skipper_engine.turn.turn import Turn


class Journal:
    """The entries so far. One is written only when it is done, or is about to have a side effect.

    So marks with no side effect between them share a commit, and an event whose handler has a bug
    stays in the inbox, where it can be discarded.
    """

    def __init__(self) -> None:
        self.entries: list[Entry] = []
        self.dictionary = Dictionary()
        self._notes_known = 0

    def open(self, turn: Turn) -> None:
        """Read the notes that it has neither read nor written in an earlier turn."""
        notes = turn.history.notes
        if not encoding.read_on(notes[self._notes_known :], self.entries, self.dictionary):
            raise from_a_newer_release("a journal entry")
        self._notes_known = len(notes)
        self._unwritten: Entry | None = None
        self._written = self.entries[-1].progress if self.entries else None

    @property
    def is_written(self) -> bool:
        last = self.entries[-1].progress if self.entries else None
        return self._unwritten is None and last == self._written

    def begin(self, trigger: Trigger, at: int, now: int, **facts: Any) -> Entry:
        entry = Entry(len(self.entries), trigger, at, now, **facts)
        self.entries.append(entry)
        self._unwritten, self._written = entry, entry.progress
        return entry

    def remark(self, turn: Turn, topic: int, *about: str) -> bool:
        """Record a remark, unless the journal has it. True if it is new."""
        if (topic, about) in self.dictionary.remarks:
            return False
        self.dictionary.remarks.add((topic, about))
        turn.record(Note(topic, len(self.entries) - 1, [*about]), urgent=True)
        self._notes_known += 1
        return True

    def write(self, turn: Turn) -> None:
        """Record the latest entry. That is durable before the next action, in either mode."""
        if not self.entries:
            return
        entry, notes = self.entries[-1], []
        if entry is self._unwritten:
            notes += encoding.start_notes(entry, self.dictionary)
            if entry.seq is not None:
                turn.consume(None)
        if entry.progress != self._written:
            notes += encoding.progress_notes(entry, self.dictionary)
        for note in notes:
            turn.record(note, urgent=True)
        self._notes_known += len(notes)
        self._unwritten, self._written = None, entry.progress
