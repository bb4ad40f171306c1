"""This module waits for a run, in a thread or on an event loop, through the host's watcher."""

import asyncio
import concurrent.futures
import math
import time
from collections.abc import AsyncIterator, Callable, Iterator
from functools import partial
from typing import Any, TypeVar

from skipper_celery import hosts
from skipper_celery.hosts import Host
from skipper_engine.client import Interest, Reader, Sighting, StreamItem, Watcher, poll_pause
from skipper_engine.clock import SECOND, Duration, nanos

R = TypeVar("R")


async def in_thread(call: Callable[..., R], /, *args: Any, **kwargs: Any) -> R:
    return await hosts.nearest().framework.in_thread(partial(call, *args, **kwargs))


def wait_for(
    host: Host, interest: Interest, done: Callable[[], bool], timeout: Duration | None
) -> bool:
    """Wait until `done()` is true, and return whether it is.

    It is called whenever the watcher sees a change that `interest` cares for, and at the timeout.
    """
    if (watcher := host.watcher) is None:
        return host.wait_for(done, _in_nanos(timeout))
    deadline = _deadline(timeout)
    while _sighting(watcher, interest, deadline):
        if done():
            return True
    return done()


async def result_of(
    host: Host, interest: Interest, result: Callable[[float], R], timeout: Duration | None
) -> R:
    """Wait for a result from the loop, so that the wait holds no thread and can be cancelled."""
    deadline = _deadline(timeout)
    while True:
        try:
            return await in_thread(result, 0)
        except TimeoutError:
            if time.monotonic() >= deadline or hosts.harnesses:
                raise
        await _async_sighting(host, interest, deadline)


def stream(host: Host, reader: Reader, timeout: Duration | None) -> Iterator[StreamItem]:
    """Return the items. The first are read at once, so that a missing run raises here."""
    _deadline(timeout)  # to refuse a bad timeout now, and not at the first wait
    first = reader.read(host.engine.store)

    def items() -> Iterator[StreamItem]:
        yield from first
        while not reader.is_over:
            if reader.is_behind or (watcher := host.watcher) is None:
                yield from _polled(host, reader, timeout)
            elif seen := _sighting(watcher, reader.interest(), _deadline(timeout)):
                yield from reader.take(seen)
            else:
                yield from _polled(host, reader, 0)

    return items()


async def async_stream(
    host: Host, reader: Reader, timeout: Duration | None
) -> AsyncIterator[StreamItem]:
    deadline = _deadline(timeout)
    items = await in_thread(lambda: reader.read(host.engine.store))
    while True:
        for item in items:
            yield item
        if reader.is_over:
            return
        deadline = _deadline(timeout) if items else deadline
        is_to_wait = not (reader.is_behind or hosts.harnesses)
        if is_to_wait and (seen := await _async_sighting(host, reader.interest(), deadline)):
            items = reader.take(seen)
            continue
        try:
            items = await in_thread(_polled, host, reader, 0)
        except TimeoutError:
            if time.monotonic() >= deadline or hosts.harnesses:
                raise
            items = []


def _polled(host: Host, reader: Reader, timeout: Duration | None) -> list[StreamItem]:
    """Wait for the next items by querying for them, without the watcher."""
    items: list[StreamItem] = []

    def has_news() -> bool:
        items.extend(reader.read(host.engine.store))
        return bool(items) or reader.is_over

    if not host.wait_for(has_news, _in_nanos(timeout)):
        raise TimeoutError(f"Run {reader.id!r} has not ended, and has emitted nothing more.")
    return items


def _in_nanos(timeout: Duration | None) -> int | None:
    return None if timeout is None else nanos("timeout", timeout)


def _deadline(timeout: Duration | None) -> float:
    return math.inf if timeout is None else time.monotonic() + nanos("timeout", timeout) / SECOND


def _left(deadline: float) -> float | None:
    return None if deadline == math.inf else min(deadline - time.monotonic(), 2**31)


def _sighting(watcher: Watcher, interest: Interest, deadline: float) -> Sighting | None:
    """Wait for the watcher to see a change. Return None if the deadline comes first."""
    if time.monotonic() >= deadline:
        return None
    told = watcher.watch(interest)
    try:
        return told.result() if concurrent.futures.wait([told], _left(deadline)).done else None
    finally:
        told.cancel()


async def _async_sighting(host: Host, interest: Interest, deadline: float) -> Sighting | None:
    """Await a change, like `_sighting`. With no watcher, only pause before the caller polls."""
    if (watcher := host.watcher) is None:
        pause = poll_pause(time.monotonic() - interest.since)
        await asyncio.sleep(min(pause, deadline - time.monotonic()))
        return None
    told = asyncio.wrap_future(watcher.watch(interest))
    try:
        done, _ = await asyncio.wait([told], timeout=_left(deadline))
        return told.result() if done else None
    finally:
        told.cancel()
