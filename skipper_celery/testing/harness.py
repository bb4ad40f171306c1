"""The harness runs workflows in a test, on the real engine, with a fake clock and no broker."""

import time
import uuid
from collections.abc import Callable
from datetime import datetime
from typing import Any, Self
from unittest.mock import Mock

from skipper_celery import hosts
from skipper_celery.settings import Settings
from skipper_celery.testing.clock import FakeClock, RepeatableClock
from skipper_celery.testing.crashes import Crashes
from skipper_celery.testing.mocks import Mocks
from skipper_celery.testing.proof import CrashReport, Scenario, prove
from skipper_celery.testing.reads import ReadWatch, collector
from skipper_engine import context
from skipper_engine.client import declaring
from skipper_engine.clock import Duration, after, instant, nanos, to_datetime
from skipper_engine.definitions import ACTIONS, CONVERTERS, WORKFLOWS, Action, action_of
from skipper_engine.execution import Cache, execute, run_due
from skipper_engine.host import DriverHooks, Engine, Observer, Policy
from skipper_engine.machine import retime
from skipper_engine.store import Database, Store


class Harness:
    """A harness runs workflows in a test, on the real engine, with a fake clock and no broker.

    Open it with `with Harness() as h:`, or take the pytest fixture `skipper_harness`. While it is
    open, every handle uses it. Started runs wait until the test calls `drain`, `advance` or a
    `result`, which never moves the clock and raises `TimeoutError` at once if a run has to wait.

    It takes the retry policy, `fail_on`, checkpoint mode, namespace and encryption keys of the
    app's Skipper, if there is one, but never its `database_url`.

    Args:
        database_url: Where to store the runs. The default is the test database under Django or
            Flask, or else an empty one in memory.
        now: When the clock starts, as a `datetime` with a time zone. The default is the real time.
        strict: Whether a run that reaches an action with no mock fails the test.
    """

    watcher = None

    def __init__(
        self, database_url: str | None = None, now: datetime | None = None, *, strict: bool = False
    ) -> None:
        self.mocks = Mocks(strict)
        skipper = hosts.likeliest()
        settings = skipper.settings if skipper else Settings()
        # Whole microseconds, so that `now` is exact.
        self._clock = FakeClock(
            time.time_ns() // 1000 * 1000 if now is None else instant("now", now)
        )
        self.framework = skipper.framework if skipper else hosts.framework
        database = self.framework.test_database() if database_url is None else None
        database = database or Database.at(database_url or "sqlite://")
        namespace = self.framework.test_namespace(database) or settings.namespace
        store = Store(database, namespace, settings.encryption_keys)
        self._reads = ReadWatch()
        # With none, every turn replays from the top, which exposes code that isn't deterministic.
        self._cache: Cache | None = None
        self._use(store, settings.policy(), settings.observer())

    def _use(
        self, store: Store, policy: Policy, observer: Observer, hooks: DriverHooks | None = None
    ) -> None:
        self.crashes = Crashes(
            lambda id: execute(self._engine, id, self._cache), self.mocks.raise_failure
        )
        self._engine = Engine(
            store,
            policy,
            clock=self._clock,
            interrupts=self.crashes,
            environment=self.framework,
            observer=observer,
            hooks=hooks,
            faults=self.crashes,
            mocks=self.mocks.function_for,
            stand_ins=self.mocks.workflows,
        )

    @property
    def engine(self) -> Engine:
        """Once a test has used it, the test may define its code again, to stand for a deploy."""
        ACTIONS.note_trial()
        WORKFLOWS.note_trial()
        return self._engine

    def __enter__(self) -> Self:
        hosts.harnesses.append(self)
        _watch_for_the_newest()
        return self

    def __exit__(self, raised: object = None, *details: object) -> None:
        hosts.harnesses.remove(self)
        _watch_for_the_newest()
        self.engine.store.database.close()
        if not hosts.harnesses:
            free_local_names()
        if raised is None:
            self.mocks.raise_failure()
            self._reads.warn()
            self.crashes.check_all_happened()

    @property
    def now(self) -> datetime:
        """This is the time on the harness's clock, in UTC. Only `advance` moves it."""
        return to_datetime(self._clock.at)

    def mock(
        self,
        target: object,
        replacement: Callable[..., Any] | None = None,
        *,
        return_value: Any = None,
        side_effect: Any = None,
    ) -> Mock:
        """Have runs call a `unittest.mock.Mock` in place of some real code, and return that mock.

        It records each attempt, and no replay. A mocked action's real undo never runs.

        Args:
            target: The action, undo or workflow to replace.
            replacement: A function to call in its place, which is short for `side_effect=`. Give
                the action itself to run the real one and record its calls.
            return_value: What the mock returns.
            side_effect: A function, an exception or an iterable of outcomes, as for any `Mock`.
        """
        if replacement is not None and (side_effect is not None or not callable(replacement)):
            raise TypeError(
                "mock takes either the function to call in its place, or return_value= and "
                "side_effect=."
            )
        return self.mocks.add(target, return_value, replacement or side_effect)

    def crash_after(self, action: Action[..., Any], *, recorded: bool = False) -> None:
        """Simulate a worker's death the next time this action ends. Another takes over at once.

        If the crash never comes, closing the harness raises `AssertionError`.

        Args:
            recorded: Whether the worker dies just after the result is saved. By default it dies
                just before, so the action runs again.
        """
        self.crashes.after(_declared(action).name, recorded)

    @classmethod
    def crash_everywhere(cls, scenario: Scenario) -> CrashReport:
        """Run a scenario once for each point at which a worker could die, and compare the outcomes.

        Each time it starts with no runs. If a harness is open, the scenario gets its mocks.

        Args:
            scenario: A function that takes a harness. It resets any state of its own, runs some
                workflows, and returns what a crash must not change, such as a balance.

        Raises:
            NotCrashSafe: A crash changes what the scenario returns, how a run ends or which effects
                there are. Or workflow code isn't deterministic, or a bug blocks a run.
        """
        outer = _newest()
        with cls(now=outer.now if outer else None) as harness:
            lent = outer.mocks if outer else Mocks(strict=False)
            began, engine = harness._clock.at, harness.engine
            # A namespace of its own, because it is emptied each time.
            namespace = f"crash-everywhere-{uuid.uuid4().hex}"
            database = (outer or harness).engine.store.database

            def reset(hooks: DriverHooks | None = None) -> None:
                harness._clock = RepeatableClock(began, namespace)
                harness.mocks = lent.copy()
                harness._use(Store(database, namespace), engine.policy, Observer(), hooks)
                harness.engine.store.deleting.everything()

            try:
                return prove(harness, scenario, reset)
            finally:
                reset()
                harness._engine = engine

    def schedule(self, *workflows: object) -> None:
        """Start the schedules that these workflows declare, as a worker does for all of them.

        A test has none otherwise, so that moving the clock doesn't set off the app's other jobs.
        """
        definitions = [getattr(one, "__skipper_definition__", None) for one in workflows]
        for workflow, definition in zip(workflows, definitions, strict=True):
            if definition is None or definition.options.schedule is None:
                what = definition.name if definition else repr(workflow)
                raise TypeError(f"{what} is not a workflow with a schedule=.")
        declaring.declare_schedules(self.engine, filter(None, definitions), vouches_for=0)

    def drain(self) -> None:
        """Execute all runs that are due, until each has ended or has to wait. The clock stays."""
        self._retime()
        run_due(self.engine, self._cache)
        self._warn()

    def advance(self, duration: Duration) -> None:
        """Move the clock on by seconds or a `timedelta`, and execute each run when it comes due.

        In an action or its mock it only moves the clock, as if the action had taken that long.
        """
        length = nanos("duration", duration)
        if length < 0:
            raise ValueError("The clock can't go back.")
        target = after(self._clock.at, length)
        if context.current().run_id is None:
            self._retime()
            while (
                due := run_due(self.engine, self._cache)
            ) is not None and self._clock.at < due <= target:
                self._clock.move_to(due)
        self._clock.move_to(max(self._clock.at, target))
        self._warn()

    def wait_for(self, done: Callable[[], bool], timeout: int | None) -> bool:
        self.drain()
        return done()

    def _warn(self) -> None:
        if context.current().run_id is None:  # in a mock, an error would be the action's
            self._reads.warn()

    def _retime(self) -> None:
        """As a new worker would: the test may have loaded other code since machines parked."""
        for _ in retime(self.engine):
            pass


def free_local_names() -> None:
    """Let the next test define actions and workflows with the names that this one's had."""
    ACTIONS.free_local_names()
    WORKFLOWS.free_local_names()
    CONVERTERS.free_local_names()


def _newest() -> Harness | None:
    return next((h for h in reversed(hosts.harnesses) if isinstance(h, Harness)), None)


def _watch_for_the_newest() -> None:
    """Reads of the clock and of chance go to the harness that handles use, if one is open."""
    if harness := _newest():
        context.set_watcher(harness._reads.switch)
    else:
        context.set_watcher(None)
        collector.unwatch()


def _declared(action: object) -> Action[..., Any]:
    declared = action_of(action)
    if declared is None:
        raise TypeError(f"{action!r} is neither an @sk.action nor an undo.")
    return declared
