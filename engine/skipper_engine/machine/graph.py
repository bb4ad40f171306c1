"""Holds a machine's states, handlers and timers, as `define` described them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from datetime import datetime
from enum import Enum
from typing import Any

from skipper_engine.clock import Duration
from skipper_engine.machine.events import Event, alias_of

Hook = Callable[[], object]

ANY_STATE = "*"


@dataclass(frozen=True)
class Handler:
    """The function that takes a class of events, and its guard."""

    event: type[Event]
    fn: Callable[[Any], object]
    guard: Callable[[Any], object] | None
    for_any_state: bool

    @property
    def id(self) -> str:
        """A name that tells it from the other handlers that the same event could reach."""
        return (ANY_STATE if self.for_any_state else "") + alias_of(self.event)


@dataclass(frozen=True)
class After:
    """A hook that fires once the machine has stayed that long in its state."""

    id: str
    delay: int
    fn: Hook
    below_timeout: bool


@dataclass(frozen=True)
class Timeout:
    """A handler that moves the machine on once it has stayed that long in its state."""

    # Nanoseconds, or else how to compute the length or the deadline at each entry.
    delay: int | Callable[[], Duration | datetime]
    fn: Hook


@dataclass
class Node:
    """One state, with all that was declared for it."""

    state: Enum
    handlers: list[Handler] = field(default_factory=list)
    on_entry: list[Hook] = field(default_factory=list)
    on_exit: list[Hook] = field(default_factory=list)
    afters: list[After] = field(default_factory=list)
    timeout: Timeout | None = None
    terminal: bool = False
    immediate: Enum | None = None

    def set_timeout(self, timeout: Timeout) -> None:
        self.timeout = timeout

    def make_terminal(self) -> None:
        self.terminal = True

    def lead_at_once_to(self, state: Enum) -> None:
        self.immediate = state


@dataclass
class Graph:
    """All states of one machine, and the handlers and middleware that they share."""

    nodes: dict[Enum, Node] = field(default_factory=dict)
    handlers: list[Handler] = field(default_factory=list)
    middleware: list[Any] = field(default_factory=list)
    # What the builder found wrong, to be reported with the rest.
    problems: list[str] = field(default_factory=list)
    initial: Any = None

    def begin_at(self, state: Any) -> None:
        self.initial = state

    def handlers_for(self, node: Node, event: Event) -> Iterator[Handler]:
        """Gives the handlers that match the event, of which only the first is to be asked."""
        return (h for h in (*node.handlers, *self.handlers) if isinstance(event, h.event))
