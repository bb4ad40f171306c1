"""Wake-ups travel as Celery messages: plain ones for now, and ETA tasks for later."""

import threading
from collections import defaultdict, deque
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache

from celery import Celery

from skipper_celery.settings import Settings
from skipper_celery.worker import brokers, messages, routes
from skipper_celery.worker.batches import Batch
from skipper_celery.worker.messages import PROBE_TASK, Message
from skipper_celery.worker.publisher import Publisher
from skipper_celery.worker.routes import WORKFLOW_PREFIX
from skipper_celery.worker.sweeper import WINDOW, Sweeper
from skipper_engine.clock import SECOND
from skipper_engine.errors import StoreError
from skipper_engine.execution import execute
from skipper_engine.host import Engine, Waker
from skipper_engine.store import DELAYED, WakeUp

# Runs that are written on a caller's connection are woken a moment after its commit begins.
_SOON = SECOND // 10
_LEAD = SECOND // 20


class CeleryWaker(Waker):
    """This waker routes the engine's wake-ups to the publisher, or in eager mode runs them."""

    def __init__(self, app: Celery, engine: Engine, settings: Settings) -> None:
        """A waker and its engine need each other, so `self.engine` is `engine` plus this waker."""
        self._app = app
        self.engine = replace(engine, waker=self)
        self._horizon = settings.horizon
        self._publisher = Publisher(app)
        self._timers: list[int] = []
        self._eager = threading.local()
        self._route = cache(self._route_of)
        self.sweeper = Sweeper(
            self.engine, settings.horizon, settings.sweep_interval, self._probe, self._priority
        )

    @property
    def runs_here(self) -> bool:
        return bool(self._app.conf.task_always_eager)

    @property
    def lead(self) -> int:
        return _LEAD

    def queue_for(self, workflow: str) -> str | None:
        return self._route(workflow)[0]

    def takes(self, due_at: int) -> bool:
        now = self.engine.clock.now()
        if due_at <= now:
            return True
        if due_at > now + self._horizon or self.runs_here:
            return False
        # Workers hold ETA tasks in memory, so the rest of a burst is left to the sweeper's window.
        self._timers = [timer for timer in self._timers if timer > now]
        if len(self._timers) >= WINDOW:
            return False
        self._timers.append(due_at)
        return True

    def wake(self, runs: Sequence[WakeUp]) -> None:
        if not runs:
            return
        if self.runs_here:
            self._run_here(runs)
            return
        now = self.engine.clock.now()
        single: list[Message] = []
        due = defaultdict(list)
        for run in runs:
            route = run.queue, self._priority(run)
            is_new = run.sent_at is None  # or else the sweeper has found it
            is_due = run.due_at <= now
            if len(runs) == 1 and is_new and is_due and self._publisher.gather(route, run):
                return
            if is_due or (is_new and run.due_at <= now + _SOON):
                due[route].append(run)
            else:
                single += messages.wake_ups(route, run.due_at, [[run.id]])
        self._publisher.send([*single, *messages.shared(due)])
        self._publisher.note_a_wake_up()

    def send_on(self, queue: str, priority: int | None, due_at: int, rest: Iterable[Batch]) -> None:
        self._publisher.send([*messages.wake_ups((queue, priority), due_at, rest)])

    def _probe(self, queue: str, priority: int | None, before: int, eta: int) -> None:
        self._publisher.send([Message(PROBE_TASK, (queue, before, priority), queue, eta, priority)])

    def _priority(self, run: WakeUp) -> int | None:
        usual = self._route(run.workflow)[1]
        return brokers.priority(self._app, usual, run.priority) if run.priority else usual

    def _route_of(self, workflow: str) -> tuple[str | None, int | None]:
        """Return a workflow's queue and priority. A delayed action has its task's, if any."""
        is_an_action = workflow.startswith(DELAYED)
        task = workflow.removeprefix(DELAYED) if is_an_action else WORKFLOW_PREFIX + workflow
        conf = self._app.conf
        queue, priority = routes.own_route(self._app, task) if conf.task_routes else (None, None)
        return queue, conf.task_default_priority if priority is None else priority

    def _run_here(self, runs: Sequence[WakeUp]) -> None:
        """Execute runs in eager mode. Celery would ignore an ETA there, so only due ones run."""
        waiting: deque[WakeUp] = vars(self._eager).setdefault("waiting", deque())
        is_outermost = not waiting
        waiting.extend(run for run in runs if run.due_at <= self.engine.clock.now())
        try:
            # A loop and not recursion, because a run may wake itself any number of times.
            while is_outermost and waiting:
                with suppress(StoreError):
                    execute(self.engine, waiting[0].id)
                waiting.popleft()
        finally:
            if is_outermost:
                waiting.clear()
