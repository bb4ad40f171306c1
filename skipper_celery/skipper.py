"""The Skipper class ties the engine to one Celery app."""

import math
import threading
import time
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from datetime import timedelta
from functools import partial
from typing import TYPE_CHECKING, Self

from celery import Celery

from skipper_celery import hosts, settings
from skipper_celery.canvas import revoking, workflow_tasks
from skipper_celery.frameworks import Framework
from skipper_celery.operating import doctor
from skipper_celery.operating.operations import Operations
from skipper_celery.settings import Settings
from skipper_celery.worker import lease_board, plugin, spawning
from skipper_celery.worker.interrupts import CeleryInterrupts
from skipper_celery.worker.waker import CeleryWaker
from skipper_engine import context
from skipper_engine.client import Watcher, poll_pause
from skipper_engine.clock import SECOND, Duration, positive_nanos
from skipper_engine.definitions import CheckpointMode, FailOn, Retry
from skipper_engine.errors import ConfigurationError
from skipper_engine.execution import run_due
from skipper_engine.host import Engine
from skipper_engine.store import Store, migrate
from skipper_engine.turn import Heartbeat

if TYPE_CHECKING:
    import flask
    import sqlalchemy


class _Turns(CeleryInterrupts):
    """These interrupts also make a Skipper the current one during each of its turns."""

    def __init__(self, skipper: "Skipper") -> None:
        super().__init__()
        self._skipper = skipper

    @contextmanager
    def watching(self, inline: bool) -> Iterator[None]:
        with hosts.in_a_turn(self._skipper), super().watching(inline):
            yield


