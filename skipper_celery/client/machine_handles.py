"""A machine's handle adds events, states and diagrams to the calls of an ordinary one."""

from enum import Enum
from functools import partial
from typing import Any, Generic, Self, TypeVar, cast, overload

from skipper_celery.client.aio import AsyncHandle, AsyncReceipt
from skipper_celery.client.handles import Handle
from skipper_celery.client.receipts import Receipt
from skipper_celery.client.waiting import in_thread
from skipper_engine.client import MachineHistory, Snapshot, current_state, machine_history
from skipper_engine.errors import DefinitionError
from skipper_engine.machine import Event, EventResult, MachineDefinition, Position
from skipper_engine.store import EVENT_MARK

S = TypeVar("S", bound=Enum)
E = TypeVar("E", bound=Event)
I = TypeVar("I")  # noqa: E741
M_co = TypeVar("M_co", covariant=True)


class AsyncMachineHandle(AsyncHandle[M_co], Generic[M_co, S, E, I]):
    """An async machine handle, from `handle.aio`, has a `MachineHandle`'s calls as coroutines."""

    @overload  # type: ignore[override]
    async def start(self, input: I) -> Self: ...

    @overload
    async def start(
        self: "AsyncMachineHandle[M_co, S, E, None]",
    ) -> "AsyncMachineHandle[M_co, S, E, None]": ...

    async def start(self, *args: Any, **kwargs: Any) -> Any:
        """Validate the machine and store its run for a worker, like `MachineHandle.start`."""
        return type(self)(await self._write(self.sync.start, *args, **kwargs))

    @overload  # type: ignore[override]
    async def start_inline(self, input: I) -> Self: ...

    @overload
    async def start_inline(
        self: "AsyncMachineHandle[M_co, S, E, None]",
    ) -> "AsyncMachineHandle[M_co, S, E, None]": ...

    async def start_inline(self, *args: Any, **kwargs: Any) -> Any:
        """Start the run and execute it in this process, like `MachineHandle.start_inline`."""
        return type(self)(await in_thread(self.sync.start_inline, *args, **kwargs))

    async def send(self, event: E) -> AsyncReceipt[EventResult[S]]:
        """Send the machine an event, and return a receipt, like `MachineHandle.send`."""
        return AsyncReceipt(await self._write(self.sync.send, event))

    async def state(self) -> S:
        """Return the machine's state as it was last saved."""
        return cast(S, await self._read(self.sync.state))

    async def is_terminal(self) -> bool:
        """Return whether the state that was last saved is a terminal one."""
        return bool(await self._read(self.sync.is_terminal))

    async def snapshot(self) -> Snapshot[S, E]:
        """Return the machine's state, its pending timers, and its past states and events."""
        return cast(Snapshot[S, E], await self._read(self.sync.snapshot))

    async def mermaid(self) -> str:
        """Return a Mermaid diagram of the transitions that this run has made."""
        return str(await self._read(self.sync.mermaid))


class MachineHandle(Handle[M_co], Generic[M_co, S, E, I]):
    """A machine handle sends events to one run of a state machine, and reads its state.

    It also has all the calls of a `Handle`. Besides those that workflow code may make on any
    handle, it may call `send` and `state`.
    """

    @property
    def aio(self) -> AsyncMachineHandle[M_co, S, E, I]:
        """This is the same handle with coroutines for its calls, for async views."""
        return AsyncMachineHandle(self)

    @overload  # type: ignore[override]
    def start(self, input: I) -> Self: ...

    @overload
    def start(self: "MachineHandle[M_co, S, E, None]") -> "MachineHandle[M_co, S, E, None]": ...

    def start(self, *args: Any, **kwargs: Any) -> Any:
        """Store the run for a worker, like `Handle.start`. Leave `input` out if its type is `None`.

        Raises:
            DefinitionError: The machine that `define` describes for this input is not valid.
            RunConflict: The id is taken by another workflow, or by a run with other input.
        """
        return self._start(args, kwargs, inline=False)

    @overload  # type: ignore[override]
    def start_inline(self, input: I) -> Self: ...

    @overload
    def start_inline(
        self: "MachineHandle[M_co, S, E, None]",
    ) -> "MachineHandle[M_co, S, E, None]": ...

    def start_inline(self, *args: Any, **kwargs: Any) -> Any:
        """Start the run like `start`, but execute it in this process until it ends or must wait."""
        return self._start(args, kwargs, inline=True)

    def send(self, event: E) -> Receipt[EventResult[S]]:
        """Send the machine an event, and return a receipt as soon as that is stored.

        The receipt's `result()` has the event's `outcome`, and the `state` that it led to. `once`,
        `early`, `by` and `using` apply to an event as to a signal.

        Raises:
            ArgumentError: The event is not one of this machine's.
            RunFinished: The run has ended.
        """
        definition = self._machine("send")

        def mail() -> tuple[str, bytes]:
            name, stored = definition.vocabulary.encode(event)
            return EVENT_MARK + name, stored

        return self._post(definition, mail)

    def state(self) -> S:
        """Return the machine's state as it was last saved, or `initial` if it has not begun."""
        definition = self._machine("state")
        look = partial(current_state, definition=definition)
        return cast(S, self._read("state", look, definition.signature.result))

    def is_terminal(self) -> bool:
        """Return whether the state that was last saved is a terminal one.

        That state's entry hooks may still fail. Only `result()` says that the run has completed.
        """
        here = Position.saved_in(self._fetch(self._host("is_terminal")).state)
        return here is not None and here.terminal

    def snapshot(self) -> Snapshot[S, E]:
        """Return the machine's state, its pending timers, and its past states and events."""
        host = self._host("snapshot")
        run = self._fetch(host)
        return machine_history.snapshot(
            self._sender.reads(host.engine), run, self._machine("snapshot")
        )

    def chronicle(self) -> MachineHistory | None:
        """Return the history for paging, or None if the run is no machine. It needs no code."""
        host = self._host("chronicle")
        return machine_history.for_display(self._sender.reads(host.engine), self._fetch(host))

    def mermaid(self) -> str:
        """Return a Mermaid diagram of the transitions that this run has made."""
        return machine_history.diagram_of(self.snapshot()).mermaid()

    def _machine(self, call: str) -> MachineDefinition:
        definition = self._known_definition(call)
        if not isinstance(definition, MachineDefinition):
            raise DefinitionError(f"Run {self.id!r} is not a state machine.")
        return definition
