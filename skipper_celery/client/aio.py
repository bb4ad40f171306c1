"""This module offers a handle's calls as coroutines. Their database work is done in a thread.

With an async session or connection, it is done on that instead.
"""

from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from functools import partial
from typing import (
    TYPE_CHECKING,
    Any,
    Concatenate,
    Generic,
    Literal,
    ParamSpec,
    Self,
    TypeVar,
    cast,
    overload,
)

from skipper_celery import hosts
from skipper_celery.client import waiting
from skipper_celery.client.protocols import Runs, Starts
from skipper_celery.client.receipts import Receipt
from skipper_celery.client.waiting import in_thread
from skipper_engine.client import HistoryEntry, Interest, RerunPlan, RunInfo, StreamItem
from skipper_engine.clock import Duration
from skipper_engine.definitions import Cron
from skipper_engine.errors import Rejected, RunBlocked
from skipper_engine.runs import reading

if TYPE_CHECKING:
    from skipper_celery.client.handles import Handle

P = ParamSpec("P")
R = TypeVar("R")
V = TypeVar("V")
R_co = TypeVar("R_co", covariant=True)
W_co = TypeVar("W_co", covariant=True)


class AsyncReceipt(Generic[R_co]):
    """An async receipt has the calls of a `Receipt` as coroutines.

    An async handle's `signal` and `send` return one, and so does `receipt.aio`.

    Attributes:
        run_id: The id of the run that gets the signal.
        number: The signal's number within that run, which `discard` takes.
    """

    def __init__(self, receipt: Receipt[R_co]) -> None:
        self.sync = receipt
        self.run_id = receipt.run_id
        self.number = receipt.number

    @property
    def aio(self) -> Self:
        """This is the receipt itself, which is already async."""
        return self

    async def status(self) -> str:
        """Return what has become of the signal, like `Receipt.status`."""
        return await self.sync._sender.read(lambda: self.sync.status)

    async def result(self, timeout: Duration | None = None, *, withdraw: bool = False) -> R_co:
        """Wait for the handler's value, like `Receipt.result`. The wait holds no thread."""
        receipt = self.sync
        if withdraw and timeout is None:
            return await in_thread(receipt.result, withdraw=True)  # which says what is wrong
        host = hosts.current(receipt._host)
        wait = partial(waiting.result_of, host, receipt._interest(), receipt.result)
        if not withdraw:
            return await wait(timeout)
        with suppress(TimeoutError, RunBlocked, Rejected):
            return await wait(timeout)
        await in_thread(receipt._withdraw, host)
        with suppress(TimeoutError, RunBlocked, Rejected):  # a machine may have begun on its event
            await wait(None)
        return await in_thread(receipt.result, 0, withdraw=True)


