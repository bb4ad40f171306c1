"""Draws a machine or one of its runs, as data and as Mermaid text."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from skipper_engine.clock import in_words
from skipper_engine.machine.definition import MachineDefinition
from skipper_engine.machine.graph import Graph, Handler, Node
from skipper_engine.machine.targets import targets_of
from skipper_engine.machine.transitions import Trigger

# The source of the handlers that belong to the whole machine. No state can have this name.
ANY_STATE = "any state"


class Move(NamedTuple):
    """A way between two states, by name. None is the start as a source, and the end as a target."""

    source: str | None
    target: str | None
    # An event's name, or another trigger in lower case.
    cause: str


class Edge(NamedTuple):
    """An arrow of a diagram, from one state to another."""

    move: Move
    label: str = ""
    # How often the run has gone this way.
    taken: int = 0
    # It was read from a handler's bytecode, and so may be impossible.
    is_inferred: bool = False
    # Its handler belongs to the whole machine.
    is_shared: bool = False


class Remark(NamedTuple):
    """A note of something that happens in a state and leads nowhere."""

    state: str
    text: str
    is_shared: bool = False


@dataclass(frozen=True)
class Diagram:
    """The states and the arrows of a picture, whatever is to draw it."""

    states: list[str]
    parts: list[Edge | Remark]
    current: str | None = None
    # The handlers of the whole machine, once each, as those of ANY_STATE.
    shared: list[Edge | Remark] = field(default_factory=list)

    def compact(self) -> "Diagram":
        """Gives a copy that has the machine's own handlers only once, unless the run took them."""
        if not self.shared:
            return self
        own = [p for p in self.parts if not p.is_shared or (isinstance(p, Edge) and p.taken)]
        return Diagram([*self.states, ANY_STATE], own + self.shared, self.current)

    def mermaid(self) -> str:
        lines = ["stateDiagram-v2", *(f'state "{_text(s)}" as {_id(s)}' for s in self.states)]
        for part in self.parts:
            if isinstance(part, Remark):
                lines.append(f"{_id(part.state)}: {_text(part.text)}")
            else:
                arrow = f"{_id(part.move.source)} --> {_id(part.move.target)}"
                lines.append(f"{arrow}: {_text(part.label)}" if part.label else arrow)
        if self.current is not None:
            lines.append("classDef current stroke-width:4px,font-weight:bold")
            lines.append(f"class {_id(self.current)} current")
        return "\n    ".join(lines) + "\n"

    def travelled(self, moves: Iterable[Move], current: str | None) -> "Diagram":
        """Gives a copy with a run's moves counted. Those that the code doesn't show are added."""
        taken = Counter(moves)
        parts = [
            part._replace(taken=taken.pop(part.move, 0)) if isinstance(part, Edge) else part
            for part in self.parts
        ]
        parts += (Edge(move, move.cause if move.source else "", n) for move, n in taken.items())
        ends = (state for part in parts if isinstance(part, Edge) for state in part.move[:2])
        states = [*self.states, *ends, current]
        named = [state for state in dict.fromkeys(states) if state is not None]
        return replace(self, states=named, parts=parts, current=current)


def of_definition(definition: MachineDefinition, graph: Graph) -> Diagram:
    parts: list[Edge | Remark] = [Edge(Move(None, graph.initial.name, Trigger.INITIAL.lower()))]
    for node in graph.nodes.values():
        parts += _node(definition, graph, node)
    shared = [part for one in graph.handlers for part in _handler(definition, ANY_STATE, one)]
    return Diagram([state.name for state in graph.nodes], parts, shared=shared)


def _node(definition: MachineDefinition, graph: Graph, node: Node) -> Iterator[Edge | Remark]:
    here = node.state.name
    if node.terminal or node.immediate is not None:
        onward = None if node.terminal or node.immediate is None else node.immediate.name
        yield Edge(Move(here, onward, Trigger.AUTOMATIC.lower()))
        return
    own = tuple(handler.event for handler in node.handlers)
    handlers = [*node.handlers, *(h for h in graph.handlers if not issubclass(h.event, own))]
    for handler in handlers:
        yield from _handler(definition, here, handler)
    if timeout := node.timeout:
        length = in_words(timeout.delay) if isinstance(timeout.delay, int) else "(computed)"
        yield from _ways(definition, here, Trigger.TIMEOUT.lower(), f" {length}", timeout.fn)
    for hook in node.afters:
        yield Remark(here, f"after {in_words(hook.delay)}, {hook.id}")


def _handler(definition: MachineDefinition, here: str, handler: Handler) -> list[Edge | Remark]:
    guarded = " (guarded)" if handler.guard else ""
    ways = _ways(definition, here, handler.event.__name__, guarded, handler.fn)
    return [way._replace(is_shared=handler.for_any_state) for way in ways]


def _ways(
    definition: MachineDefinition, here: str, cause: str, more: str, fn: Any
) -> list[Edge | Remark]:
    targets = targets_of(fn, definition.vocabulary.states, definition.cls)
    # A handler that stays names no state.
    moves = (Move(here, getattr(target, "name", here), cause) for target in targets)
    edges: list[Edge | Remark] = [Edge(move, cause + more, is_inferred=True) for move in moves]
    return edges or [Remark(here, f"on {cause}{more}")]


def _id(state: str | None) -> str:
    if state is None:
        return "[*]"
    # Prefixed, because a state may be called END or NOTE, which are Mermaid's own words.
    return "s_" + re.sub(r"[^A-Za-z0-9_]", lambda odd: f"_{ord(odd[0])}_", state)


def _text(text: str) -> str:
    """Turns anything that Mermaid or a browser could act on into an entity."""
    return re.sub(r"(?i)[^\w .,()-]|(?<=direction) ", lambda odd: f"#{ord(odd[0])};", text)
