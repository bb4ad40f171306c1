"""Tells a loop of timeouts that makes progress from one that only goes round.

A round is a timeout that is due as soon as its state is entered. The count is rebuilt by replay,
so it doesn't matter how many turns or workers the loop has been through.
"""

from collections import Counter, deque
from collections.abc import Hashable, Iterable, Mapping
from datetime import date, time, timedelta
from enum import Enum
from numbers import Number
from types import ModuleType
from typing import NamedTuple
from uuid import UUID

from skipper_engine.clock import SECOND
from skipper_engine.history.records import MIDDLEWARE
from skipper_engine.history.steps import Step
from skipper_engine.machine.encoding import Phase, scope_of
from skipper_engine.runtime.flow import Flow
from skipper_engine.runtime.halts import FIX_OR_ROLL_BACK, Block

# A deadline that stays in the past is a mistake, and each round may be charging somebody.
_MOST_OVERDUE = 10
# A timeout of zero is meant, and its action may be making progress that no result shows.
_MOST_ALIKE = 100
_PRECISION = SECOND // 1000
_DEPTH = 8
_ATOMS = (str, bytes, Number, Enum, date, time, timedelta, UUID, type(None))


class Deadline(NamedTuple):
    """When a state's timeout fires, and what it asked for."""

    due_at: int
    # Below zero, it is how long the deadline had been past when the timers began.
    length: int
    timers_from: int
    is_an_instant: bool = False


class Rounds:
    def __init__(self, flow: Flow) -> None:
        self._flow = flow
        self._seen: Counter[int] = Counter()
        # The journal entry with which the latest round began.
        self._latest: int | None = None
        self._count = 0

    @property
    def is_looping(self) -> bool:
        return self._count > _MOST_OVERDUE

    def reset(self) -> None:
        """Start again, because the machine has waited or has taken an event."""
        self._seen.clear()
        self._latest, self._count = None, 0

    def count(self, state: str, deadline: Deadline, number: int) -> Block | None:
        """Count the timeout that is journal entry `number`. Gives why it must not fire, if so."""
        if deadline.length > 0:
            self.reset()  # the machine has waited for this one
        first = number if self._latest is None else self._latest
        self._latest, self._count = number, self._count + 1
        if deadline.is_an_instant or deadline.length <= -_PRECISION:
            # Only a deadline that moves on is progress here: each charge has a new result.
            length = round(deadline.length / _PRECISION)
            at = (deadline.timers_from + deadline.length + _PRECISION // 2) // _PRECISION
            if max(self._times(state, "at", at), self._times(state, "by", length)) > _MOST_OVERDUE:
                return Block(
                    f"The timeout of {state} is already past each time the state is entered, and "
                    f"has gone round {_MOST_OVERDUE} times. Move its deadline on in each round, or "
                    f"leave the state. {FIX_OR_ROLL_BACK}"
                )
        elif deadline.length <= 0 and self._times(state, *self._look(first, number)) > _MOST_ALIKE:
            return Block(
                f"The timeout of {state} is zero, and has gone round {_MOST_ALIKE} times with the "
                "same attributes, calls and results. Give it a length, or keep the loop's progress "
                f"in an attribute, such as a count. {FIX_OR_ROLL_BACK}"
            )
        return None

    def _times(self, *look: Hashable) -> int:
        self._seen[digest := hash(look)] += 1
        return self._seen[digest]

    def _look(self, first: int, end: int) -> tuple[Hashable, Hashable]:
        """What the machine holds now, and what it has called in the round that has just ended."""
        return self._attributes(), self._calls(first, end)

    def _attributes(self) -> Hashable:
        held = {name: value for name, value in vars(self._flow.instance).items() if name != "input"}
        return _contents(held, _DEPTH, set())

    def _calls(self, first: int, end: int) -> Hashable:
        scopes = self._flow.turn.history.scopes
        steps: Iterable[Step] = (
            step
            for number in range(first, end)
            for phase in Phase
            for step in scopes.get(scope_of(number, phase), ())
        )
        # A sleep has a new `until` each time, so a loop that sleeps never looks the same.
        return tuple(
            (step.last.action, step.arguments, step.last.value, step.last.until)
            for step in steps
            if step.last.action != MIDDLEWARE
        )


def _contents(value: object, depth: int, seen: set[int]) -> Hashable:
    """What a value holds. It avoids `repr`, which may do I/O or show only an address."""
    if isinstance(value, _ATOMS):
        return str(value)
    if depth == 0 or id(value) in seen or isinstance(value, type | ModuleType):
        return None
    seen.add(id(value))
    parts: list[object]
    if isinstance(value, dict):
        parts = [*value.keys(), *value.values()]
    elif isinstance(value, list | tuple | set | frozenset | deque | bytearray):
        parts = [*value]
    else:
        attributes: Mapping[str, object] = getattr(value, "__dict__", {})
        slots = getattr(type(value), "__slots__", ())
        parts = [*attributes.values(), *(getattr(value, name, None) for name in slots)]
    return tuple(_contents(part, depth - 1, seen) for part in parts)
