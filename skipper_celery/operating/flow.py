"""These methods of a Skipper deal with limits, schedules and early signals."""

from collections.abc import Iterator
from datetime import datetime

from skipper_celery import hosts
from skipper_celery.client.sender import Sender
from skipper_engine import context
from skipper_engine.client import (
    EarlySignals,
    LimitInfo,
    ScheduleInfo,
    agenda_views,
    limit_use,
    scheduling,
)
from skipper_engine.clock import Duration, instant
from skipper_engine.definitions import Limit, action_of
from skipper_engine.host import Engine
from skipper_engine.limits import checked_name
from skipper_engine.store import Run, Tables


class FlowOperations(hosts.Host):
    """This base class has a Skipper's methods for limits, schedules and early signals."""

    def limits(self) -> list[LimitInfo]:
        """Return every limit, with its numbers and with how many runs hold it or wait for it."""
        return limit_use.limits(self._engine_for("limits"))

    def set_limit(
        self,
        limit: Limit | str,
        *,
        concurrency: int | None = None,
        rate: int | None = None,
        per: Duration | None = None,
        by: str | None = None,
    ) -> None:
        """Override a limit's numbers at once. They outlast deploys, until `reset_limit`.

        A number that you leave out stays as it is.

        Args:
            limit: The `Limit`, or its name.
            concurrency: How many may hold it at once.
            rate: How many may start within `per`.
            per: The length of the rate's window.
            by: Who to record as having changed it.

        Raises:
            DefinitionError: There is no such limit.
        """
        engine = self._engine_for("set_limit")
        limit_use.change(engine, _limit_name(limit), concurrency, rate, per, checked_by(by))

    def reset_limit(self, limit: Limit | str) -> None:
        """Drop the numbers that `set_limit` gave a limit, so that those in the code apply again."""
        limit_use.reset(self._engine_for("reset_limit"), _limit_name(limit))

    def schedules(self, workflow: object = None, *, after: str = "") -> Iterator[ScheduleInfo]:
        """Iterate over the schedules, in the order of their ids.

        Args:
            workflow: Give only the schedules of this workflow.
            after: Begin after the schedule with this id, for paging.
        """
        name = None if workflow is None else name_of(workflow)
        return agenda_views.schedules(self._tables_for("schedules"), name, after)

    def describe_schedule(self, id: object) -> ScheduleInfo:
        """Return a schedule's next time, its latest run, and what it has queued and skipped.

        Raises:
            RunNotFound: There is no such schedule. The other calls on one schedule raise it too.
        """
        return agenda_views.schedule(self._tables_for("describe_schedule"), _id(id))

    def pause_schedule(self, id: object, *, by: str | None = None) -> None:
        """Stop a schedule from starting runs, until `resume_schedule`. Its open runs go on.

        Args:
            by: Who to record as having paused it.
        """
        self._operator("pause_schedule", id).pause(checked_by(by))

    def resume_schedule(self, id: object) -> None:
        """End a schedule's pause. The times it missed are skipped, unless it has `catch_up`."""
        self._operator("resume_schedule", id).resume()

    def trigger(self, id: object) -> str:
        """Have a schedule start an extra run now, even if it is paused, and return that run's id.

        Unless the schedule allows overlaps, that run only exists once the one before it has ended.
        """
        return self._operator("trigger", id).trigger()

    def backfill(self, id: object, since: datetime, until: datetime | None = None) -> list[str]:
        """Queue a run for each past time of a schedule that has none, and return their ids.

        Args:
            since: The start of the period, which is included.
            until: The end of the period, which is included too. The default is now.

        Raises:
            LimitExceeded: The period has more times than the schedule's queue has room for.
        """
        times = instant("since", since), None if until is None else instant("until", until)
        return self._operator("backfill", id).backfill(*times)

    def early_signals(self, limit: int = 100) -> list[EarlySignals]:
        """Return the signals sent with `Handle.early` that still wait for their runs, by run id."""
        return agenda_views.early_signals(self._engine_for("early_signals").store, limit)

    def _operator(self, call: str, id: object) -> scheduling.Operator:
        """Return an operator for one schedule, whose changes join the app's open transaction."""
        engine, ids = self._engine_for(call), list[str]()
        tables, wake = Sender(ids).open(engine)

        def note_started(runs: list[Run]) -> None:
            ids.extend(run.id for run in runs)
            wake(*(run.wake_up() for run in runs if run.sent_at))

        return scheduling.Operator(engine, tables, _id(id), note_started)

    def _tables_for(self, call: str) -> Tables:
        """Return the tables to read, in which the app sees its own uncommitted changes."""
        return Sender([]).reads(self._engine_for(call))

    def _engine_for(self, call: str) -> Engine:
        context.current().allow_io(f"skipper.{call}()")
        return hosts.current(self).engine


def name_of(declared: object, what: str = "workflow") -> str:
    """Return the stored name of a workflow or an action, given as itself or by that name."""
    definition = action_of(declared) or getattr(declared, "__skipper_definition__", None)
    return checked_name(what, definition.name if definition else declared)


def _id(schedule: object) -> str:
    return name_of(schedule, "A schedule's id")


def _limit_name(limit: Limit | str) -> str:
    return limit.name if isinstance(limit, Limit) else checked_name("A limit's name", limit)


def checked_by(by: str | None) -> str | None:
    return None if by is None else checked_name("by", by)
