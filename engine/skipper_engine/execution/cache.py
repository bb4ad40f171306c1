"""Machines that this process has parked between events, kept so that they needn't replay.

What is kept is only ever a shortcut. It is used if the stored history still continues it, and
whatever other processes have added since is replayed on top.
"""

import threading
import weakref
from collections import OrderedDict
from typing import TYPE_CHECKING

from skipper_engine import forks
from skipper_engine.history.documents import State
from skipper_engine.history.records import Note, Record
from skipper_engine.limits import MIB
from skipper_engine.store.rows import Run

if TYPE_CHECKING:
    from skipper_engine.execution.execution import Flow
    from skipper_engine.turn.turn import Turn

_RECORD_BYTES = 700
# What a stored byte may take once the machine holds it decoded.
_GROWTH = 16
_MOST = 256


class Rest:
    def __init__(self, flow: "Flow", before: "Rest | None") -> None:
        run, self.history = flow.turn.run, flow.turn.history
        self.definition, self.segments = flow.definition, run.segments
        weighed, so_far = (before._records, before._history_weight) if before else (0, 0)
        self._records: int = len(self.history.records)
        self._history_weight: int = so_far + sum(map(_weight, self.history.records[weighed:]))
        fields = State.read(run.state).fields.values() if run.state else ()
        held = len(flow.turn.start.input) + sum(map(len, fields))
        self.weight = self._history_weight + _GROWTH * held
        self._flow = flow
        # However it comes to be dropped, at exit too.
        self._letting_go = weakref.finalize(self, flow.let_go)

    def wake(self, turn: "Turn") -> "Flow":
        self._letting_go.detach()
        return self._flow.woken_in(turn)


class Resting:
    def __init__(self, shortest: int = 100, room: int = 64 * MIB) -> None:
        """A history of fewer than `shortest` records replays in about a millisecond."""
        self._shortest = shortest
        self._room = room
        self._kept: OrderedDict[tuple[bytes, int], Rest] = OrderedDict()
        self.after_fork()
        forks.watch(self)

    def suits(self, flow: "Flow") -> bool:
        return not flow.rehearsal and len(flow.turn.history.records) >= self._shortest

    def take(self, run: Run) -> Rest | None:
        """The caller has it alone, and puts it back only if its turn ends as well as the last."""
        with self._lock:
            return self._kept.pop((run.uid, run.generation), None)

    def keep(self, flow: "Flow", before: Rest | None) -> None:
        run, rest = flow.turn.run, Rest(flow, before)
        flow.turn.rest = None  # or each would hold on to the one before
        # Held until the lock is free, because letting go of one runs users' code.
        dropped = [self.take(run)]
        with self._lock:
            self._kept[run.uid, run.generation] = rest
            weight = sum(kept.weight for kept in self._kept.values())
            # The newest stays whatever its size: its turn has just needed that much anyway.
            while len(self._kept) > 1 and (weight > self._room or len(self._kept) > _MOST):
                dropped.append(oldest := self._kept.popitem(last=False)[1])
                weight -= oldest.weight

    def before_fork(self) -> None:
        pass

    def after_fork(self) -> None:
        self._lock = threading.Lock()


def _weight(record: Record) -> int:
    parts = record.body if isinstance(record, Note) else record
    return _RECORD_BYTES + _GROWTH * sum(len(part) for part in parts if type(part) is bytes)
