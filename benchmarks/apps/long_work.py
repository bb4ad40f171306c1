"""Long and parallel work on Skipper: tokens, progress, transcripts and branches."""

import asyncio
import os
import time

import sqlalchemy as sa

import skipper_celery as sk
from benchmarks.apps.common import YEAR
from benchmarks.apps.on_skipper import app, skipper, work

__all__ = ["app"]

TOKENS_A_SECOND = 200


@sk.action
def speak(tokens: int) -> None:
    began = time.monotonic()
    for number in range(tokens):
        time.sleep(max(began + number / TOKENS_A_SECOND - time.monotonic(), 0))
        sk.emit(time.monotonic())


@sk.workflow
def speech(tokens: int) -> None:
    speak(tokens)


@sk.workflow
def silence() -> None:
    sk.sleep(YEAR)


@sk.action
def grind() -> tuple[int, float]:
    began, calls = time.monotonic(), 0
    try:
        while True:
            sk.progress(time.monotonic())
            calls += 1
    except sk.Cancelled:
        return calls, time.monotonic() - began


@sk.workflow
def export() -> tuple[int, float]:
    return grind()


@sk.action
def reply(transcript: list[str]) -> str:
    return os.urandom(512).hex()


@sk.workflow
def conversation(steps: int) -> int:
    transcript = []
    for _ in range(steps):
        transcript.append(reply(transcript))
    return len(transcript)


@sk.workflow
def fan(slots: list[int], limit: int | None) -> int:
    def leg(first, second):
        return work(first)["slot"] + work(second)["slot"]

    legs = (sk.spawn(leg, *pair) for pair in zip(slots[::2], slots[1::2], strict=True))
    return sum(future.result() for future in sk.as_completed(legs, limit))


def listen(tokens, idle):
    """Each token's delay, and this process's queries a second, while `idle` others wait too."""
    parked = [silence.handle().start_inline() for _ in range(idle)]
    queries = []

    def count(*_):
        queries.append(time.monotonic())

    async def wait(number, run):
        await (anext(run.aio.stream()) if number % 2 else run.aio.result())

    async def main():
        waits = [asyncio.create_task(wait(*each)) for each in enumerate(parked)]
        while len(skipper.watcher._waiting) < idle:
            await asyncio.sleep(0.1)
        run, began = await speech.handle().aio.start(tokens), time.monotonic()
        sa.event.listen(engine, "before_cursor_execute", count)
        delays = [1000 * (time.monotonic() - item.value) async for item in run.stream()]
        sa.event.remove(engine, "before_cursor_execute", count)
        assert not any(task.done() for task in waits)
        return delays, len(queries) / (time.monotonic() - began)

    engine = skipper.engine.store.database.engine
    return asyncio.run(main())


def interrupt(seconds):
    """Microseconds for a report, seconds from the cancel to the end, and the stalest report."""
    run, ages = export.handle().start(), []
    while run.describe().progress is None:
        time.sleep(0.02)
    until = time.monotonic() + seconds
    while time.monotonic() < until:
        ages.append(-run.describe().progress + time.monotonic())
        time.sleep(0.02)
    cancelled = time.monotonic()
    run.cancel()
    calls, took = run.result(60)  # the action has returned, so the cancel is too late
    return 1e6 * took / calls, time.monotonic() - cancelled, max(ages)


def converse(steps):
    """The bytes that a conversation has stored."""
    run = conversation.handle().start_inline(steps)
    assert run.result(600) == steps
    row = skipper.engine.store.runs.get(run.id)
    return sum(map(len, [row.start, row.history, *skipper.engine.store.runs.segments(row)]))


def fan_out(slots, limit):
    return fan.handle().start(list(slots), limit).result(600)
