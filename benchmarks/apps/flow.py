"""Limits, schedules and crowds on Skipper."""

import time

import skipper_celery as sk
from benchmarks.apps.common import YEAR, act
from benchmarks.apps.on_skipper import (
    app,
    immediate,
    results,
    send_ordinary_task,
    skipper,
    start_each,
    sweep,
)

__all__ = ["app", "results", "send_ordinary_task", "start_each", "sweep"]

RATE = 100
provider = sk.Limit("provider", rate=RATE, per=1, share="tenant")


@sk.action(limits=[provider])
def fetch(tenant: str, slot: int) -> int:
    return act(slot)["slot"]


@sk.workflow
def page(tenant: str, slot: int) -> int:
    return fetch(tenant, slot)


@sk.workflow(limits=[sk.Limit("door", concurrency=1)])
def queued() -> None:
    sk.sleep(YEAR)


def start_pages(tenant, slots):
    return [run.id for run in page.start_many([(tenant, slot) for slot in slots])]


def set_rate(rate, per):
    skipper.set_limit(provider, rate=rate, per=per)


def waiting():
    return sum(limit.waiting for limit in skipper.limits())


def queue_up(count):
    queued.handle().start_inline()
    for _ in range(count):
        queued.handle().start_inline()


def make_schedules(count):
    for number in range(count):
        immediate.handle(f"schedule-{number}").schedule("0 0 29 2 *", 0, 0)


def start_crowd(count):
    immediate.start_many([(0, 0)] * count)


def start_after(slot, seconds):
    """Gives when the run is to begin."""
    immediate.handle(countdown=seconds).start(slot, 1)
    return time.monotonic() + seconds


def count_pending():
    return skipper.runs(status="PENDING").count()