class AsyncHandle(Generic[W_co]):
    """An async handle, from `handle.aio`, has the calls of a `Handle` as coroutines.

    They take the same arguments and raise the same errors. `once`, `early`, `by` and `using` do no
    I/O, so they are not awaited.
    """

    _workflow_type: W_co
    _entry_type: W_co

    def __init__(self, handle: "Handle[Any]") -> None:
        self.sync: Any = handle

    @property
    def id(self) -> str:
        """This is the run's id."""
        return str(self.sync.id)

    @property
    def created(self) -> bool:
        """On the handle that a start or a rerun returns, this says whether that made the run."""
        return bool(self.sync.created)

    async def start(self: Starts[V, P], *args: P.args, **kwargs: P.kwargs) -> "AsyncHandle[V]":
        """Store the run for a worker to execute, and return its handle, like `Handle.start`."""
        this = cast(AsyncHandle[V], self)
        return type(this)(await this._write(this.sync.start, *args, **kwargs))

    async def start_inline(
        self: Starts[V, P], *args: P.args, **kwargs: P.kwargs
    ) -> "AsyncHandle[V]":
        """Start the run and execute it in this process, like `Handle.start_inline`."""
        this = cast(AsyncHandle[V], self)
        return type(this)(await in_thread(this.sync.start_inline, *args, **kwargs))

    async def schedule(
        self: Starts[V, P], cron: Cron | str, /, *args: P.args, **kwargs: P.kwargs
    ) -> None:
        """Make or change the schedule with this id, like `Handle.schedule`."""
        this = cast(AsyncHandle[V], self)
        await this._write(this.sync.schedule, cron, *args, **kwargs)

    async def unschedule(self) -> bool:
        """Delete the schedule with this id, and return whether there was one."""
        return bool(await self._write(self.sync.unschedule))

    async def result(self: "AsyncHandle[Runs[..., R]]", timeout: Duration | None = None) -> R:
        """Wait for what the workflow returns, like `Handle.result`. The wait holds no thread."""
        host, interest = self.sync._host("result"), Interest(self.id, reading.has_stopped)
        return cast(R, await waiting.result_of(host, interest, self.sync.result, timeout))

    def stream(
        self, after: int | str | None = 0, *, timeout: Duration | None = None
    ) -> AsyncIterator[StreamItem]:
        """Return what the run emits, like `Handle.stream`. Use `async for` on it, not `await`."""
        host, reader = self.sync._reader(after)
        return waiting.async_stream(host, reader, timeout)

    async def signal(
        self: "AsyncHandle[V]",
        method: Callable[Concatenate[V, P], R] | str,
        /,
        *args: P.args,
        **kwargs: P.kwargs,
    ) -> AsyncReceipt[R]:
        """Send the run a signal, and return a receipt, like `Handle.signal`."""
        return AsyncReceipt(await self._write(self.sync.signal, method, *args, **kwargs))

    async def query(
        self: "AsyncHandle[V]",
        method: Callable[Concatenate[V, P], R] | str,
        /,
        *args: P.args,
        **kwargs: P.kwargs,
    ) -> R:
        """Call a query on the run's saved state fields, like `Handle.query`."""
        return cast(R, await self._read(self.sync.query, method, *args, **kwargs))

    async def cancel(
        self, reason: str = "", compensate: bool = True, *, force: bool = False
    ) -> None:
        """Ask the run to stop and to undo its actions, like `Handle.cancel`."""
        await self._write(self.sync.cancel, reason, compensate, force=force)

    async def describe(self) -> RunInfo:
        """Return the run as it stands now: its status, the reason for that, its input and so on."""
        return cast(RunInfo, await self._read(self.sync.describe))

    async def history(self) -> list[HistoryEntry]:
        """Return the run's attempts of actions, waits, signals and undos, in order."""
        return cast(list[HistoryEntry], await self._read(self.sync.history))

    async def fields(self) -> dict[str, Any]:
        """Return the saved state fields by name, like `Handle.fields`."""
        return cast(dict[str, Any], await self._read(self.sync.fields))

    async def unused_signals(self) -> list[HistoryEntry]:
        """Return the signals and events that the run has not applied, even if it has ended."""
        return cast(list[HistoryEntry], await self._read(self.sync.unused_signals))

    async def retry(self, *, step: str | None = None) -> None:
        """Have a blocked or retrying run try again now, like `Handle.retry`."""
        await in_thread(self.sync.retry, step=step)

    async def resolve(self, value: Any = None, *, step: str | None = None) -> None:
        """Record `value` as the result of the stuck action, like `Handle.resolve`."""
        await in_thread(self.sync.resolve, value, step=step)

    async def discard(self, signal: AsyncReceipt[Any] | Receipt[Any] | int) -> None:
        """Drop a signal that the run has not applied, like `Handle.discard`."""
        await in_thread(self.sync.discard, getattr(signal, "sync", signal))

    @overload
    async def rerun(
        self,
        from_step: object = None,
        id: str | None = None,
        *,
        resend: bool = False,
        dry_run: Literal[False] = False,
    ) -> Self: ...

    @overload
    async def rerun(
        self,
        from_step: object = None,
        id: str | None = None,
        *,
        resend: bool = False,
        dry_run: Literal[True],
    ) -> RerunPlan: ...

    async def rerun(self, *args: Any, **kwargs: Any) -> Self | RerunPlan:
        """Make a new run from this ended one, like `Handle.rerun`."""
        made = await in_thread(self.sync.rerun, *args, **kwargs)
        return made if isinstance(made, RerunPlan) else type(self)(made)

    def once(self, key: str) -> Self:
        """Return a handle whose signal is delivered only once for `key`, like `Handle.once`."""
        return type(self)(self.sync.once(key))

    def early(self, keep_for: Duration) -> Self:
        """Return a handle whose signal waits for the run to be started, like `Handle.early`."""
        return type(self)(self.sync.early(keep_for))

    def by(self, who: str) -> Self:
        """Return a handle whose signals, cancels and repairs the history credits to `who`."""
        return type(self)(self.sync.by(who))

    def using(self, session_or_connection: Any) -> Self:
        """Return a handle that joins the transaction of an `AsyncSession` or an `AsyncConnection`.

        It also takes the plain kinds, like `Handle.using`.
        """
        return type(self)(self.sync.using(session_or_connection))

    async def _write(self, call: Callable[..., R], /, *args: Any, **kwargs: Any) -> R:
        work = partial(call, *args, **kwargs)
        return cast(R, await self.sync._sender.write(self.sync._preferred, work))

    async def _read(self, call: Callable[..., R], /, *args: Any, **kwargs: Any) -> R:
        return cast(R, await self.sync._sender.read(partial(call, *args, **kwargs)))
