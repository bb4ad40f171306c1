"""Defines what a handler returns, and what comes of an event."""

from dataclasses import dataclass
from enum import Enum, StrEnum
from typing import Generic, Never, TypeVar

S = TypeVar("S", bound=Enum)
S_co = TypeVar("S_co", bound=Enum, covariant=True)


class Outcome(StrEnum):
    """What a handler, or the lack of one, made of an event."""

    TRANSITION = "TRANSITION"
    STAY = "STAY"
    IGNORED = "IGNORED"
    GUARD_REJECTED = "GUARD_REJECTED"
    NO_HANDLER = "NO_HANDLER"
    # Recorded by a newer release.
    UNKNOWN = "UNKNOWN"

    @property
    def enters(self) -> bool:
        """Whether hooks and middleware run, and timers start afresh."""
        return self in (Outcome.TRANSITION, Outcome.STAY)


class Trigger(StrEnum):
    """What has caused a transition."""

    INITIAL = "INITIAL"
    EVENT = "EVENT"
    TIMEOUT = "TIMEOUT"
    AUTOMATIC = "AUTOMATIC"
    AFTER = "AFTER"
    UNKNOWN = "UNKNOWN"


class InvalidTransitionPolicy(StrEnum):
    """What a machine does with an event that its state has no handler for."""

    LOG_AND_IGNORE = "LOG_AND_IGNORE"
    THROW = "THROW"


@dataclass(frozen=True)
class Transition(Generic[S_co]):
    """A handler's answer, which `transition_to`, `stay` and `ignore` make."""

    outcome: Outcome
    target: S_co | None = None


@dataclass(frozen=True)
class EventResult(Generic[S_co]):
    """What an event did, and the state that the machine then came to rest in."""

    outcome: Outcome
    state: S_co


def transition_to(state: S) -> Transition[S]:
    return Transition(Outcome.TRANSITION, state)


def stay() -> Transition[Never]:
    """Leave the state and enter it again: hooks run, and timers start afresh."""
    return Transition(Outcome.STAY)


def ignore() -> Transition[Never]:
    """Carry on as before: no hook runs, and timers go on."""
    return Transition(Outcome.IGNORED)