class Skipper(Operations):
    """A Skipper gives a Celery app workflows, and has the methods for operating their runs.

    Create one beside the app, as in `skipper = sk.Skipper(app, database_url=...)`. That does no
    I/O. The keyword arguments are described in the settings reference. Each can instead be
    `skipper_<name>` in the app's configuration, which is read on first use.

    Its methods take durations as seconds or a `timedelta`, and a workflow as itself or by its name.
    A schedule that a workflow's `schedule=` declares has that workflow as its id.

    Attributes:
        app: The Celery app.
    """

    def __init__(
        self,
        app: Celery,
        *,
        database_url: str | None = None,
        engine: "sqlalchemy.Engine | None" = None,
        lease: Duration | None = None,
        sweep_interval: Duration | None = None,
        horizon: Duration | None = None,
        checkpoint_mode: CheckpointMode | None = None,
        retry: Retry | None = None,
        fail_on: FailOn = None,
        queue: str | None = None,
        namespace: str | None = None,
        retention: Duration | None = None,
        telemetry: bool | None = None,
        encryption_keys: Sequence[str | bytes] | None = None,
    ) -> None:
        if not isinstance(app, Celery):
            raise ConfigurationError(f"Skipper takes the Celery app first, not {app!r}.")
        if database_url is not None and engine is not None:
            raise ConfigurationError("Give Skipper a database_url or an engine, not both.")
        self.app = app
        self._arguments = settings.checked(
            {
                "database_url": database_url,
                "engine": engine,
                "lease": lease,
                "sweep_interval": sweep_interval,
                "horizon": horizon,
                "checkpoint_mode": checkpoint_mode,
                "retry": retry,
                "fail_on": fail_on,
                "queue": queue,
                "namespace": namespace,
                "retention": retention,
                "telemetry": telemetry,
                "encryption_keys": encryption_keys,
            }
        )
        self._engine: Engine | None = None
        self._built_for: object = None
        self._flask: Framework | None = None
        self._lock = threading.Lock()
        plugin.install(self)
        workflow_tasks.install(app)
        spawning.adopt_the_copy(app, workflow_tasks.install)
        revoking.install(app)
        self._join_peers()

    def init_app(self, flask_app: "flask.Flask") -> None:
        """Connect this Skipper to a Flask app, as with any Flask extension.

        Actions then run in that app's context, and its `SKIPPER_*` settings apply. If the Skipper
        has no database of its own, it uses Flask-SQLAlchemy's.
        """
        from skipper_celery.flask.framework import FlaskFramework  # Flask is an extra

        self._flask = FlaskFramework(flask_app)
        flask_app.extensions["skipper"] = self
        self._join_peers()

    @contextmanager
    def as_current(self) -> Iterator[Self]:
        """Have the handles and calls in a `with` block use this Skipper, if there are several.

        A handle that is made in the block keeps this Skipper afterwards.
        """
        context.current().allow_io("skipper.as_current()")
        with hosts.choosing(self, by_name=True):
            yield self

    def set_default(self) -> None:
        """Have handles use this Skipper, if there are several, wherever nothing says otherwise."""
        hosts.set_default(self)

    def doctor(
        self,
        long_action: Duration = timedelta(hours=1),
        *,
        long_retry: Duration = timedelta(minutes=10),
        failed_within: Duration = timedelta(days=1),
    ) -> list[doctor.Problem]:
        """Return what is wrong with the settings, the workers and the runs. This changes nothing.

        Args:
            long_action: Report a worker that has been in one action for longer than this.
            long_retry: Report an action that has been failing for longer than this.
            failed_within: Report, as a notice, the runs that have failed this recently.
        """
        limits = doctor.Limits(
            positive_nanos("long_action", long_action),
            positive_nanos("long_retry", long_retry),
            positive_nanos("failed_within", failed_within),
        )
        return doctor.examine(self.app, self.settings, self._engine_for("doctor"), limits)

    def migrate(self) -> None:
        """Create or upgrade Skipper's tables now. Otherwise that happens on first use."""
        self.engine.store.database.ensure_tables()

    def migration_sql(self, since: str | None = None) -> str:
        """Return the SQL that `migrate` would run, without connecting to the database.

        Args:
            since: The version that the tables have, such as `"0001"`. Without it, the SQL creates
                them from nothing.
        """
        return migrate.script(self.engine.store.database.engine.url, since)

    @property
    def settings(self) -> Settings:
        return settings.read(self.app.conf, self.framework.settings(), self._arguments)

    @property
    def framework(self) -> Framework:
        return self._flask or hosts.framework

    @property
    def engine(self) -> Engine:
        # Tests call an app factory again, or swap Django's database for their own.
        wanted = (self.framework, self.framework.stamp())
        if self._engine is None or self._built_for != wanted:
            with self._lock:
                if self._engine is None or self._built_for != wanted:
                    engine = self._build_engine()
                    self._watcher = Watcher(engine.store)
                    self._engine, self._built_for = engine, wanted
        return self._engine

    @property
    def watcher(self) -> Watcher | None:
        is_alone = self.engine.store.database.in_callers_hands or self.app.conf.task_always_eager
        return None if is_alone else self._watcher

    def wait_for(self, done: Callable[[], bool], timeout: int | None) -> bool:
        began, eager = time.monotonic(), self.app.conf.task_always_eager
        while True:
            if eager:
                run_due(self.engine)
            if done():
                return True
            waited = time.monotonic() - began
            left = math.inf if timeout is None else timeout / SECOND - waited
            if left <= 0:
                return False
            time.sleep(min(poll_pause(waited), left))

    def _join_peers(self) -> None:
        self.peers = hosts.current_peers()
        hosts.add(self)

    def _build_engine(self) -> Engine:
        chosen = self.settings
        database = chosen.database(self.framework)
        # The publisher's and the heartbeat's threads outlast their work. They get a weak app and a
        # bare engine, or they would keep alive a Skipper that the app has dropped.
        app = weakref.proxy(self.app)
        bare = Engine(Store(database, chosen.namespace, chosen.encryption_keys), chosen.policy())
        heartbeat = None
        if not database.in_callers_hands:
            heartbeat = Heartbeat(bare, partial(lease_board.board.post, id(bare)))
        with_no_waker = replace(
            bare,
            interrupts=_Turns(self),
            environment=self.framework,
            observer=chosen.observer(),
            heartbeat=heartbeat,
        )
        return CeleryWaker(app, with_no_waker, chosen).engine
