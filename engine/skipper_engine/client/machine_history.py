"""Reads a machine's journal into its histories. It takes newer formats, and needs no replay."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from datetime import timedelta
from functools import cached_property
from itertools import zip_longest
from typing import Any, NamedTuple, TypeVar

from skipper_engine.client.history_entries import HistoryEntry
from skipper_engine.client.machine_snapshot import (
    EventRecord,
    HookFiring,
    PendingTimer,
    Snapshot,
    StateVisit,
    TransitionRecord,
    current_state,
)
from skipper_engine.client.timeline import Timeline
from skipper_engine.client.views import shown_time
from skipper_engine.clock import to_datetime
from skipper_engine.definitions.workflow import WORKFLOWS
from skipper_engine.errors import CodecError, SkipperError
from skipper_engine.history.documents import Start
from skipper_engine.history.log import History
from skipper_engine.machine import diagrams, encoding
from skipper_engine.machine.definition import MachineDefinition
from skipper_engine.machine.diagrams import Diagram, Edge, Move
from skipper_engine.machine.display_names import ShownEvent, ShownNames
from skipper_engine.machine.encoding import Entry, Phase
from skipper_engine.machine.events import Event, Vocabulary
from skipper_engine.machine.position import TIMEOUT, Position
from skipper_engine.machine.transitions import Trigger
from skipper_engine.status import FINAL
from skipper_engine.store.rows import Run
from skipper_engine.store.store import Tables

T = TypeVar("T")


class _Step(NamedTuple):
    entry: Entry
    # The stored name of the state that it met.
    source: str | None


class _Lazy(Sequence[T]):
    def __init__(self, items: Sequence[Any], make: Callable[[Any], T]) -> None:
        self._items = items
        self._make = make

    def __len__(self) -> int:
        return len(self._items)

    def __getitem__(self, index: Any) -> Any:
        found = self._items[index]
        return [*map(self._make, found)] if isinstance(index, slice) else self._make(found)


class MachineHistory:
    """The parts of a snapshot. Each is read when it is asked for, and decoded where it is sliced.

    So a long history can be paged, and a damaged one doesn't hide the state.
    """

    def __init__(
        self,
        store: Tables,
        run: Run,
        definition: MachineDefinition | None,
        names: Vocabulary | ShownNames,
    ) -> None:
        self._store = store
        self._run = run
        self._definition = definition
        self._names = names

    @property
    def current_state(self) -> Any:
        """The state that the machine is in, or None until a worker has entered the first."""
        here = Position.saved_in(self._run.state)
        return self._state(here.state if here else None)

    @property
    def pending_timers(self) -> list[PendingTimer]:
        run = self._run
        here = None if run.status in FINAL or run.ending else Position.saved_in(run.state)
        return [
            PendingTimer("timeout" if id == TIMEOUT else "after", id or None, to_datetime(due_at))
            for due_at, id in (here.timers if here else ())
        ]

    @property
    def state_history(self) -> Sequence[StateVisit[Any]]:
        entries = [step.entry for step in self._steps if _has_entered(step.entry)]
        return _Lazy([*zip_longest(entries, (entry.at for entry in entries[1:]))], self._visit)

    @property
    def event_history(self) -> Sequence[EventRecord[Any, Any]]:
        return _Lazy([s for s in self._steps if s.entry.trigger is Trigger.EVENT], self._arrival)

    @property
    def transition_history(self) -> Sequence[TransitionRecord[Any, Any]]:
        steps = [step for step in self._steps if step.entry.trigger is not Trigger.AFTER]
        return _Lazy(steps, self._transition)

    @property
    def hook_history(self) -> Sequence[HookFiring[Any]]:
        return _Lazy([s for s in self._steps if s.entry.trigger is Trigger.AFTER], self._firing)

    def handles(self, event: type[Event]) -> bool:
        """Whether the present state has a handler for it. True if that can't be told."""
        with suppress(SkipperError):
            if self._definition:
                graph = self._definition.graph_for(Start.read(self._run.start))
                node = graph.nodes.get(current_state(self._run, self._definition))
                if node and node.immediate is None:
                    return any(
                        issubclass(event, h.event) for h in (*node.handlers, *graph.handlers)
                    )
        return True

    def diagram(self) -> Diagram:
        """Draws the machine's definition and the run's way through it. Either may be missing."""
        shown = ShownNames(self._definition.vocabulary if self._definition else None)
        whole, moves, current = Diagram([], []), [], None
        with suppress(SkipperError):
            if self._definition:
                graph = self._definition.graph_for(Start.read(self._run.start))
                whole = diagrams.of_definition(self._definition, graph)
        with suppress(CodecError):
            moves = [*self._moves(shown)]
        with suppress(CodecError):
            here = Position.saved_in(self._run.state)
            current = shown.state(here.state) if here else None
        return whole.travelled(moves, current)

    @cached_property
    def _steps(self) -> list[_Step]:
        steps, state = [], None
        history = History(self._store.runs.segments(self._run), self._run.history)
        for entry in encoding.read(history.notes)[0]:
            steps.append(_Step(entry, state))
            state = entry.target if _has_entered(entry) else state
        return steps

    @cached_property
    def _attempts(self) -> dict[str, list[Callable[[], HistoryEntry]]]:
        found = defaultdict(list)
        for scope, attempt in Timeline(self._store, self._run).attempts():
            found[scope.partition(".")[0]].append(attempt)
        return found

    def _moves(self, shown: ShownNames) -> Iterator[Move]:
        for entry, source in self._steps:
            if entry.target is not None:
                is_event = entry.trigger is Trigger.EVENT
                cause = shown.event_name(entry.name or "") if is_event else entry.trigger.lower()
                yield Move(source and shown.state(source), shown.state(entry.target), cause)

    def _visit(self, stay: tuple[Entry, int | None]) -> StateVisit[Any]:
        entry, left_at = stay
        return StateVisit(self._state(entry.target), to_datetime(entry.at), shown_time(left_at))

    def _arrival(self, step: _Step) -> EventRecord[Any, Any]:
        entry, event = step.entry, self._event(step.entry)
        name = event.name if isinstance(event, ShownEvent) else type(event).__name__
        state = self._state(step.source)
        return EventRecord(event, name, to_datetime(entry.at), state, entry.outcome)

    def _transition(self, step: _Step) -> TransitionRecord[Any, Any]:
        entry = step.entry
        return TransitionRecord(
            entry.trigger,
            self._event(entry) if entry.trigger is Trigger.EVENT else None,
            self._state(step.source),
            self._state(entry.target),
            entry.outcome,
            to_datetime(entry.began),
            to_datetime(entry.began + sum(entry.spans)) if entry.done else None,
            _spans(entry),
            self._actions(entry),
        )

    def _firing(self, step: _Step) -> HookFiring[Any]:
        entry, state = step.entry, self._state(step.source)
        due_at, began = to_datetime(entry.at), to_datetime(entry.began)
        return HookFiring(entry.name or "", state, due_at, began, self._actions(entry))

    def _state(self, name: str | None) -> Any:
        return None if name is None else self._names.state(name)

    def _event(self, entry: Entry) -> Any:
        return self._names.decode(entry.name or "", entry.payload or b"")

    def _actions(self, entry: Entry) -> list[HistoryEntry]:
        return [attempt() for attempt in self._attempts.get(str(entry.number), ())]


