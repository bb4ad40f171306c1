"""State machines, and handles on their runs."""

from collections.abc import Iterable, Mapping
from datetime import datetime
from enum import Enum
from functools import partial
from typing import TYPE_CHECKING, Any, Generic, Self, TypeVar, cast, overload

from skipper_celery.aio import AsyncHandle, AsyncReceipt, in_thread
from skipper_celery.handles import Handle, start_options
from skipper_celery.receipts import Receipt
from skipper_celery.workflows import Workflow
from skipper_engine.client import machine_history, machine_snapshot
from skipper_engine.client.machine_history import MachineHistory
from skipper_engine.client.machine_snapshot import Snapshot
from skipper_engine.clock import Duration
from skipper_engine.definitions.workflow import Definition, Options
from skipper_engine.errors import DefinitionError
from skipper_engine.history.documents import Start
from skipper_engine.machine import diagrams
from skipper_engine.machine.definition import Machine, MachineDefinition
from skipper_engine.machine.events import Event
from skipper_engine.machine.position import Position
from skipper_engine.machine.transitions import EventResult
from skipper_engine.store.rows import EVENT_MARK

S = TypeVar("S", bound=Enum)
E = TypeVar("E", bound=Event)
I = TypeVar("I")  # noqa: E741
M_co = TypeVar("M_co", covariant=True)


class AsyncMachineHandle(AsyncHandle[M_co], Generic[M_co, S, E, I]):
    @overload  # type: ignore[override]
    async def start(self, input: I) -> Self: ...

    @overload
    async def start(
        self: "AsyncMachineHandle[M_co, S, E, None]",
    ) -> "AsyncMachineHandle[M_co, S, E, None]": ...

    async def start(self, *args: Any, **kwargs: Any) -> Any:
        await in_thread(self.sync.start, *args, **kwargs)
        return self

    @overload  # type: ignore[override]
    async def start_inline(self, input: I) -> Self: ...

    @overload
    async def start_inline(
        self: "AsyncMachineHandle[M_co, S, E, None]",
    ) -> "AsyncMachineHandle[M_co, S, E, None]": ...

    async def start_inline(self, *args: Any, **kwargs: Any) -> Any:
        await in_thread(self.sync.start_inline, *args, **kwargs)
        return self

    async def send(self, event: E) -> AsyncReceipt[EventResult[S]]:
        return AsyncReceipt(await in_thread(self.sync.send, event))

    async def state(self) -> S:
        return cast(S, await in_thread(self.sync.state))

    async def is_terminal(self) -> bool:
        return bool(await in_thread(self.sync.is_terminal))

    async def snapshot(self) -> Snapshot[S, E]:
        return cast(Snapshot[S, E], await in_thread(self.sync.snapshot))

    async def mermaid(self) -> str:
        return str(await in_thread(self.sync.mermaid))


class MachineHandle(Handle[M_co], Generic[M_co, S, E, I]):
    @property
    def aio(self) -> AsyncMachineHandle[M_co, S, E, I]:
        return AsyncMachineHandle(self)

    @overload  # type: ignore[override]
    def start(self, input: I) -> Self: ...

    @overload
    def start(self: "MachineHandle[M_co, S, E, None]") -> "MachineHandle[M_co, S, E, None]": ...

    def start(self, *args: Any, **kwargs: Any) -> Any:
        """Validate the machine for this input, and store the run for a worker."""
        return self._start(args, kwargs, inline=False)

    @overload  # type: ignore[override]
    def start_inline(self, input: I) -> Self: ...

    @overload
    def start_inline(
        self: "MachineHandle[M_co, S, E, None]",
    ) -> "MachineHandle[M_co, S, E, None]": ...

    def start_inline(self, *args: Any, **kwargs: Any) -> Any:
        return self._start(args, kwargs, inline=True)

    def send(self, event: E) -> Receipt[EventResult[S]]:
        """Store an event. The receipt's `result()` has its outcome and the state it led to."""
        definition = self._machine("send")

        def mail() -> tuple[str, bytes]:
            name, stored = definition.vocabulary.encode(event)
            return EVENT_MARK + name, stored

        return self._post(definition, mail)

    def state(self) -> S:
        """As last saved. It reads one row, and replays nothing."""
        definition = self._machine("state")
        look = partial(machine_snapshot.current_state, definition=definition)
        return cast(S, self._read("state", look, definition.signature.result))

    def is_terminal(self) -> bool:
        here = Position.saved_in(self._fetch(self._host("is_terminal")).state)
        return here is not None and here.terminal

    def snapshot(self) -> Snapshot[S, E]:
        host = self._host("snapshot")
        run = self._fetch(host)
        return machine_history.snapshot(
            self._sender.reads(host.engine), run, self._machine("snapshot")
        )

    def chronicle(self) -> MachineHistory | None:
        """A snapshot to page through, which needs no code. None if the run is not a machine."""
        host = self._host("chronicle")
        return machine_history.for_display(self._sender.reads(host.engine), self._fetch(host))

    def mermaid(self) -> str:
        """A diagram of the transitions that this run has made."""
        return machine_history.diagram_of(self.snapshot()).mermaid()

    def _machine(self, call: str) -> MachineDefinition:
        definition = self._known_definition(call)
        if not isinstance(definition, MachineDefinition):
            raise DefinitionError(f"Run {self.id!r} is not a state machine.")
        return definition


class StateMachine(Workflow, Machine[S, E, I]):
    """Subclass `StateMachine[States, Events, Input]`, set `initial` and write `define`.

    It may also have state fields, signals, queries and `on_finished`, like any workflow.
    """

    def run(self, input: I) -> S:
        """The event loop. The result is the terminal state."""
        raise DefinitionError("A machine runs through its handle: X.handle(id).start(input).")

    @classmethod
    def handle(
        cls,
        id: str | None = None,
        *,
        queue: str | None = None,
        countdown: Duration | None = None,
        eta: datetime | None = None,
        timeout: Duration | None = None,
        tags: Mapping[str, str] | None = None,
        undo_with_parent: bool = True,
    ) -> MachineHandle[Self, S, E, I]:
        options = start_options(queue, countdown, eta, timeout, tags, undo_with_parent)
        return MachineHandle(cls._machine(), id, options)

    if TYPE_CHECKING:

        @classmethod
        def start_many(  # type: ignore[override]
            cls, inputs: Mapping[str, tuple[I]] | Iterable[tuple[I]], **options: Any
        ) -> list[MachineHandle[Self, S, E, I]]: ...

    @classmethod
    def validate(cls, input: I) -> None:
        """Raise one DefinitionError with all that is wrong with the machine for this input."""
        cls._machine().check_start(cls._new_start(input))

    @classmethod
    def mermaid(cls, input: I) -> str:
        """A diagram of the machine that `define` describes for this input."""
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
