"""Puts a run's history in order for people, and reads only the entries that are asked for."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property, partial
from itertools import compress
from typing import overload

from skipper_engine.client.history_entries import (
    HistoryEntry,
    cancel_entry,
    messages_after,
    record_entry,
    signal_entry,
)
from skipper_engine.client.history_index import HistoryIndex
from skipper_engine.clock import FOREVER, to_datetime
from skipper_engine.errors import CodecError, did_you_mean
from skipper_engine.history.documents import CancelNotice, Repair, Start
from skipper_engine.history.outlines import FAILED, FOLLOWS_THE_CANCEL, KIND, Kind
from skipper_engine.history.records import Attempt, Ending
from skipper_engine.status import Status
from skipper_engine.steps.overruns import WORKFLOW as OVERRUN
from skipper_engine.store.rows import InboxMessage, Run
from skipper_engine.store.store import Tables

_PAGE = 100
_KIND_OF = bytes(mark & KIND for mark in range(256))
_KINDS = {"actions": Kind.ACTION, "undos": Kind.UNDO, "children": Kind.CHILD, "waits": Kind.WAIT}
FILTERS = ("failures", *_KINDS, "signals")

# A line is the index of a record, minus the number of a signal, or an entry that is made already.
Line = int | HistoryEntry


class Timeline(Sequence[HistoryEntry]):
    """The entries of a run's present generation, in order. Unapplied signals come last."""

    def __init__(self, store: Tables, run: Run) -> None:
        self._store, self._run = store, run
        self._history = HistoryIndex(store, run)
        start = Start.read(run.start) if run.generation else None
        after = (start.applied or 0) if start else 0
        self._sent_at = store.inboxes.times(run.uid, after) if run.inbox > after else {}
        self._messages: dict[int, InboxMessage] = {}
        self._lines = self._in_order()
        if run.cancel:
            self._add_cancel(run.cancel)
        for repair in sorted(map(Repair.read, store.runs.repairs(run)), key=lambda r: r.at):
            if repair.at >= (start.at if start else 0):
                self._add_repair(repair)

    def __len__(self) -> int:
        return len(self._lines)

    @overload
    def __getitem__(self, index: int) -> HistoryEntry: ...

    @overload
    def __getitem__(self, index: slice) -> list[HistoryEntry]: ...

    def __getitem__(self, index: int | slice) -> HistoryEntry | list[HistoryEntry]:
        if not isinstance(index, slice):
            return self._entry(self._lines[index])
        if len(lines := self._lines[index]) > len(self._lines) // 2:
            self._history.read_all()
        return [*map(self._entry, lines)]

    def __iter__(self) -> Iterator[HistoryEntry]:
        return iter(self[:])

    def find(self, what: str) -> list[int]:
        """Gives the indexes of its failures, actions, undos, children, waits or signals."""
        if what not in FILTERS:
            near = did_you_mean(what, FILTERS) or f" There are {', '.join(FILTERS)}."
            raise ValueError(f"A timeline has no {what!r} to look for.{near}")
        if what == "signals":
            return [n for n, line in enumerate(self._lines) if isinstance(line, int) and line < 0]
        mask, wanted = (FAILED, FAILED) if what == "failures" else (KIND, int(_KINDS[what]))
        is_wanted = self._marks.translate(bytes(mark & mask == wanted for mark in range(256)))
        return list(compress(range(len(is_wanted)), is_wanted))

    @cached_property
    def _marks(self) -> bytes:
        """For each line, the mark of its record, or else 0."""
        marks = self._history.marks
        return bytes(marks[n] if isinstance(n, int) and n >= 0 else 0 for n in self._lines)

    def latest_of(self, step: str) -> HistoryEntry | None:
        """Gives the last entry of the step that has this name."""
        position, history = step.rpartition("@")[2].rpartition(".")[2], self._history
        if not (position.isdecimal() and int(position) < len(history.in_order)):
            return None
        entry = self._entry(history.last_of[history.in_order[int(position)]])
        return entry if entry.step == step else None

    @cached_property
    def ending_reason(self) -> str | None:
        """Why the run is ending, from when that is decided."""
        marks = self._history.marks
        endings = (n for n in reversed(range(len(marks))) if marks[n] & KIND == Kind.ENDING)
        ending = next((self._history[n] for n in endings), None)
        return ending.reason if isinstance(ending, Ending) else None

    def attempts(self) -> Iterator[tuple[str, Callable[[], HistoryEntry]]]:
        """Gives the scope of each attempt, with a way to get its entry. It reads all of them."""
        self._history.read_all()
        for index in range(len(self._history.marks)):
            if isinstance(record := self._history[index], Attempt):
                yield record.scope, partial(self._entry, index)

    def _entry(self, line: Line) -> HistoryEntry:
        if isinstance(line, HistoryEntry):
            return line
        if line >= 0:
            return record_entry(self._history, line, self._run)
        if -line not in self._messages:
            page = self._store.inboxes.read(self._run.uid, -line - 1, _PAGE)
            self._messages = {message.seq: message for message in page}
        if -line not in self._messages:
            raise CodecError(f"Signal {-line} has been deleted since the history was read.")
        return signal_entry(self._messages[-line], self._run)

    def _in_order(self) -> list[Line]:
        """A wait is shown where it ended, and is followed by the signals that it applied."""
        history, waiting = self._history, deque(self._sent_at)
        kinds, wait, unseen = history.marks.translate(_KIND_OF), int(Kind.WAIT), int(Kind.ENDING)
        lines: list[Line] = []
        applied = {index: (seq, is_alone) for index, seq, is_alone in history.signals()}
        shown: set[int] = set()
        for index, kind in enumerate(kinds):
            if kind == wait and history.last_of[history.steps[index]] != index:
                continue
            if kind > unseen:
                lines.append(index)
            if index in applied:
                seq, is_alone = applied[index]
                due = [seq] if is_alone and seq in self._sent_at else []
                while not is_alone and waiting and waiting[0] <= seq:
                    due.append(waiting.popleft())
                lines += [-number for number in due if number not in shown]
                shown.update(due)
        return lines + [-number for number in waiting if number not in shown]

    def _add_cancel(self, stored: bytes) -> None:
        """It goes by its time, but comes before anything that it has caused."""
        run, history, at, seq = self._run, self._history, FOREVER, 0
        with suppress(CodecError):
            notice = CancelNotice.read(stored)
            at, seq = notice.at, notice.seq
        caused = (n for n, mark in enumerate(history.marks) if mark & FOLLOWS_THE_CANCEL)
        first = min(next(caused, FOREVER), history.first_after(at))
        # An overrun's run completes when it is cancelled, which is all that the cancel asks.
        is_late = Status.COMPLETED in (run.status, run.ending) and run.workflow != OVERRUN
        self._insert(cancel_entry(stored, is_late), first, lambda number: number > seq)

    def _add_repair(self, repair: Repair) -> None:
        at, first = to_datetime(repair.at), self._history.first_after(repair.at)
        entry = HistoryEntry("repair", repair.name, at=at, arguments=repair.options, by=repair.by)
        self._insert(entry, first, lambda number: self._sent_at[number] > repair.at)

    def _insert(self, new: HistoryEntry, first: int, is_later: Callable[[int], bool]) -> None:
        """Put it before the record with that index, and before any signal that `is_later`."""
        lines = ((n, line) for n, line in enumerate(self._lines) if isinstance(line, int))
        found = (n for n, line in lines if (line >= first if line >= 0 else is_later(-line)))
        self._lines.insert(next(found, len(self._lines)), new)


def unused_signals(store: Tables, run: Run) -> list[HistoryEntry]:
    """Gives the signals and events that the run has not applied, oldest first."""
    unused = (one for one in messages_after(store, run, run.applied) if one.outcome is None)
    return [signal_entry(message, run) for message in unused]
