"""Runs all async actions of a process on one event loop.

Clients and engines bind themselves to the loop that first uses them, so one that a module holds
only works if the loop lasts. Its thread starts with the first coroutine.
"""

import asyncio
import socket
import sys
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from contextvars import ContextVar
from functools import partial
from importlib import import_module
from typing import Any

from skipper_engine import clock, forks
from skipper_engine.errors import DefinitionError

# How long a caller that is interrupted waits for its coroutine to clean up.
_CLEANUP_SECONDS = 5
# How many coroutines lead to this one, each waiting for the next in a thread.
_nesting = ContextVar("skipper_nesting", default=0)
_threads: ContextVar[set[Future[Any]] | None] = ContextVar("skipper_threads", default=None)
_thread = threading.local()


class _NestedPools(ThreadPoolExecutor):
    """The loop's threads. Each depth has a pool, so that callers can't starve their callees."""

    def __init__(self) -> None:
        super().__init__(1)
        self._pools: dict[int, ThreadPoolExecutor] = {}

    def submit(self, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        started = self._start(partial(fn, *args, **kwargs))
        if (threads := _threads.get()) is not None:
            threads.add(started)
            started.add_done_callback(threads.discard)
        return started

    def _start(self, fn: Callable[[], Any]) -> Future[Any]:
        nesting = _nesting.get()
        mark = partial(setattr, _thread, "nesting", nesting + 1)
        if is_green():
            return _in_a_greenlet(mark, fn)
        if nesting not in self._pools:
            self._pools[nesting] = ThreadPoolExecutor(None, "skipper-loop", mark)
        return self._pools[nesting].submit(fn)


class _Shared(forks.Forkable):
    def __init__(self) -> None:
        self.loop: asyncio.AbstractEventLoop | None = None
        self.after_fork()
        forks.watch(self)

    def started(self) -> asyncio.AbstractEventLoop:
        with self._lock:
            if self.loop is None:
                self.loop = _start_loop()
            return self.loop

    def after_fork(self) -> None:
        if self.loop:
            forks.inherited.append(self.loop)
        self.loop, self._lock = None, threading.Lock()
        self.turnstile = threading.Lock()


_shared = _Shared()
shared_loop = _shared.started


def run(coroutine: Coroutine[Any, Any, Any]) -> Any:
    """Runs a coroutine in a copy of the caller's context, and waits. An interrupt cancels it."""
    _refuse_on_the_loop(coroutine)
    running = Running(coroutine)
    outcome: Future[Any] = Future()
    nesting = getattr(_thread, "nesting", 0)

    async def settle() -> None:
        _nesting.set(nesting)
        try:
            outcome.set_result(await running.to_its_end())
        except BaseException as error:
            outcome.set_exception(error)

    try:
        asyncio.run_coroutine_threadsafe(settle(), shared_loop())
        _wait_for(outcome)
    except BaseException:
        running.cancel()
        _wait_for(outcome, _CLEANUP_SECONDS)
        raise
    return outcome.result()


def run_alone(coroutine: Coroutine[Any, Any, Any]) -> Any:
    """Runs a coroutine that blocks in a transaction. Two at once could deadlock the loop."""
    _refuse_on_the_loop(coroutine)
    with _shared.turnstile:
        return run(coroutine)


class Running:
    """A coroutine that another thread can cancel, whether or not it has begun."""

    def __init__(self, coroutine: Coroutine[Any, Any, Any]) -> None:
        self._coroutine = coroutine
        self._task: asyncio.Task[Any] | None = None
        self._is_cancelled = False

    async def to_its_end(self) -> Any:
        self._task = asyncio.current_task()
        if self._is_cancelled:
            self._coroutine.close()
            raise asyncio.CancelledError
        return await self._coroutine

    def cancel(self) -> None:
        self._is_cancelled = True
        if self._task:
            self._task.get_loop().call_soon_threadsafe(self._task.cancel)


def track_threads() -> set[Future[Any]]:
    """Gives a set that from now on holds the calling task's unfinished calls in threads."""
    _threads.set(threads := set[Future[Any]]())
    return threads


def running_loop() -> asyncio.AbstractEventLoop | None:
    try:
        return asyncio.get_running_loop()
    except RuntimeError:
        return None


def is_green() -> bool:
    monkey = sys.modules.get("gevent.monkey")
    return bool(monkey and monkey.is_module_patched("threading"))


def _refuse_on_the_loop(coroutine: Coroutine[Any, Any, Any]) -> None:
    """Refuses a wait that would stop the loop. A second loop would break this one's clients."""
    # Under gevent the loop's threads are greenlets, for which it counts as running too.
    if _shared.loop and running_loop() is _shared.loop and not hasattr(_thread, "nesting"):
        coroutine.close()
        name = getattr(coroutine, "__name__", "the_action")
        raise DefinitionError(
            f"An async action called the async action {name}, and such a call is synchronous. "
            f"Write `await asyncio.to_thread({name}, ...)`, or await a plain coroutine function."
        )


def _in_a_greenlet(prepare: Callable[[], None], fn: Callable[[], Any]) -> Future[Any]:
    """Spawns `fn`. A pool's threads would be greenlets too, which can't be joined at exit."""
    outcome: Future[Any] = Future()

    def call() -> None:
        if outcome.set_running_or_notify_cancel():
            prepare()
            clock.settle(outcome, fn)

    import_module("gevent").spawn(call)
    return outcome


def _start_loop() -> asyncio.AbstractEventLoop:
    made: Future[asyncio.AbstractEventLoop] = Future()

    def serve() -> None:
        loop = asyncio.new_event_loop()
        loop.set_default_executor(_NestedPools())
        made.set_result(loop)
        while True:
            # A task that an action has left behind can raise these through the loop.
            with suppress(SystemExit, KeyboardInterrupt):
                loop.run_forever()

    if is_green():  # a loop in a greenlet would count as running for every other greenlet
        import_module("gevent.monkey").get_original("_thread", "start_new_thread")(serve, ())
    else:
        threading.Thread(target=serve, name="skipper-loop", daemon=True).start()
    _wait_for(made)
    return made.result()


def _wait_for(outcome: Future[Any], timeout: float | None = None) -> None:
    if not is_green():
        wait([outcome], timeout)
        return
    # A socket is what another native thread can safely wake a greenlet with.
    ours, theirs = socket.socketpair()
    with ours, suppress(TimeoutError):
        descriptor = theirs.detach()
        outcome.add_done_callback(lambda _: socket.close(descriptor))
        ours.settimeout(timeout)
        ours.recv(1)
