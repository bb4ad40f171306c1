"""Finds records in a stored history by its outlines, and reads only the segments that have them."""

from array import array
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from itertools import accumulate, groupby

from skipper_engine.errors import CodecError
from skipper_engine.history import outlines
from skipper_engine.history.log import records_in
from skipper_engine.history.outlines import DEFINES, FAILED, RESETS, Outline, moment_of
from skipper_engine.history.records import Attempt, Key, Record
from skipper_engine.store.rows import Run
from skipper_engine.store.store import Tables


class HistoryIndex:
    """A record goes by its index in the whole history, and a step by the digest of its key."""

    def __init__(self, store: Tables, run: Run) -> None:
        self._store, self._run = store, run
        # By their numbers, the parts that have been read. The tail follows the last segment.
        self._parts: dict[int, list[Record]] = {}
        self._outlines = self._read_outlines()
        self._starts = [*accumulate((len(one.marks) for one in self._outlines), initial=0)]
        self.marks = b"".join(one.marks for one in self._outlines)
        self.steps = array("Q", b"".join(one.keys for one in self._outlines))

    def __getitem__(self, index: int) -> Record:
        number = bisect_right(self._starts, index) - 1
        if number not in self._parts:
            self._read(number, number + 1)
        return self._parts[number][index - self._starts[number]]

    def read_all(self) -> None:
        """Spare a reader of the whole history a query for each segment."""
        if len(self._parts) < self._run.segments:
            self._read(0, self._run.segments)

    def signals(self) -> Iterator[tuple[int, int, bool]]:
        """Gives each record that applies signals, with what `signal_of` says of it."""
        for start, outline in zip(self._starts, self._outlines, strict=False):
            yield from ((start + index, seq, is_alone) for index, seq, is_alone in outline.signals)

    def first_after(self, at: int) -> int:
        """The index of the first record that came later, or else the number of records."""
        for number, outline in enumerate(self._outlines):
            if outline.latest > at:
                indexes = range(self._starts[number], self._starts[number + 1])
                return next(index for index in indexes if moment_of(self[index]) > at)
        return len(self.marks)

    @cached_property
    def last_of(self) -> dict[int, int]:
        """By step, in their order: its last record."""
        last = dict(zip(self.steps, range(len(self.steps)), strict=True))
        last.pop(0, None)
        return last

    @cached_property
    def in_order(self) -> list[int]:
        return list(self.last_of)

    @cached_property
    def positions(self) -> dict[int, int]:
        return dict(zip(self.in_order, range(len(self.in_order)), strict=True))

    def step_with(self, key: Key) -> int:
        return array("Q", outlines.digest_of(key))[0]

    def defining(self, step: int, until: int) -> Attempt | None:
        """The step's latest record by then that has its arguments or its child."""
        if self.steps[until] == step and self.marks[until] & DEFINES:
            found: int | None = until
        else:
            found = max((n for n in self._defining.get(step, ()) if n <= until), default=None)
        record = None if found is None else self[found]
        return record if isinstance(record, Attempt) else None

    def attempt_number(self, index: int) -> int:
        return self._failures_before.get(index, 0) + 1

    @cached_property
    def _defining(self) -> dict[int, list[int]]:
        found: dict[int, list[int]] = {}
        for index, mark in enumerate(self.marks):
            if mark & DEFINES:
                found.setdefault(self.steps[index], []).append(index)
        return found

    @cached_property
    def _failures_before(self) -> dict[int, int]:
        failed, found = Counter[int](), {}
        for index, (step, mark) in enumerate(zip(self.steps, self.marks, strict=True)):
            if mark & FAILED or step in failed:
                found[index] = failed[step]
                failed[step] = 0 if mark & RESETS else failed[step] + bool(mark & FAILED)
        return found

    def _read_outlines(self) -> list[Outline]:
        found = [*map(_outline_in, self._store.runs.outlines(self._run))]
        for is_missing, alike in groupby(range(len(found)), lambda n: found[n] is None):
            if is_missing:
                numbers = list(alike)
                self._read(numbers[0], numbers[-1] + 1)
        self._parts[len(found)] = records_in(self._run.history) if self._run.history else []
        return [one or Outline.of(self._parts[n]) for n, one in enumerate([*found, None])]

    def _read(self, first: int, end: int) -> None:
        for number, stored in enumerate(self._store.runs.segments(self._run, first, end), first):
            self._parts[number] = records_in(stored)


def _outline_in(stored: bytes | None) -> Outline | None:
    with suppress(CodecError):  # then it is made again from its segment
        if stored:
            outline = Outline.read(stored)
            return outline if len(outline.keys) == len(outline.marks) * outlines.KEY_BYTES else None
    return None
