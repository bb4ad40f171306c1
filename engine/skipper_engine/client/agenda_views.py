"""Describes schedules and early signals to people."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import datetime
from itertools import islice
from typing import Any

from skipper_engine.client import scheduling
from skipper_engine.client.views import shown_arguments, shown_time
from skipper_engine.clock import to_datetime
from skipper_engine.runs.plans import Plan, run_id
from skipper_engine.runs.reading import signature_of
from skipper_engine.runs.ticking import LONGEST_RETRY
from skipper_engine.store.agenda import Entry, EntryKind
from skipper_engine.store.rows import EARLY, EVENT_MARK
from skipper_engine.store.store import Store, Tables

_CHECKED = 200
_NAMED = 20


@dataclass(frozen=True)
class Skip:
    """A stretch of ticks that were skipped for one cause."""

    first: datetime
    last: datetime
    count: int
    # It is "missed", "overlap", "queue full" or "paused".
    cause: str


@dataclass(frozen=True)
class ScheduleInfo:
    """A description of one schedule, as it was when it was read."""

    id: str
    workflow: str
    cron: str
    tz: str
    overlap: str
    catch_up: bool
    input: Mapping[str, Any]
    in_code: bool
    next_at: datetime | None
    # The id of the run that it started last.
    latest: str | None
    # How many ticks wait for that run to end.
    queued: int
    # How many it has ever skipped, and the latest stretches of them.
    skipped: int
    skips: list[Skip]
    paused_at: datetime | None
    paused_by: str | None
    # Why its tick can't be started.
    problem: str | None


@dataclass(frozen=True)
class EarlySignals:
    """The signals that wait for a run with this id."""

    id: str
    workflow: str
    names: list[str]
    since: datetime
    # When the first of them is dropped.
    expires_at: datetime | None


def schedules(store: Tables, workflow: str | None, after: str) -> Iterator[ScheduleInfo]:
    return map(describe, store.agenda.all(EntryKind.SCHEDULE, after, workflow))


def schedule(store: Tables, id: str) -> ScheduleInfo:
    if (entry := store.agenda.get(EntryKind.SCHEDULE, id)) is None:
        raise scheduling.not_found(store, id)
    return describe(entry)


def troubled(store: Store, overdue_by: int, now: int) -> list[ScheduleInfo]:
    """Gives some schedules that no worker has looked at in time, or that can't start their tick."""
    soon = store.agenda.overdue(EntryKind.SCHEDULE, now + LONGEST_RETRY, _CHECKED)
    found = ((entry.due_at or 0, describe(entry)) for entry in soon)
    return [one for due_at, one in found if one.problem or due_at <= overdue_by]


def early_signals(store: Store, most: int) -> list[EarlySignals]:
    def waiting() -> Iterator[EarlySignals]:
        for entry in store.agenda.all(EntryKind.EARLY):
            seen = store.runs.header(entry.id)
            is_early = seen and seen.status == EARLY  # an entry outlasts the start of its run
            if seen and is_early and (kept := store.inboxes.read(seen.uid, 0, _NAMED)):
                names = [message.name.removeprefix(EVENT_MARK) for message in kept]
                times = to_datetime(kept[0].sent_at), shown_time(entry.due_at)
                yield EarlySignals(entry.id, entry.workflow, names, *times)

    return list(islice(waiting(), most))


def describe(entry: Entry) -> ScheduleInfo:
    plan = Plan.of(entry.body)
    skips = [Skip(to_datetime(a), to_datetime(b), n, cause) for a, b, n, cause, *_ in plan.skips]
    return ScheduleInfo(
        id=entry.id,
        workflow=entry.workflow,
        cron=plan.expression,
        tz=plan.zone,
        overlap=plan.overlap,
        catch_up=plan.catch_up,
        input=shown_arguments(plan.input, signature_of(entry.workflow)),
        in_code=plan.declared is not None,
        next_at=None if plan.paused_at else shown_time(plan.next_tick),
        latest=None if plan.latest is None else run_id(entry.id, plan.latest),
        queued=len(plan.waiting) + len(plan.asked),
        skipped=plan.skipped,
        skips=skips,
        paused_at=shown_time(plan.paused_at),
        paused_by=plan.paused_by,
        problem=plan.problem,
    )
