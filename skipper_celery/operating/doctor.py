"""The doctor finds what will hurt, and says how to fix it. It never writes or asks the broker."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from celery import Celery

from skipper_celery.operating import explanations
from skipper_celery.settings import Settings
from skipper_celery.worker.sweeper import WINDOW
from skipper_engine.client import OVERDUE, Group, agenda_views, overview
from skipper_engine.clock import FOREVER, SECOND, instant, roughly
from skipper_engine.definitions import ACTIONS, WORKFLOWS
from skipper_engine.errors import StoreError
from skipper_engine.host import Engine
from skipper_engine.status import Status
from skipper_engine.store import Filter, Run, migrate

_NAMED = 3


@dataclass(frozen=True)
class Problem:
    """A problem is one finding of the doctor, with its fix.

    Attributes:
        code: The kind of problem, such as "overdue". It is stable, so scripts can match on it.
        what: What is wrong, in words.
        fix: What to do about it.
        is_notice: Whether a healthy system has it too, so that nobody should be woken for it.
    """

    code: str
    what: str
    fix: str
    is_notice: bool = False


class Limits(NamedTuple):
    """These limits say how long, in nanoseconds, the doctor tolerates or remembers something."""

    long_action: int
    long_retry: int
    failed_within: int


def examine(app: Celery, settings: Settings, engine: Engine, limits: Limits) -> list[Problem]:
    problems = list(_celery_settings(app, settings))
    try:
        problems += _schema(engine) or [
            *_workers(engine),
            *_runs(engine, limits),
            *_schedules(engine),
            *_failures(engine, limits),
        ]
    except StoreError as error:
        problems.append(Problem("database", str(error), "Check its address, and that it is up."))
    return problems


def _schema(engine: Engine) -> list[Problem]:
    database = engine.store.database
    if database.has_tables():
        return []
    version = database.version()
    what = (
        f"The tables have version {version}, and this release needs {migrate.HEAD}."
        if version
        else "The database has no Skipper tables."
    )
    return [Problem("schema", what, "If it is the right database, run `skipper migrate`.")]


def _workers(engine: Engine) -> Iterator[Problem]:
    swept = engine.store.queues.swept(engine.clock.now())
    if not swept:
        yield Problem(
            "no-sweeper",
            "No worker is sweeping, so no timer fires and no crashed run is taken over.",
            "Start `celery worker` for this app, with the same database and namespace.",
        )
        return
    waiting = {queue: count for queue, count, _ in engine.store.listing.backlogs(FOREVER)}
    declared = {d.options.queue or engine.policy.queue for d in WORKFLOWS}
    declared |= {action.queue for action in ACTIONS if action.queue}
    for queue in sorted((declared | waiting.keys()) - swept):
        stored = f" Runs that need it: {waiting[queue]:,}." if queue in waiting else ""
        yield Problem(
            "unserved-queue",
            f"No worker takes the queue {queue!r}.{stored}",
            f"Start one with `--queues` {queue!r}, or add it to a worker's list.",
        )


def _runs(engine: Engine, limits: Limits) -> Iterator[Problem]:
    store, now = engine.store, engine.clock.now()
    for queue, count, since in store.listing.backlogs(now - OVERDUE):
        yield Problem(
            "overdue",
            f"Overdue runs in {queue!r}: {count:,}, the oldest by {roughly(now - since)}.",
            "Check that the broker is up and the queue has workers. If they are busy, add more.",
        )
    if busy := store.listing.busy_since(now - limits.long_action, now, _NAMED + 1):
        yield _long_action(busy, limits.long_action)
    if groups := overview.retrying(store, now - limits.long_retry):
        first = instant("since", min(filter(None, (g.example.retrying_since for g in groups))))
        yield Problem(
            "long-retry",
            f"Runs that have been retrying for over {roughly(limits.long_retry)}: "
            f"{sum(group.count for group in groups):,}, the longest for {roughly(now - first)}. "
            f"{_causes(groups)}",
            "They go on by themselves once the cause is gone, and `skipper retry` tries them at "
            "once. To have an action give up, set attempts= in its policy.",
        )
    if blocked := store.listing.count(Filter([Status.BLOCKED.value])):
        yield Problem(
            "blocked",
            f"Blocked runs: {blocked:,}.",
            "`skipper list --status BLOCKED` gives the reason and the remedy of each.",
        )
    for pause in store.pauses.all():
        yield Problem(
            "paused",
            f"{pause.workflow} has been paused for {roughly(now - pause.at)}.",
            f"When its trouble is over, run `skipper resume {pause.workflow}`.",
        )


def _schedules(engine: Engine) -> Iterator[Problem]:
    now = engine.clock.now()
    if troubled := agenda_views.troubled(engine.store, now - OVERDUE, now):
        ids = ", ".join(repr(one.id) for one in troubled[:_NAMED])
        yield Problem(
            "schedule",
            f"Ticks are not being started for {ids}{' and more' * (len(troubled) > _NAMED)}.",
            troubled[0].problem or "Check that a worker takes the queue of their workflow.",
        )


def _long_action(busy: list[Run], limit: int) -> Problem:
    ids = ", ".join(repr(run.id) for run in busy[:_NAMED]) + " and more" * (len(busy) > _NAMED)
    fix = "Give the action a timeout=. Restarting its worker has it tried again, with its key."
    if any(explanations.is_overrun(run.workflow) for run in busy):
        fix = (
            "An attempt has passed its timeout, and nothing can stop its thread. Restart its "
            "worker, and give the client that it calls a timeout of its own."
        )
    what = f"An action has been running for over {roughly(limit)}, in {ids}."
    return Problem("long-action", what, fix)


def _failures(engine: Engine, limits: Limits) -> Iterator[Problem]:
    """Report failed runs as a notice, since a run fails only on purpose, as for a declined card."""
    count, groups = overview.failed(engine.store, engine.clock.now() - limits.failed_within)
    if groups:
        yield Problem(
            "failed",
            f"Runs that failed in the last {roughly(limits.failed_within)}: {count:,}. "
            f"{_causes(groups)}",
            "Check that these causes are expected. `skipper list --status FAILED` has the runs.",
            is_notice=True,
        )


def _causes(groups: list[Group]) -> str:
    named = (
        f"{group.count:,} x {group.cause} in {group.workflow}"
        + (f" at {group.action}" if group.action else "")
        + f", such as {group.example.id!r}"
        for group in groups[:_NAMED]
    )
    return "; ".join(named) + "; and other causes" * (len(groups) > _NAMED) + "."


def _celery_settings(app: Celery, settings: Settings) -> Iterator[Problem]:
    conf, horizon = app.conf, settings.horizon
    if limit := conf.get("worker_eta_task_limit"):
        yield Problem(
            "eta-limit",
            f"worker_eta_task_limit is {limit:,}. Timers are ETA tasks, and a worker that holds "
            "that many takes no task at all.",
            f"Remove it, or allow {WINDOW} for each queue and {WINDOW} for each process that "
            "runs or starts workflows.",
        )
    options = conf.broker_transport_options or {}
    visibility = options.get("visibility_timeout")
    if visibility is not None and float(visibility) * SECOND <= horizon:
        yield Problem(
            "visibility-timeout",
            f"visibility_timeout is {visibility} s, and timers are held for up to "
            f"{roughly(horizon)}. The broker sends them again and again.",
            "Raise it, or lower Skipper's horizon below it.",
        )
    for name, arguments in _queue_arguments(app):
        timeout = arguments.get("x-consumer-timeout")
        if timeout is not None and int(timeout) * SECOND // 1000 <= horizon:
            yield Problem(
                "consumer-timeout",
                f"The queue {name!r} has a consumer timeout of {timeout} ms, and timers are held "
                f"for up to {roughly(horizon)}. RabbitMQ cuts off a worker that holds one.",
                "Raise it, or lower Skipper's horizon below it.",
            )
    if horizon >= _default_timeout(app, visibility):
        yield Problem(
            "horizon",
            f"The horizon of {roughly(horizon)} is not below the broker's default timeout for a "
            "message that a worker holds.",
            "Lower it. Timers that are further off wait in the database, and are just as exact.",
        )


def _queue_arguments(app: Celery) -> Iterator[tuple[str, Any]]:
    for name, queue in app.amqp.queues.items():
        yield name, {**(queue.queue_arguments or {}), **(queue.consumer_arguments or {})}


def _default_timeout(app: Celery, visibility: object) -> int:
    """Return the broker's default, as RabbitMQ doesn't tell clients its own consumer_timeout."""
    with app.connection_for_write() as connection:  # this doesn't connect
        driver = connection.transport.driver_type
    seconds = {"amqp": 1800, "redis": 3600 if visibility is None else None}.get(driver)
    return seconds * SECOND if seconds else FOREVER
