"""This module defines the metrics. None has a run's id as an attribute, so they stay few."""

import os
from collections.abc import Callable
from contextlib import suppress

from opentelemetry import metrics
from opentelemetry.metrics import CallbackOptions, Observation

from skipper_engine.clock import SECOND
from skipper_engine.definitions import known_limits
from skipper_engine.errors import StoreError
from skipper_engine.host import Engine
from skipper_engine.status import Status
from skipper_engine.store import Filter

SCOPE = "skipper_celery"

# The default buckets are meant for milliseconds.
_SECONDS = (0.005, 0.025, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300, 1800)


class Instruments:
    """These are the counters and histograms that the observer records to."""

    def __init__(self) -> None:
        meter = metrics.get_meter(SCOPE)
        counter = meter.create_counter
        self.started = counter("skipper.runs.started", "{run}", "Runs that took a first turn.")
        self.ended = counter("skipper.runs.ended", "{run}", "Runs that got a final status.")
        self.blocked = counter("skipper.runs.blocked", "{run}", "Runs that became blocked.")
        self.recovered = counter("skipper.runs.recovered", "{run}", "Turns after a lost lease.")
        self.retried = counter("skipper.actions.retried", "{attempt}", "Attempts to be repeated.")
        self.spawned = counter("skipper.branches.spawned", "{branch}", "Branches that began.")
        self.emitted = counter("skipper.items.emitted", "{item}", "Items sent to streams.")
        self.withdrawn = counter("skipper.signals.withdrawn", "{signal}", "Signals taken back.")
        self.limited = counter("skipper.limits.waits", "{wait}", "Waits for a limit that began.")
        self.ticks = counter("skipper.schedules.ticks", "{tick}", "Ticks, started or skipped.")
        self.duration, self.lateness = (
            meter.create_histogram(name, "s", what, explicit_bucket_boundaries_advisory=_SECONDS)
            for name, what in {
                "skipper.action.duration": "How long an attempt took.",
                "skipper.timer.lateness": "How long after its time a timer fired.",
            }.items()
        )


def report_backlogs(engine: Engine) -> None:
    """Add gauges that a worker's main process, and not its children, reads from the database."""
    meter, pid, catalog = metrics.get_meter(SCOPE), os.getpid(), engine.store.listing

    def blocked() -> int:
        return catalog.count(Filter([Status.BLOCKED.value]))

    def overdue() -> float:
        now = engine.clock.now()
        return max((now - since for _, _, since in catalog.backlogs(now)), default=0) / SECOND

    def gauge(name: str, unit: str, what: str, read: Callable[[], float]) -> None:
        def observe(_: CallbackOptions) -> list[Observation]:
            if os.getpid() == pid:
                with suppress(StoreError), engine.store.database.holding_off_forks():
                    return [Observation(read())]
            return []

        meter.create_observable_gauge(name, [observe], unit, what)

    gauge("skipper.backlog.blocked", "{run}", "Runs that are blocked now.", blocked)
    gauge("skipper.backlog.age", "s", "How long the oldest due run has waited.", overdue)

    def by_limit(name: str, what: str, column: str) -> None:
        def observe(_: CallbackOptions) -> list[Observation]:
            if os.getpid() == pid and (names := {limit.name for limit, _ in known_limits()}):
                with suppress(StoreError), engine.store.database.holding_off_forks():
                    counts = dict.fromkeys(names, 0)
                    counts |= {u.name: getattr(u, column) for u in engine.store.limits.usage()}
                    return [Observation(count, {"limit": name}) for name, count in counts.items()]
            return []

        meter.create_observable_gauge(name, [observe], "{permit}", what)

    by_limit("skipper.limits.holding", "Permits that are held now.", "holding")
    by_limit("skipper.limits.waiting", "Permits that are waited for now.", "waiting")
