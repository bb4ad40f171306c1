"""The journal of a running machine: what it has taken, and when that gets written."""

from skipper_engine.history.records import Note
from skipper_engine.machine import encoding
from skipper_engine.machine.encoding import Dictionary, Entry, Phase
from skipper_engine.machine.transitions import Trigger
from skipper_engine.turn.halts import from_a_newer_release
from skipper_engine.turn.turn import Turn


class Journal:
    """An entry is written only when it is done, or is about to have a side effect.

    So marks with no side effect between them share a commit, and an event whose handler has a bug
    stays in the inbox, where it can be discarded.
    """

    def __init__(self) -> None:
        self.entries: list[Entry] = []
        self.dictionary = Dictionary()
        self._notes_known = 0

    def open(self, turn: Turn) -> None:
        """Read the notes that it has neither read nor written in an earlier turn."""
        self._turn, notes = turn, turn.history.notes
        if not encoding.read_on(notes[self._notes_known :], self.entries, self.dictionary):
            raise from_a_newer_release("a journal entry")
        self._notes_known = len(notes)
        self._unwritten: Entry | None = None
        self._written = self.entries[-1].progress if self.entries else None

    @property
    def is_written(self) -> bool:
        last = self.entries[-1].progress if self.entries else None
        return self._unwritten is None and last == self._written

    def begin(
        self,
        trigger: Trigger,
        at: int,
        name: str | None = None,
        payload: bytes | None = None,
        seq: int | None = None,
    ) -> Entry:
        entry = Entry(len(self.entries), trigger, at, self._turn.now(), name, payload, seq)
        self.entries.append(entry)
        self._unwritten, self._written = entry, entry.progress
        return entry

    def end_phase(self, entry: Entry, phase: Phase, was_empty: bool) -> None:
        if len(entry.spans) == phase:
            now = self._turn.now()
            entry.spans.append(0 if was_empty else max(0, now - entry.began - sum(entry.spans)))
            if phase is Phase.ENTRY and entry.target is not None:
                entry.hooks_done = max(now, entry.at)  # the sender's clock may be ahead

    def remark(self, topic: int, *about: str) -> bool:
        """Record a remark, unless the journal has it. True if it is new."""
        if (topic, about) in self.dictionary.remarks:
            return False
        self.dictionary.remarks.add((topic, about))
        self._turn.record(Note(topic, len(self.entries) - 1, [*about]), urgent=True)
        self._notes_known += 1
        return True

    def write(self) -> None:
        """Whatever is written here is durable before the next action, in either checkpoint mode."""
        if not self.entries:
            return
        entry, notes = self.entries[-1], []
        if entry is self._unwritten:
            notes += encoding.start_notes(entry, self.dictionary)
            if entry.seq is not None:
                self._turn.inbox.consume(None)
        if entry.progress != self._written:
            notes += encoding.progress_notes(entry, self.dictionary)
        for note in notes:
            self._turn.record(note, urgent=True)
        self._notes_known += len(notes)
        self._unwritten, self._written = None, entry.progress