def snapshot(store: Tables, run: Run, definition: MachineDefinition) -> Snapshot[Any, Any]:
    read = MachineHistory(store, run, definition, definition.vocabulary)
    return Snapshot(
        current_state(run, definition),
        list(read.state_history),
        list(read.event_history),
        list(read.transition_history),
        list(read.hook_history),
        read.pending_timers,
    )


def for_display(store: Tables, run: Run) -> MachineHistory | None:
    """Gives a history that needs no code, with names for states, or None if it is no machine."""
    definition = WORKFLOWS.get(run.workflow)
    if isinstance(definition, MachineDefinition):
        return MachineHistory(store, run, definition, ShownNames(definition.vocabulary))
    with suppress(CodecError):
        if Position.saved_in(run.state):
            return MachineHistory(store, run, None, ShownNames(None))
    return None


def diagram_of(snapshot: Snapshot[Any, Any]) -> Diagram:
    """Draws the transitions that the run made, numbered in order, and the state that it is in."""
    numbers: dict[Move, list[int]] = {}
    made = (record for record in snapshot.transition_history if record.to_state is not None)
    for number, record in enumerate(made):
        is_event = record.trigger is Trigger.EVENT
        cause = type(record.event).__name__ if is_event else record.trigger.lower()
        source, target = (getattr(s, "name", None) for s in (record.from_state, record.to_state))
        numbers.setdefault(Move(source, target, cause), []).append(number)
    edges = [Edge(move, _label(move, times), len(times)) for move, times in numbers.items()]
    current = snapshot.current_state.name
    states = [*(move.target for move in numbers if move.target is not None), current]
    return Diagram(list(dict.fromkeys(states)), [*edges], current)


def _label(move: Move, numbers: list[int]) -> str:
    if move.source is None:
        return ""
    if len(numbers) > 4:
        return f"{move.cause} ({len(numbers)} times, {numbers[0]} to {numbers[-1]})"
    return f"{move.cause} ({', '.join(map(str, numbers))})"


def _has_entered(entry: Entry) -> bool:
    return entry.target is not None and len(entry.spans) > Phase.EXIT


def _spans(entry: Entry) -> dict[str, timedelta]:
    names = ("handler", "middleware", "exit", "entry", "middleware")
    spans: dict[str, timedelta] = {}
    for name, took in zip(names, entry.spans, strict=False):
        spans[name] = spans.get(name, timedelta()) + timedelta(microseconds=took // 1000)
    return spans
