"""Defines what a handler returns, and what comes of an event."""

from dataclasses import dataclass
from enum import Enum, StrEnum
from typing import Generic, Never, TypeVar

S = TypeVar("S", bound=Enum)
S_co = TypeVar("S_co", bound=Enum, covariant=True)


class Outcome(StrEnum):
    """The way in which a state machine has dealt with an event or a timeout.

    Attributes:
        TRANSITION: The machine moved to a state, as `transition_to` asks.
        STAY: The handler returned `stay()`, so the machine left its state and entered it again.
        IGNORED: The handler returned `ignore()`.
        GUARD_REJECTED: The handler's guard said no.
        NO_HANDLER: The state had no handler for the event.
        UNKNOWN: A newer release has recorded an outcome that this one doesn't know.
    """

    TRANSITION = "TRANSITION"
    STAY = "STAY"
    IGNORED = "IGNORED"
    GUARD_REJECTED = "GUARD_REJECTED"
    NO_HANDLER = "NO_HANDLER"
    UNKNOWN = "UNKNOWN"

    @property
    def enters(self) -> bool:
        """Whether hooks and middleware run, and timers start afresh."""
        return self in (Outcome.TRANSITION, Outcome.STAY)


class Trigger(StrEnum):
    """The kind of thing that has made a state machine act.

    Attributes:
        INITIAL: The run began, and entered its first state.
        EVENT: An event was sent.
        TIMEOUT: The state's timeout passed.
        AUTOMATIC: The state has an `immediately_transition_to`.
        AFTER: An `after` hook was due, which causes no transition.
        UNKNOWN: A newer release has recorded a trigger that this one doesn't know.
    """

    INITIAL = "INITIAL"
    EVENT = "EVENT"
    TIMEOUT = "TIMEOUT"
    AUTOMATIC = "AUTOMATIC"
    AFTER = "AFTER"
    UNKNOWN = "UNKNOWN"


class InvalidTransitionPolicy(StrEnum):
    """The choice of what a machine does with an event that its state has no handler for.

    Set it as the class attribute `invalid_transition_policy`.

    Attributes:
        LOG_AND_IGNORE: The machine logs a warning, and goes on. This is the default.
        THROW: The run fails with a `NonRetryableError`, and its actions are undone.
    """

    LOG_AND_IGNORE = "LOG_AND_IGNORE"
    THROW = "THROW"


@dataclass(frozen=True)
class Transition(Generic[S_co]):
    """The answer of a machine's handler. Make one with `transition_to`, `stay` or `ignore`.

    Attributes:
        outcome: `Outcome.TRANSITION`, `STAY` or `IGNORED`.
        target: The state that was given to `transition_to`, or else None.
    """

    outcome: Outcome
    target: S_co | None = None


@dataclass(frozen=True)
class EventResult(Generic[S_co]):
    """The result of an event, which `handle.send(event).result()` returns.

    Attributes:
        outcome: How the machine dealt with the event.
        state: The state that it then came to rest in, after any immediate transitions.
    """

    outcome: Outcome
    state: S_co


def transition_to(state: S) -> Transition[S]:
    """Return this from a machine's handler to move to `state`.

    The exit hooks of the present state run, and then the entry hooks of the new one.
    """
    return Transition(Outcome.TRANSITION, state)


def stay() -> Transition[Never]:
    """Return this from a machine's handler to leave the present state and enter it again.

    Its exit and entry hooks run, and its timers start afresh. To avoid that, return `ignore()`.
    """
    return Transition(Outcome.STAY)


def ignore() -> Transition[Never]:
    """Return this from a machine's handler to change nothing: no hook runs, and timers go on."""
    return Transition(Outcome.IGNORED)
