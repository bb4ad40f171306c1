"""The `StateMachine` class declares workflows that move between states as events arrive."""

from collections.abc import Iterable, Mapping
from enum import Enum
from typing import TYPE_CHECKING, Any, Self, TypeVar, Unpack

from skipper_celery.client.machine_handles import MachineHandle
from skipper_celery.client.options import HandleOptions, start_options
from skipper_celery.definitions.workflows import Workflow
from skipper_engine.definitions import Definition, Options
from skipper_engine.errors import DefinitionError
from skipper_engine.history import Start
from skipper_engine.machine import Event, Machine, MachineDefinition, diagrams

S = TypeVar("S", bound=Enum)
E = TypeVar("E", bound=Event)
I = TypeVar("I")  # noqa: E741


class StateMachine(Workflow, Machine[S, E, I]):
    """A state machine is a workflow that moves between states as events arrive and timers fire.

    Subclass `StateMachine[States, Events, Input]`, where `States` is an `Enum` and `Events` is a
    subclass of `Event`. Set `initial`, and write `define` in place of `run`. A run's result is the
    terminal state that it reaches. A machine takes the class keywords of `Workflow`, and may have
    state fields, signals, queries and `on_finished` too.

    Attributes:
        initial: The state in which each run begins.
        invalid_transition_policy: What an event with no handler does. The default,
            `LOG_AND_IGNORE`, logs a warning, and `THROW` fails the run.
        state_renames: A map from the old name of a state, which runs have stored, to its new one.
        event_renames: The same for events.
        input: The value with which the run was started.
        current_state: The state that the run is in, for handlers and hooks to read.
    """

    def run(self, input: I) -> S:
        """This stands for the event loop, whose result is the terminal state."""
        raise DefinitionError("A machine runs through its handle: X.handle(id).start(input).")

    @classmethod
    def handle(
        cls,
        id: str | None = None,
        **options: Unpack[HandleOptions],
    ) -> MachineHandle[Self, S, E, I]:
        """Return a handle on one run, with no I/O. It takes the options of `Workflow.handle`."""
        return MachineHandle(cls._machine(), id, start_options(**options))

    if TYPE_CHECKING:

        @classmethod
        def start_many(  # type: ignore[override]
            cls, inputs: Mapping[str, tuple[I]] | Iterable[tuple[I]], **options: Any
        ) -> list[MachineHandle[Self, S, E, I]]: ...

    @classmethod
    def validate(cls, input: I) -> None:
        """Check the machine that `define` describes for this input, as every start does.

        Raises:
            DefinitionError: The machine has problems, such as a dead end. The error lists them all.
        """
        cls._machine().check_start(cls._new_start(input))

    @classmethod
    def mermaid(cls, input: I) -> str:
        """Return a Mermaid diagram of the machine that `define` describes for this input."""
        definition = cls._machine()
        graph = definition.graph_for(cls._new_start(input))
        return diagrams.of_definition(definition, graph).mermaid()

    @classmethod
    def _new_start(cls, input: I) -> Start:
        definition = cls._machine()
        return definition.new_start(definition.signature.encode((input,), {}), at=0)

    @classmethod
    def _machine(cls) -> MachineDefinition:
        if not isinstance(cls.__skipper_definition__, MachineDefinition):
            raise DefinitionError(f"{cls.__name__} has no define method, so it is only a base.")
        return cls.__skipper_definition__

    @classmethod
    def __skipper_define__(cls, name: str, options: Options) -> Definition | None:
        if cls.define is Machine.define or vars(cls).get("__parameters__"):
            return None
        if cls.run is not StateMachine.run:
            raise DefinitionError(
                f"{name} has a run method, but a machine's run is its event loop."
            )
        return MachineDefinition(name, options, cls)
