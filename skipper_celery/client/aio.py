"""This module offers a handle's calls as coroutines. Their database work is done in a thread."""

import asyncio
import time
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, Concatenate, Generic, ParamSpec, Self, TypeVar, cast

from skipper_celery import hosts
from skipper_celery.client.protocols import Runs, Starts
from skipper_celery.client.receipts import Receipt
from skipper_engine.client import HistoryEntry, RunInfo
from skipper_engine.clock import SECOND, Duration, nanos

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

    async def status(self) -> str:
        return await in_thread(lambda: self.sync.status)

    async def result(self, timeout: Duration | None = None) -> R_co:
        return await _waited(self.sync.result, timeout)


class AsyncHandle(Generic[W_co]):
    """An async handle has the calls of a `Handle` as coroutines, for async views."""

    _workflow_type: W_co
    _entry_type: W_co

    def __init__(self, handle: "Handle[Any]") -> None:
        self.sync: Any = handle

    @property
    def id(self) -> str:
        return str(self.sync.id)

    async def start(self: Starts[V, P], *args: P.args, **kwargs: P.kwargs) -> "AsyncHandle[V]":
        this = cast(AsyncHandle[V], self)
        await in_thread(this.sync.start, *args, **kwargs)
        return this

    async def start_inline(
        self: Starts[V, P], *args: P.args, **kwargs: P.kwargs
    ) -> "AsyncHandle[V]":
        this = cast(AsyncHandle[V], self)
        await in_thread(this.sync.start_inline, *args, **kwargs)
        return this

    async def result(self: "AsyncHandle[Runs[..., R]]", timeout: Duration | None = None) -> R:
        return cast(R, await _waited(self.sync.result, timeout))

    async def signal(
        self: "AsyncHandle[V]",
        method: Callable[Concatenate[V, P], R] | str,
        /,
        *args: P.args,
        **kwargs: P.kwargs,
    ) -> AsyncReceipt[R]:
        return AsyncReceipt(await in_thread(self.sync.signal, method, *args, **kwargs))

    async def query(
        self: "AsyncHandle[V]",
        method: Callable[Concatenate[V, P], R] | str,
        /,
        *args: P.args,
        **kwargs: P.kwargs,
    ) -> R:
        return cast(R, await in_thread(self.sync.query, method, *args, **kwargs))

    async def cancel(
        self, reason: str = "", compensate: bool = True, *, force: bool = False
    ) -> None:
        await in_thread(self.sync.cancel, reason, compensate, force=force)

    async def describe(self) -> RunInfo:
        return cast(RunInfo, await in_thread(self.sync.describe))

    async def history(self) -> list[HistoryEntry]:
        return cast(list[HistoryEntry], await in_thread(self.sync.history))

    async def fields(self) -> dict[str, Any]:
        return cast(dict[str, Any], await in_thread(self.sync.fields))

    async def unused_signals(self) -> list[HistoryEntry]:
        return cast(list[HistoryEntry], await in_thread(self.sync.unused_signals))

    async def retry(self, *, step: str | None = None) -> None:
        await in_thread(self.sync.retry, step=step)

    async def resolve(self, value: Any = None, *, step: str | None = None) -> None:
        await in_thread(self.sync.resolve, value, step=step)

    async def discard(self, signal: AsyncReceipt[Any] | Receipt[Any] | int) -> None:
        await in_thread(self.sync.discard, getattr(signal, "sync", signal))

    def once(self, key: str) -> Self:
        return type(self)(self.sync.once(key))

    def by(self, who: str) -> Self:
        return type(self)(self.sync.by(who))


async def in_thread(call: Callable[..., R], /, *args: Any, **kwargs: Any) -> R:
    return await hosts.nearest().framework.in_thread(partial(call, *args, **kwargs))


async def _waited(result: Callable[[float], R], timeout: Duration | None) -> R:
    """Poll for a result from the loop, so that the wait holds no thread and can be cancelled."""
    began = time.monotonic()
    limit = float("inf") if timeout is None else nanos("timeout", timeout) / SECOND
    while True:
        try:
            return await in_thread(result, 0)
        except TimeoutError:
            waited = time.monotonic() - began
            if waited >= limit or hosts.harnesses:
                raise
        await asyncio.sleep(min(hosts.poll_pause(waited), limit - waited))
