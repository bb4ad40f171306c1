"""Where a machine stands: its state, when its timers began, and those that are still to fire."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from skipper_engine.clock import after
from skipper_engine.codec import blob
from skipper_engine.codec.values import reading
from skipper_engine.history.documents import State
from skipper_engine.machine.graph import Node

# It is saved among the state fields, under a name that no attribute can have.
FIELD = "#machine"
# What the timeout has in place of an after hook's id.
TIMEOUT = ""


class Timer(NamedTuple):
    """An after hook or a timeout that is to fire."""

    due_at: int
    id: str


@dataclass(frozen=True)
class Position:
    """What is saved of a machine among its state fields, for readers and for retiming."""

    state: str
    # While the entry hooks run, this is the own time of what led to the state.
    timers_from: int
    timers: list[Timer] = field(default_factory=list)
    # The timers that have fired since the entry.
    fired: list[str] = field(default_factory=list)
    terminal: bool = False
    # It has an immediate transition, so the event that led here has no receipt yet.
    moving: bool = False

    def encode(self) -> bytes:
        return blob.pack([*vars(self).values()])

    @classmethod
    def decode(cls, stored: bytes) -> "Position":
        name, at, timers, fired, terminal, moving = blob.unpack(stored)[:6]
        pending = [Timer(int(timer[0]), str(timer[1])) for timer in timers]
        return cls(str(name), int(at), pending, [*map(str, fired)], bool(terminal), bool(moving))

    @classmethod
    def saved_in(cls, state: bytes | None) -> "Position | None":
        stored = State.read(state).fields.get(FIELD) if state else None
        return reading("The machine's position", cls.decode, stored) if stored else None


def timers_of(node: Node, timers_from: int, deadline: int | None) -> list[Timer]:
    """The timers of a state, in firing order. A deadline cuts off later after hooks."""
    afters = [Timer(after(timers_from, hook.delay), hook.id) for hook in node.afters]
    if deadline is None:
        return afters
    return [*(timer for timer in afters if timer.due_at < deadline), Timer(deadline, TIMEOUT)]


def unfired(timers: Iterable[Timer], fired: Collection[str]) -> list[Timer]:
    return [timer for timer in timers if timer.id not in fired]
