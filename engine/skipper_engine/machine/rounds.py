"""Tells a loop of timeouts that makes progress from one that only goes round.

A round lasts from one timeout of a state to its next, when that is due at once. The rule is that
the run blocks when a round looks the same too many times. The likelier it is that the timeout is
due by mistake, the less a round is known by, because each round may be charging somebody:

- A deadline in the past is known by that deadline alone, which has to move on.
- A computed zero may be a past deadline in disguise, as in `max(now, due)`. It is known by the
  calls that it made, with their arguments, or by the attributes if it made none. Results don't
  count, nor do the attributes that may keep them: a repeated charge has a new receipt each time.
- A fixed zero is meant. It is known by its calls, their results and the attributes.

The count is rebuilt by replay, so it doesn't matter how many turns or workers the loop has been
through.
"""

from collections import Counter, deque
from collections.abc import Hashable, Mapping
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
from skipper_engine.steps.branch import Branch
from skipper_engine.turn.halts import FIX_OR_ROLL_BACK, Block

_MOST_ALIKE = 10
# A fixed zero gets more, because its action may be making progress that no result shows.
_MOST_ALIKE_IF_FIXED = 100
_PRECISION = SECOND // 1000
_DEPTH = 8
_ATOMS = (str, bytes, Number, Enum, date, time, timedelta, UUID, type(None))


class Deadline(NamedTuple):
    """When a state's timeout fires, and what it asked for."""

    due_at: int
    # Below zero, it is how long the deadline had been past when the timers began.
    length: int
    timers_from: int
    # A function or a datetime gave it, and not a fixed length.
    is_computed: bool


class _Round(NamedTuple):
    # It repeats an earlier round if any one of these is the same.
    looks: list[Hashable]
    most_alike: int
    # What to tell the user once there have been that many.
    timeout_is: str
    remedy: str


class Rounds:
    """Counts how often each round of a machine's timeouts has looked the same."""

    def __init__(self, branch: Branch) -> None:
        self._branch = branch
        self._seen: Counter[int] = Counter()
        # For each state, the journal entry of its latest timeout.
        self._latest: dict[str, int] = {}
        self._timeouts = 0

    @property
    def is_looping(self) -> bool:
        return self._timeouts > _MOST_ALIKE

    def reset(self) -> None:
        """Start again, because the machine has waited or has taken an event."""
        self._seen.clear()
        self._latest.clear()
        self._timeouts = 0

    def count(self, state: str, deadline: Deadline, number: int) -> Block | None:
        """Count the timeout that is journal entry `number`. Gives why it must not fire, if so."""
        if deadline.length > 0:
            self.reset()
        self._timeouts += 1
        began = self._latest.get(state)
        self._latest[state] = number
        if began is None:
            return None
        ended = self._round(deadline, range(began, number))
        digests = [hash((state, look)) for look in ended.looks]
        self._seen.update(digests)
        if all(self._seen[digest] < ended.most_alike for digest in digests):
            return None
        return Block(
            f"The timeout of {state} is {ended.timeout_is}, and has gone round {ended.most_alike} "
            f"times with no sign of progress. {ended.remedy} {FIX_OR_ROLL_BACK}"
        )

    def _round(self, deadline: Deadline, entries: range) -> _Round:
        if deadline.length <= -_PRECISION:
            # It doesn't move on if it stays at one instant, or at one distance from the clock.
            at = (deadline.timers_from + deadline.length + _PRECISION // 2) // _PRECISION
            return _Round(
                [("at", at), ("by", round(deadline.length / _PRECISION))],
                _MOST_ALIKE,
                "already past each time the state is entered",
                "Move its deadline on in each round, or leave the state.",
            )
        steps = self._steps(entries)
        calls = tuple((step.last.action, step.fingerprint) for step in steps)
        if deadline.is_computed:
            return _Round(
                [calls or self._attributes()],
                _MOST_ALIKE,
                "already past or zero each time it is computed",
                "Move its deadline on in each round, and return it even if it is past. For a loop "
                "that is meant to repeat its calls, write timeout(0, ...).",
            )
        # A sleep has a new `until` each time, so a loop that sleeps never looks the same.
        results = tuple((step.last.value, step.last.until) for step in steps)
        return _Round(
            [(calls, results, self._attributes())],
            _MOST_ALIKE_IF_FIXED,
            "zero",
            "Give it a length, or keep the loop's progress in an attribute, such as a count.",
        )

    def _attributes(self) -> Hashable:
        held = {
            name: value
            for name, value in vars(self._branch.program.instance).items()
            if name != "input"
        }
        return _contents(held, _DEPTH, set())

    def _steps(self, entries: range) -> list[Step]:
        scopes = self._branch.history.scopes
        return [
            step
            for number in entries
            for phase in Phase
            for step in scopes.get(scope_of(number, phase), ())
            if step.last.action != MIDDLEWARE
        ]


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
