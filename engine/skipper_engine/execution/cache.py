"""A worker's cache of parked executions, which spares long runs their replay.

It is only ever a shortcut. An entry is used if the stored history still continues it, and then
what other processes have recorded since is replayed on top. These runs replay from the top:

| The run                                   | Because                                              |
| ----------------------------------------- | ---------------------------------------------------- |
| Has a short history                       | Replay is quick, and exposes nondeterministic code   |
| Has doubled its history since its replay  | That exposes such code too, at a fixed cost per turn |
| Is traced, by a debugger or for coverage  | Those lose track of frames that outlive their caller |
| May hold a lock, or its thread's state    | See `Execution.can_stay_parked`                      |
| Might now take another way on replay      | See `Branch.can_resume`, `Variables.fit_the_caller`  |
| Has been repaired                         | An answer that its code was given may have changed   |

A greenlet belongs to one thread. So an entry has one history, and an execution for each thread that
has woken the run. One that is evicted is unwound by its own thread, and takes room until then.
"""

import sys
import threading
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial

from skipper_engine import forks
from skipper_engine.execution import frames
from skipper_engine.execution.execution import Execution
from skipper_engine.execution.greenlets import Greenlet, this_thread
from skipper_engine.history.log import History
from skipper_engine.limits import MIB
from skipper_engine.runs.keys import Generation
from skipper_engine.store.rows import Run
from skipper_engine.turn import loading
from skipper_engine.turn.turn import Turn

# A record with its step, its key and their places in the indexes, apart from its values.
_RECORD_BYTES = 700
_GREENLET_BYTES = 32 * 1024
# Weighing is spread out, so that it looks at about this many objects for each turn or record.
_OBJECTS_A_TURN = 200
# The stated bound is 64 MiB. Allocators round sizes up and keep freed pages, which adds a half.
_ROOM = 40 * MIB


@dataclass(eq=False)
class Kept:
    """A parked execution, the thread that it belongs to, and about how many bytes it holds."""

    execution: Execution
    thread: Greenlet
    weight: int = 0
    turns_until_weighing: int = 0

    def weigh(self) -> None:
        self.turns_until_weighing -= 1
        if self.turns_until_weighing < 0:
            code, program = self.execution, self.execution.program
            family, ended = code.family, program.branches.ended
            held = [program.instance, program.errors.all, *((s.value, s.raised) for s in ended)]
            held += [value for each in family for value in each.variables.context.values()]
            most = _OBJECTS_A_TURN * max(len(code.branch.history.records), 100)
            size, objects = frames.weigh([each.waiting_frame() for each in family], held, most)
            self.weight = _GREENLET_BYTES * len(family) + size
            self.turns_until_weighing = objects // _OBJECTS_A_TURN


class CacheEntry:
    """What the cache has of one run. A turn has it alone, and it is dropped unless that parks."""

    def __init__(self, shortest: int | None = None, replays_at_growth: int = 2) -> None:
        """`shortest` is the fewest records that are worth keeping. With None, nothing is kept."""
        self.history: History | None = None
        self.kept: dict[Greenlet, Kept] = {}
        # The executions that are of no more use, for the cache to unwind.
        self.evicted: list[Kept] = []
        self.has_parked = False
        self._shortest, self._replays_at_growth = shortest, replays_at_growth
        self._segments = self._replays_at = 0
        # How much the process has grown in this run's turns, for memory that weighing can't see.
        self._growth = 0
        self._memory: int | None = None

    @property
    def weight(self) -> int:
        history = self.history
        records = _RECORD_BYTES * len(history.records) + 2 * history.size if history else 0
        return max(records + sum(each.weight for each in self.kept.values()), self._growth)

    def load(self, turn: Turn) -> Execution | None:
        """Give the turn its history. If this thread has the run's code parked, give that too."""
        self._memory = frames.process_memory() if self._shortest else None
        if (history := self.history) and not (
            len(history.records) < self._replays_at
            and loading.catch_up(turn.lease, history, self._segments)
        ):
            self.clear()
        turn.load(self.history)
        if not (self.kept and (own := self.kept.get(this_thread()))):
            return None
        parked, definition = own.execution, turn.engine.workflow(turn.run.workflow)
        is_same_code = parked.program.definition is definition
        fits = all(each.variables.fit_the_caller() for each in parked.family)
        if is_same_code and parked.branch.can_resume and fits:
            return parked
        self.clear()
        return None

    def keep(self, turn: Turn, execution: Execution) -> bool:
        """Keep the code of a run that has just parked. False if the caller has to unwind it."""
        length = len(turn.history.records)
        if not self._shortest or length < self._shortest:
            return False
        if sys.gettrace() or not all(each.can_stay_parked for each in execution.family):
            return False
        if self.history is not turn.history:
            self.history, self._replays_at = turn.history, length * self._replays_at_growth
        self._segments, self.has_parked = turn.run.segments, True
        self.kept.setdefault(thread := this_thread(), Kept(execution, thread))
        return True

    def weigh(self) -> None:
        self.kept[this_thread()].weigh()
        if self._memory is not None:
            self._growth = max(0, self._growth + frames.process_memory() - self._memory)

    def clear(self) -> None:
        share = self.weight // max(len(self.kept), 1)  # each of them holds the history
        self.evicted += [replace(each, weight=share) for each in self.kept.values()]
        self.history, self.kept, self.has_parked, self._growth = None, {}, False, 0


