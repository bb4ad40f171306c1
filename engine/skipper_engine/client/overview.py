"""Sums up all runs: how many have each status, and what holds up those that are stuck."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from datetime import datetime
from itertools import islice

from skipper_engine.client import views
from skipper_engine.client.causes import cause_of
from skipper_engine.client.pausing import Pause, paused
from skipper_engine.client.run_lists import RunList
from skipper_engine.client.views import RunInfo
from skipper_engine.clock import SECOND, to_datetime
from skipper_engine.host.engine import Engine
from skipper_engine.status import Status
from skipper_engine.store.listing import Filter
from skipper_engine.store.rows import DELAYED
from skipper_engine.store.store import Store

# A run that has been due for less is only in its queue.
OVERDUE = 30 * SECOND
# By default a policy never gives up, so trouble that has lasted this long needs a look.
LONG_RETRY = 600 * SECOND
RECENT = 24 * 3600 * SECOND
_MOST_READ = 10_000
_MOST_MESSAGES = 5


@dataclass(frozen=True)
class Group:
    """The runs in an `Overview` that share one cause of trouble.

    `skipper.runs(workflow=..., action=..., reason=group.cause)` finds them.

    Attributes:
        workflow: The name of their workflow.
        action: The name of the action that they are stuck at, if any.
        cause: The error or the reason, without the ids and numbers that differ between runs.
        count: How many runs there are.
        example: One of them.
    """

    workflow: str
    action: str | None
    cause: str
    count: int
    example: RunInfo


@dataclass(frozen=True)
class Overview:
    """A summary of all runs at one moment, from `skipper.overview()`.

    Each list of groups has the largest first, and covers the newest 10,000 such runs.

    Attributes:
        counts: The number of runs by the name of their workflow, and then by status.
        blocked: The blocked runs, by cause. A parent that only waits for a blocked child is left
            out.
        retrying: The runs whose action or undo has been failing for ten minutes or more, by cause.
            Each example is the run that has been retrying for longest.
        failed: The runs that have failed in the last 24 hours and have no rerun, by cause. Delayed
            actions are left out.
        oldest_overdue: The run that has been due for longest, if that is 30 seconds or more.
        overdue_since: When that run became due.
        paused: The workflows that are paused.
        at: When the summary was made.
    """

    counts: dict[str, dict[Status, int]]
    blocked: list[Group]
    retrying: list[Group]
    failed: list[Group]
    oldest_overdue: RunInfo | None
    overdue_since: datetime | None
    paused: list[Pause]
    at: datetime


def overview(engine: Engine) -> Overview:
    store, now = engine.store, engine.clock.now()
    counts: dict[str, dict[Status, int]] = defaultdict(dict)
    for workflow, status, count in sorted(store.listing.counts()):
        counts[workflow][Status(status)] = count
    late = [due for due in store.schedule.earliest(1) if due.due_at <= now - OVERDUE]
    run = store.runs.get(late[0].id) if late else None
    recent = RunList(store, Filter([Status.FAILED.value], updated_after=now - RECENT))
    return Overview(
        dict(counts),
        _grouped(
            run for run in RunList(store, Filter([Status.BLOCKED.value])) if not run.blocked_by
        ),
        retrying(store, now - LONG_RETRY),
        _grouped(run for run in islice(recent, _MOST_READ) if may_be_rerun(run)),
        views.describe(run) if run else None,
        to_datetime(late[0].due_at) if run else None,
        paused(engine),
        to_datetime(now),
    )


def may_be_rerun(run: RunInfo) -> bool:
    return run.status.is_final and not (run.rerun or run.workflow.startswith(DELAYED))


def retrying(store: Store, since: int) -> list[Group]:
    """Groups the runs that are backing off from a call that first failed by then."""
    statuses = [Status.RETRYING.value, Status.COMPENSATING.value]
    old_enough = islice(RunList(store, Filter(statuses, created_before=since + 1)), _MOST_READ)
    limit = to_datetime(since)
    found = (run for run in old_enough if run.retrying_since and run.retrying_since <= limit)
    return _grouped(sorted(found, key=lambda run: run.retrying_since or limit))


def failed(store: Store, since: int) -> tuple[int, list[Group]]:
    """Gives how many runs have failed since then, and the causes among the newest of them."""
    runs = RunList(store, Filter([Status.FAILED.value], updated_after=since))
    count = runs.count()
    return count, _grouped(islice(runs, count))


def _grouped(runs: Iterable[RunInfo]) -> list[Group]:
    broad: defaultdict[tuple[str, str | None, str], dict[str, Group]] = defaultdict(dict)
    for run in islice(runs, _MOST_READ):
        cause = cause_of(run.reason, run.error)
        alike = broad[run.workflow, run.action, cause.broad]
        group = alike.get(cause.exact) or Group(run.workflow, run.action, cause.exact, 0, run)
        alike[cause.exact] = replace(group, count=group.count + 1)
    groups: list[Group] = []
    for (*_, cause_of_all), alike in broad.items():
        first, *others = alike.values()
        # A message that is nearly always another quotes its run's data, and tells nothing apart.
        if len(others) >= _MOST_MESSAGES or cause_of_all in alike:
            total = sum(group.count for group in alike.values())
            first, others = replace(first, cause=cause_of_all, count=total), []
        groups += [first, *others]
    return sorted(groups, key=lambda group: -group.count)
