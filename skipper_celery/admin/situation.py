"""This module reads where one run stands, as far as its page and its forms depend on that."""

from dataclasses import dataclass
from functools import cached_property

from skipper_celery.admin.errors import Unreadable, readable
from skipper_celery.operating.bulk import AnyHandle
from skipper_celery.operating.operations import Operations
from skipper_engine.client import HistoryEntry, MachineHistory, Timeline
from skipper_engine.errors import CodecError, RunNotFound
from skipper_engine.machine import Event


@dataclass(frozen=True)
class Stuck:
    """This is the call that a run is stuck at. It may be in a child."""

    run_id: str
    entry: HistoryEntry
    # For an undo: the call that it reverses, and why the run is undoing.
    original: HistoryEntry | None
    why: str | None


class Situation:
    """A situation reads each part of a run when it is first needed."""

    def __init__(self, skipper: Operations, handle: AnyHandle) -> None:
        self._skipper, self.handle, self.run = skipper, handle, handle.describe()

    @cached_property
    def timeline(self) -> Timeline | Unreadable:
        return readable(self.handle.timeline)

    @cached_property
    def machine(self) -> MachineHistory | None:
        return self.handle.chronicle()

    @cached_property
    def stuck(self) -> Stuck | None:
        try:
            if self.run.blocked_by:
                return Situation(self._skipper, self._skipper.handle(self.run.blocked_by)).stuck
            timeline = self.timeline if self.run.step else None
            if not isinstance(timeline, Timeline):
                return None
            if (entry := timeline.latest_of(self.run.step or "")) is None:
                return None
            original = timeline.latest_of(entry.undoes) if entry.undoes else None
            return Stuck(self.run.id, entry, original, timeline.ending_reason)
        except (CodecError, RunNotFound):  # the rest of the page says so
            return None

    @property
    def is_at_an_undo(self) -> bool:
        return self.stuck is not None and self.stuck.entry.kind == "undo"

    @property
    def is_stopping(self) -> bool:
        """Whether a plain cancel would ask for nothing new."""
        return bool(self.run.ending or self.run.pending_cancel)

    def handles(self, event: type[Event]) -> bool:
        return self.machine is None or self.run.status.is_final or self.machine.handles(event)
