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
    """The facts about a transition that each callback of `Middleware` is given.

    Attributes:
        run_id: The id of the run.
        machine: The name of the machine.
        input: The run's input.
        from_state: The state that the machine was in. It is None when the first state is entered.
        to_state: The state that it moves to. It is None for an event that had no handler.
        trigger: The event itself, or else `Trigger.TIMEOUT`, `AUTOMATIC` or `INITIAL`.
    """

    run_id: str
    machine: str
    input: I
    from_state: S | None
    to_state: S | None
    trigger: E | Trigger


class Middleware(Generic[S, E, I]):
    """The base class of code that is told of each transition of a machine, as for an audit log.

    Override the callbacks that you need, and add an instance with `Builder.middleware`. Each call
    is saved like an action's, so it may do I/O and doesn't repeat on replay. One that fails is
    retried and then blocks the run, but never fails it. A callback must not change the machine's
    attributes. A subclass without type parameters fits every machine.
    """

    def on_initial_state(self, context: TransitionContext[S, E, I]) -> None:
        """Override this to act before the entry hooks of the first state."""

    def before_transition(self, context: TransitionContext[S, E, I]) -> None:
        """Override this to act after a transition's handler, and before the exit hooks."""

    def after_transition(self, context: TransitionContext[S, E, I]) -> None:
        """Override this to act after the entry hooks of each state but the first."""

    def on_terminal_state(self, context: TransitionContext[S, E, I]) -> None:
        """Override this to act last of all, once a terminal state has been entered."""

    def on_invalid_transition(self, context: TransitionContext[S, E, I]) -> None:
        """Override this to act on an event that the state has no handler for."""


CALLBACKS = [name for name in vars(Middleware) if not name.startswith("_")]
