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
    """A stretch of a schedule's ticks that were skipped for one cause.

    Attributes:
        first: The time of the first of them.
        last: The time of the last.
        count: How many there were.
        cause: `"missed"`, `"overlap"`, `"queue full"` or `"paused"`.
    """

    first: datetime
    last: datetime
    count: int
    cause: str


@dataclass(frozen=True)
class ScheduleInfo:
    """A description of one schedule, from `skipper.schedules()` or `skipper.describe_schedule()`.

    Attributes:
        id: The schedule's id. For one that code declares, it is the workflow's name.
        workflow: The name of the workflow that it starts.
        cron: Its cron expression.
        tz: The name of its time zone.
        overlap: `"queue"`, `"skip"` or `"allow"`, as in `Cron`.
        catch_up: Whether all missed ticks run, as in `Cron`.
        input: The arguments that each run gets, by name.
        in_code: Whether a workflow's `schedule=` declares it, and not `handle.schedule()`.
        next_at: The time of its next tick. It is None while the schedule is paused.
        latest: The id of the run that it started last, if any.
        queued: How many ticks are waiting to start.
        skipped: How many ticks it has ever skipped.
        skips: The last 20 stretches of skipped ticks, oldest first.
        paused_at: When it was paused, if it is.
        paused_by: Who paused it, if that was given.
        problem: Why its tick can't be started, if it can't.
    """

    id: str
    workflow: str
    cron: str
    tz: str
    overlap: str
    catch_up: bool
    input: Mapping[str, Any]
    in_code: bool
    next_at: datetime | None
    latest: str | None
    queued: int
    skipped: int
    skips: list[Skip]
    paused_at: datetime | None
    paused_by: str | None
    problem: str | None


@dataclass(frozen=True)
class EarlySignals:
    """The signals that wait for a run that hasn't been started, from `skipper.early_signals()`.

    Attributes:
        id: The id of the run that they were sent to.
        workflow: The name of the workflow that they are for.
        names: The names of the first 20 signals or events, oldest first.
        since: When the oldest was sent.
        expires_at: When the first of them is dropped, unless the run has been started by then.
    """

    id: str
    workflow: str
    names: list[str]
    since: datetime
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
