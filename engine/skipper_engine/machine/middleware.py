"""Defines middleware, which is code that watches every transition of a machine."""

from dataclasses import dataclass
from enum import Enum
from typing import Generic, TypeVar

from skipper_engine.machine.events import Event
from skipper_engine.machine.transitions import Trigger

S = TypeVar("S", bound=Enum)
E = TypeVar("E", bound=Event)
I = TypeVar("I")  # noqa: E741


@dataclass(frozen=True)
class TransitionContext(Generic[S, E, I]):
    """What middleware is told about a transition."""

    run_id: str
    machine: str
    input: I
    # None at the first entry, and for an event that had no handler.
    from_state: S | None
    to_state: S | None
    # The event itself, or else sk.Trigger.TIMEOUT, AUTOMATIC or INITIAL.
    trigger: E | Trigger


class Middleware(Generic[S, E, I]):
    """The base of code that is told of each transition. Override the callbacks that you need.

    Each is checkpointed like an action, so it may do I/O and doesn't repeat on replay. One that
    fails is retried and then blocks the run, but never fails it. A subclass without type
    parameters fits every machine.
    """

    def on_initial_state(self, context: TransitionContext[S, E, I]) -> None:
        """Runs before the first state's entry hooks."""

    def before_transition(self, context: TransitionContext[S, E, I]) -> None:
        """Runs after the handler, and before the exit hooks."""

    def after_transition(self, context: TransitionContext[S, E, I]) -> None:
        """Runs after the entry hooks."""

    def on_terminal_state(self, context: TransitionContext[S, E, I]) -> None:
        """Runs last of all, once a terminal state has been entered."""

    def on_invalid_transition(self, context: TransitionContext[S, E, I]) -> None:
        """Runs for an event that the state has no handler for."""


CALLBACKS = [name for name in vars(Middleware) if not name.startswith("_")]
