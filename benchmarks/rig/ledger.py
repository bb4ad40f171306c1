"""How often each action ran, and when, in memory that all of a case's processes share.

Each call of an action gets a slot of its own. Marking one takes no system call, so the proof that
the work was done adds next to nothing to its time.
"""

import mmap
import time

from benchmarks.rig.checks import require

SLOTS = 2**23
PATIENCE = 60


class Ledger:
    def __init__(self, path):
        self.path = path
        with open(path, "a+b") as file:
            file.truncate(9 * SLOTS)  # A byte for each count, then a double for each time.
            self._counts = mmap.mmap(file.fileno(), 0)
        self._times = memoryview(self._counts)[SLOTS:].cast("d")
        self._free = 0

    def reserve(self, count):
        slots = range(self._free, self._free + count)
        require(slots.stop <= SLOTS, "The ledger is full. Ask for fewer rounds.")
        self._free = slots.stop
        return slots

    def mark(self, slot):
        self.stamp(slot)
        self._counts[slot] += 1

    def stamp(self, slot):
        self._times[slot] = time.monotonic()  # One clock for all processes.

    def time_of(self, slot):
        return self._times[slot]

    def has_all(self, slots):
        return self._counts.find(b"\0", slots.start, slots.stop) < 0

    def wait_for(self, slots, patience=PATIENCE):
        """Waits for as long as there is progress."""
        missing, since = len(slots), time.monotonic()
        while not self.has_all(slots):
            time.sleep(0.002)
            if time.monotonic() - since > patience:
                left = self._counts[slots.start : slots.stop].count(0)
                require(left < missing, f"None of {left} actions ran in {patience} s.")
                missing, since = left, time.monotonic()

    def require_once(self, slots):
        counts = self._counts[slots.start : slots.stop]
        missing, once = counts.count(0), counts.count(1)
        require(
            once == len(slots),
            f"Of {len(slots)} actions, {missing} never ran and {len(slots) - once - missing} "
            "ran more than once.",
        )