class Cache(forks.Forkable):
    """The parked executions of one process. The least recently woken make room."""

    def __init__(
        self, shortest: int = 100, most: int = 1000, room: int = _ROOM, replays_at_growth: int = 2
    ) -> None:
        """A history of fewer than `shortest` records replays in a millisecond or two."""
        self._new_entry = partial(CacheEntry, shortest, replays_at_growth)
        self._most, self._room = most, room
        self._entries: OrderedDict[Generation, CacheEntry] = OrderedDict()
        self._evicted: list[Kept] = []
        # How many executions the entries have, and what they weigh.
        self.count = self.weight = 0
        self.after_fork()
        forks.watch(self)

    @contextmanager
    def entry_for(self, run: Run) -> Iterator[CacheEntry]:
        key = Generation(run.uid, run.generation)
        with self._lock:
            entry = self._take(key) or self._new_entry()
        entry.has_parked, count, is_admitted = False, len(entry.kept), False
        try:
            yield entry
            if entry.has_parked:
                entry.weigh()
                is_admitted = self._admit(key, entry, is_new=len(entry.kept) > count)
        finally:
            if not is_admitted:
                with self._lock:
                    self._drop(entry)
            self._unwind_evicted()

    def clear(self) -> None:
        with self._lock:
            for key in list(self._entries):
                self._drop(self._take(key))
        self._unwind_evicted()

    def after_fork(self) -> None:
        self._lock = threading.Lock()

    def _admit(self, key: Generation, entry: CacheEntry, is_new: bool) -> bool:
        count, weight = len(entry.kept), entry.weight
        with self._lock:
            self._evicted += entry.evicted
            entry.evicted = []
            self._drop(self._take(key))  # another thread's turn has overlapped with this one
            # A run that is too large stays if it is alone: its turn has just needed that much.
            if weight > self._room and self._entries:
                return False
            while self._entries and self._overflows(count, weight):
                self._drop(self._take(next(iter(self._entries))))
            # Nothing is added while other threads have yet to free the room.
            thread = this_thread()
            others = [each.weight for each in self._evicted if each.thread is not thread]
            if is_new and others and self._overflows(count + len(others), weight + sum(others)):
                return False
            self._entries[key] = entry
            self.count, self.weight = self.count + count, self.weight + weight
        return True

    def _overflows(self, count: int, weight: int) -> bool:
        return self.count + count > self._most or self.weight + weight > self._room

    def _take(self, key: Generation) -> CacheEntry | None:
        if entry := self._entries.pop(key, None):
            self.count, self.weight = self.count - len(entry.kept), self.weight - entry.weight
        return entry

    def _drop(self, entry: CacheEntry | None) -> None:
        if entry:
            entry.clear()
            self._evicted += entry.evicted
            entry.evicted = []

    def _unwind_evicted(self) -> None:
        """Unwind this thread's evicted code, outside the lock: it runs users' `finally` blocks."""
        while self._evicted:
            with self._lock:
                thread, evicted = this_thread(), self._evicted
                own = next((each for each in evicted if each.thread is thread), None)
                self._evicted = [e for e in evicted if e is not own and not e.thread.dead]
            if own is None:
                return
            own.execution.unwind()
