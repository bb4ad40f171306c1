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
    """One stay of a machine in a state.

    Attributes:
        state: The state.
        entered_at: When the event that led into it was sent, or the timer was due.
        exited_at: The same for what led out of it. It is None for the present state.
    """

    state: S
    entered_at: datetime
    exited_at: datetime | None


@dataclass(frozen=True)
class EventRecord(Generic[S, E]):
    """An event that a machine has taken, and what came of it.

    Attributes:
        event: The event itself.
        name: The name of its class.
        at: When it was sent.
        state: The state that the machine was in when it took the event.
        outcome: How the machine dealt with it. It is None until the handler has returned.
    """

    event: E
    name: str
    at: datetime
    state: S
    outcome: Outcome | None


@dataclass(frozen=True)
class TransitionRecord(Generic[S, E]):
    """One transition of a machine, however often its actions were retried.

    The entry into the first state counts as one, and so does an event that moved nothing.

    Attributes:
        trigger: The kind of thing that caused it.
        event: The event, if one caused it.
        from_state: The state that the machine was in. It is None for the first entry.
        to_state: The state that it moved to, if any.
        outcome: What the handler decided. It is None until the handler has returned.
        started_at: When a worker first began it.
        ended_at: When it ended. It is None while it is under way.
        spans: How long each finished part took, under the keys `handler`, `middleware`, `exit` and
            `entry`.
        actions: Every attempt of the actions and the middleware that it called.
    """

    trigger: Trigger
    event: E | None
    from_state: S | None
    to_state: S | None
    outcome: Outcome | None
    started_at: datetime
    ended_at: datetime | None
    spans: Mapping[str, timedelta]
    actions: list[HistoryEntry]


@dataclass(frozen=True)
class HookFiring(Generic[S]):
    """One firing of a state's `after` hook.

    Attributes:
        id: The hook's id, or its position, such as `"#0"`.
        state: The state that the machine was in.
        due_at: When the hook was due.
        started_at: When a worker began it.
        actions: Every attempt of the actions that it called.
    """

    id: str
    state: S
    due_at: datetime
    started_at: datetime
    actions: list[HistoryEntry]


@dataclass(frozen=True)
class PendingTimer:
    """An `after` hook or a timeout of a machine's present state that is still to fire.

    Attributes:
        kind: `"after"` or `"timeout"`.
        id: The hook's id. It is None for a timeout.
        due_at: When it is to fire.
    """

    kind: str
    id: str | None
    due_at: datetime


@dataclass(frozen=True)
class Snapshot(Generic[S, E]):
    """A state machine's state and all that it has been through, from `handle.snapshot()`.

    Each history is in order, oldest first.

    Attributes:
        current_state: The state that it is in.
        state_history: Each stay in a state.
        event_history: Each event that it has taken.
        transition_history: Each transition, with its times and its actions.
        hook_history: Each firing of an `after` hook.
        pending_timers: The timers of the present state that are still to fire.
    """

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
