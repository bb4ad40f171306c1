"""A worker's cache of parked executions, which spares long runs their replay.

It is only ever a shortcut. An entry is used if the stored history still continues it, and then
what other processes have recorded since is replayed on top. These runs replay from the top:

| The run                                   | Because                                              |
| ----------------------------------------- | ---------------------------------------------------- |
| Has a short history                       | That is quick, and exposes nondeterministic code     |
| Has doubled its history since it last did | So does this, at a cost per turn that doesn't grow   |
| Is parked inside a `with` block           | That may hold a lock, or some state of its thread    |
| Takes signals between actions, and parked | A replay may apply one before the call that it has   |
| before it recorded the call               | not made yet                                         |
| Is traced, by a debugger or for coverage  | Those lose track of frames that outlive their caller |

A greenlet belongs to one thread. So an entry has one history, and an execution for each thread that
has woken the run. One that is evicted is unwound by its own thread, and counts until then.
"""

import sys
import threading
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import TypeAlias

import greenlet

from skipper_engine import forks
from skipper_engine.execution import stacks
from skipper_engine.execution.execution import Execution
from skipper_engine.history.log import History
from skipper_engine.limits import MIB
from skipper_engine.runs.keys import Generation
from skipper_engine.store.rows import Run
from skipper_engine.turn import loading
from skipper_engine.turn.turn import Turn

# A record with its step, its key and their places in the indexes, apart from its values.
_RECORD_BYTES = 700
# The stated bound is 64 MiB. Allocators round sizes up and keep freed pages, which adds a quarter.
_ROOM = 48 * MIB
# The first thread of control in a real thread, which all its other greenlets descend from.
Thread: TypeAlias = greenlet.greenlet
# An execution that is of no more use, the thread that has to unwind it, and its weight.
Evicted = tuple[Thread, Execution, int]


class Entry:
    """What the cache has of one run. A turn has it alone, and it is dropped unless that parks."""

    def __init__(self, shortest: int | None = None, regrowth: int = 2) -> None:
        """With no `shortest` history to keep, it is in no cache and keeps nothing."""
        self.history: History | None = None
        self.stacks: dict[Thread, stacks.Stack] = {}
        self.evicted: list[Evicted] = []
        self.is_kept = False
        self._shortest, self._regrowth = shortest, regrowth
        self._segments = self._first_length = 0
        # How much the process has grown in its turns. That shows what the frames may hide.
        self._growth = 0
        self._memory: int | None = None

    @property
    def weight(self) -> int:
        history = self.history
        records = _RECORD_BYTES * len(history.records) + 2 * history.size if history else 0
        return max(records + sum(stack.weight for stack in self.stacks.values()), self._growth)

    def load(self, turn: Turn) -> Execution | None:
        """Give the turn its history. If this thread has the run's code parked, give that too."""
        history = self.history
        self._memory = stacks.process_memory() if turn.run.segments and self._shortest else None
        is_fresh = (
            history is not None and len(history.records) < self._regrowth * self._first_length
        )
        if not (history and is_fresh and loading.catch_up(turn.lease, history, self._segments)):
            self.clear()
        turn.load(self.history)
        if not (self.stacks and (stack := self.stacks.get(_this_thread()))):
            return None
        parked, definition = stack.execution, turn.engine.workflow(turn.run.workflow)
        if parked.program.definition is definition and parked.branch.can_resume:
            return parked
        self.clear()
        return None

    def keep(self, turn: Turn, execution: Execution) -> bool:
        """Whether the code, whose run has just parked, is to stay as it is."""
        length, frame = len(turn.history.records), execution.waiting_frame()
        if not self._shortest or length < self._shortest:
            return False
        if sys.gettrace() or stacks.is_in_a_with_block(frame):
            return False
        if self.history is not turn.history:
            self.history, self._first_length = turn.history, length
        self._segments, self.is_kept = turn.run.segments, True
        self.stacks.setdefault(_this_thread(), stacks.Stack(execution))
        return True

    def weigh(self, most: int) -> None:
        self.stacks[_this_thread()].weigh(most)
        if self._memory is not None:
            self._growth = max(0, self._growth + stacks.process_memory() - self._memory)

    def clear(self) -> None:
        share = self.weight // max(len(self.stacks), 1)
        self.evicted += [(thread, stack.execution, share) for thread, stack in self.stacks.items()]
        self.history, self.stacks, self.is_kept, self._growth = None, {}, False, 0


class Cache:
    """The parked executions of one process. The least recently woken make room."""

    def __init__(
        self, shortest: int = 100, most: int = 1000, room: int = _ROOM, regrowth: int = 2
    ) -> None:
        """A history of fewer than `shortest` records replays in a millisecond or two."""
        self._new_entry = partial(Entry, shortest, regrowth)
        self._most, self._room = most, room
        self._entries: OrderedDict[Generation, Entry] = OrderedDict()
        self._evicted: list[Evicted] = []
        # How many executions it has and what they weigh, those that are still to be unwound too.
        self.count = self.weight = 0
        self.after_fork()
        forks.watch(self)

    @contextmanager
    def entry_for(self, run: Run) -> Iterator[Entry]:
        key = Generation(run.uid, run.generation)
        with self._lock:
            entry = self._take(key) or self._new_entry()
        entry.is_kept = False
        try:
            yield entry
        finally:
            self._put_back(key, entry)

    def clear(self) -> None:
        while self._evict_the_oldest():
            pass

    def before_fork(self) -> None:
        pass

    def after_fork(self) -> None:
        self._lock = threading.Lock()

    def _put_back(self, key: Generation, entry: Entry) -> None:
        if entry.is_kept:
            entry.weigh(self._room)
        with self._lock:
            if entry.is_kept and key not in self._entries:  # or else a newer owner has left one
                self._entries[key] = entry
                self._add(len(entry.stacks), entry.weight)
            else:
                entry.clear()
            self._take_over_evicted(entry)
        self._unwind_evicted()
        # A run that is alone stays whatever its size: its turn has just needed that much anyway.
        while (self.count > self._most or self.weight > self._room) and self.count > 1:
            if not self._evict_the_oldest():
                break

    def _evict_the_oldest(self) -> bool:
        with self._lock:
            if entry := self._take(next(iter(self._entries), None)):
                entry.clear()
                self._take_over_evicted(entry)
        self._unwind_evicted()
        return entry is not None

    def _take(self, key: Generation | None) -> Entry | None:
        if entry := self._entries.pop(key, None) if key else None:
            self._add(-len(entry.stacks), -entry.weight)
        return entry

    def _take_over_evicted(self, entry: Entry) -> None:
        self._add(len(entry.evicted), sum(weight for _, _, weight in entry.evicted))
        self._evicted += entry.evicted
        entry.evicted = []

    def _unwind_evicted(self) -> None:
        """This runs users' `finally` blocks, so the lock is free meanwhile."""
        while self._evicted:
            with self._lock:
                thread = _this_thread()
                mine = next((each for each in self._evicted if each[0] is thread), None)
                if mine is None:
                    return
                self._evicted.remove(mine)
                self._add(-1, -mine[2])
            mine[1].unwind()

    def _add(self, count: int, weight: int) -> None:
        self.count, self.weight = self.count + count, self.weight + weight


def _this_thread() -> Thread:
    thread = greenlet.getcurrent()
    while thread.parent is not None:
        thread = thread.parent
    return thread
