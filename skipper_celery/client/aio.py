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
    """An async receipt has the calls of a `Receipt` as coroutines."""

    def __init__(self, receipt: Receipt[R_co]) -> None:
        self.sync = receipt
        self.run_id = receipt.run_id
        self.number = receipt.number

    @property
    def aio(self) -> Self:
        return self

    async def status(self) -> str:
        return await self.sync._sender.read(lambda: self.sync.status)

    async def result(self, timeout: Duration | None = None, *, withdraw: bool = False) -> R_co:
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
    """An async handle has the calls of a `Handle` as coroutines, for async views."""

    _workflow_type: W_co
    _entry_type: W_co

    def __init__(self, handle: "Handle[Any]") -> None:
        self.sync: Any = handle

    @property
    def id(self) -> str:
        return str(self.sync.id)

    @property
    def created(self) -> bool:
        return bool(self.sync.created)

    async def start(self: Starts[V, P], *args: P.args, **kwargs: P.kwargs) -> "AsyncHandle[V]":
        this = cast(AsyncHandle[V], self)
        return type(this)(await this._write(this.sync.start, *args, **kwargs))

    async def start_inline(
        self: Starts[V, P], *args: P.args, **kwargs: P.kwargs
    ) -> "AsyncHandle[V]":
        this = cast(AsyncHandle[V], self)
        return type(this)(await in_thread(this.sync.start_inline, *args, **kwargs))

    async def schedule(
        self: Starts[V, P], cron: Cron | str, /, *args: P.args, **kwargs: P.kwargs
    ) -> None:
        this = cast(AsyncHandle[V], self)
        await this._write(this.sync.schedule, cron, *args, **kwargs)

    async def unschedule(self) -> bool:
        return bool(await self._write(self.sync.unschedule))

    async def result(self: "AsyncHandle[Runs[..., R]]", timeout: Duration | None = None) -> R:
        host, interest = self.sync._host("result"), Interest(self.id, reading.has_stopped)
        return cast(R, await waiting.result_of(host, interest, self.sync.result, timeout))

    def stream(
        self, after: int | str | None = 0, *, timeout: Duration | None = None
    ) -> AsyncIterator[StreamItem]:
        host, reader = self.sync._reader(after)
        return waiting.async_stream(host, reader, timeout)

    async def signal(
        self: "AsyncHandle[V]",
        method: Callable[Concatenate[V, P], R] | str,
        /,
        *args: P.args,
        **kwargs: P.kwargs,
    ) -> AsyncReceipt[R]:
        return AsyncReceipt(await self._write(self.sync.signal, method, *args, **kwargs))

    async def query(
        self: "AsyncHandle[V]",
        method: Callable[Concatenate[V, P], R] | str,
        /,
        *args: P.args,
        **kwargs: P.kwargs,
    ) -> R:
        return cast(R, await self._read(self.sync.query, method, *args, **kwargs))

    async def cancel(
        self, reason: str = "", compensate: bool = True, *, force: bool = False
    ) -> None:
        await self._write(self.sync.cancel, reason, compensate, force=force)

    async def describe(self) -> RunInfo:
        return cast(RunInfo, await self._read(self.sync.describe))

    async def history(self) -> list[HistoryEntry]:
        return cast(list[HistoryEntry], await self._read(self.sync.history))

    async def fields(self) -> dict[str, Any]:
        return cast(dict[str, Any], await self._read(self.sync.fields))

    async def unused_signals(self) -> list[HistoryEntry]:
        return cast(list[HistoryEntry], await self._read(self.sync.unused_signals))

    async def retry(self, *, step: str | None = None) -> None:
        await in_thread(self.sync.retry, step=step)

    async def resolve(self, value: Any = None, *, step: str | None = None) -> None:
        await in_thread(self.sync.resolve, value, step=step)

    async def discard(self, signal: AsyncReceipt[Any] | Receipt[Any] | int) -> None:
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
        made = await in_thread(self.sync.rerun, *args, **kwargs)
        return made if isinstance(made, RerunPlan) else type(self)(made)

    def once(self, key: str) -> Self:
        return type(self)(self.sync.once(key))

    def early(self, keep_for: Duration) -> Self:
        return type(self)(self.sync.early(keep_for))

    def by(self, who: str) -> Self:
        return type(self)(self.sync.by(who))

    def using(self, session_or_connection: Any) -> Self:
        return type(self)(self.sync.using(session_or_connection))

    async def _write(self, call: Callable[..., R], /, *args: Any, **kwargs: Any) -> R:
        work = partial(call, *args, **kwargs)
        return cast(R, await self.sync._sender.write(self.sync._preferred, work))

    async def _read(self, call: Callable[..., R], /, *args: Any, **kwargs: Any) -> R:
        return cast(R, await self.sync._sender.read(partial(call, *args, **kwargs)))
