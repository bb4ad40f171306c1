"""The public records of a machine's life. `machine_history` makes them from the journal."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any, Generic, TypeVar

from skipper_engine.client.history_entries import HistoryEntry
from skipper_engine.history.documents import Start
from skipper_engine.machine.definition import MachineDefinition
from skipper_engine.machine.position import Position
from skipper_engine.machine.transitions import Outcome, Trigger
from skipper_engine.store.rows import Run

S = TypeVar("S")
E = TypeVar("E")


@dataclass(frozen=True)
class StateVisit(Generic[S]):
    """One stay in a state."""

    state: S
    entered_at: datetime
    exited_at: datetime | None


@dataclass(frozen=True)
class EventRecord(Generic[S, E]):
    """An event that the machine has taken, and what came of it."""

    event: E
    name: str
    at: datetime
    # The state that it met. The outcome is None until the handler has returned.
    state: S
    outcome: Outcome | None


@dataclass(frozen=True)
class TransitionRecord(Generic[S, E]):
    """One transition, however often it was retried. It is timed from its first attempt."""

    trigger: Trigger
    event: E | None
    from_state: S | None
    to_state: S | None
    outcome: Outcome | None
    started_at: datetime
    ended_at: datetime | None
    # For each of handler, middleware, exit and entry that has finished.
    spans: Mapping[str, timedelta]
    # Every attempt of every action under it, and of middleware.
    actions: list[HistoryEntry]


@dataclass(frozen=True)
class HookFiring(Generic[S]):
    """One firing of an after hook, with the actions that it called."""

    id: str
    state: S
    due_at: datetime
    started_at: datetime
    actions: list[HistoryEntry]


@dataclass(frozen=True)
class PendingTimer:
    """An after hook or a timeout of the present state that is still to fire."""

    kind: str  # "after" or "timeout"
    id: str | None
    due_at: datetime


@dataclass(frozen=True)
class Snapshot(Generic[S, E]):
    """A machine's state, all that it has been through, and the timers that are still to fire."""

    current_state: S
    state_history: list[StateVisit[S]]
    event_history: list[EventRecord[S, E]]
    transition_history: list[TransitionRecord[S, E]]
    hook_history: list[HookFiring[S]]
    pending_timers: list[PendingTimer]


def current_state(run: Run, definition: MachineDefinition) -> Any:
    here = Position.saved_in(run.state)
    if here is None:
        return definition.graph_for(Start.read(run.start)).initial
    return definition.vocabulary.state(here.state)
