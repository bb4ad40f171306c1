"""Publishing from a thread of its own, so that a dead or frozen broker holds up no caller."""

import heapq
import queue
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from celery import Celery
from celery.app.routes import Router

from skipper_celery.worker import brokers
from skipper_engine import forks
from skipper_engine.clock import SECOND, to_datetime
from skipper_engine.logs import log

_CALLER_SECONDS = 0.5
_SOCKET_SECONDS = 3
_REST_SECONDS = 1
_IDLE_SECONDS = 60
_BACKLOG = 1000
_SOCKET_OPTIONS = {
    "redis": {"socket_timeout": _SOCKET_SECONDS, "socket_connect_timeout": _SOCKET_SECONDS},
    "amqp": {"read_timeout": _SOCKET_SECONDS, "write_timeout": _SOCKET_SECONDS},
}


class Message(NamedTuple):
    task: str
    args: tuple[Any, ...]
    queue: str
    eta: int
    priority: int | None = None


class Publisher:
    """It drops what it can't send. The rows are the truth, and the sweeper sends again.

    It also holds the timers that the broker had better not have before they are due.
    """

    _running: bool
    # Whether the last message went out in time, and so whether callers wait for theirs.
    _prompt: bool

    def __init__(self, app: Celery) -> None:
        self._app = app
        self._connection: Any = None
        self.after_fork()
        forks.watch(self)

    def send(self, messages: Sequence[Message]) -> None:
        sent = threading.Event()
        with self._lock:
            if self._outbox.qsize() >= _BACKLOG:
                return
            self._outbox.put((messages, sent))
            if not self._running:
                threading.Thread(target=self._run, name="skipper-publisher", daemon=True).start()
                self._running = True
        # A process that is about to exit would lose the message, so wait while that is quick.
        if self._prompt and not sent.wait(_CALLER_SECONDS):
            self._prompt = sent.is_set()

    def before_fork(self) -> None:
        pass

    def after_fork(self) -> None:
        if self._connection:
            forks.inherited.append(self._connection)
        self._connection = None
        self._lock = threading.Lock()
        self._outbox: queue.Queue[tuple[Sequence[Message], threading.Event]] = queue.Queue()
        self._running = False
        self._prompt = True
        self._failing = False
        # A heap, by when each is due. Only the thread uses it.
        self._held: list[tuple[int, int, Message]] = []

    def _run(self) -> None:
        while True:
            try:
                messages, sent = self._next()
            except queue.Empty:
                with forks.held_off():
                    self._disconnect()
                with self._lock:
                    if self._outbox.empty():
                        self._running = False
                        return
                continue
            with forks.held_off():
                self._prompt = self._deliver(messages)
            sent.set()
            if self._failing:
                while not self._outbox.empty():
                    self._outbox.get()[1].set()
                time.sleep(_REST_SECONDS)

    def _next(self) -> tuple[Sequence[Message], threading.Event]:
        """Raises `queue.Empty` once there has long been nothing to do."""
        while self._held:
            due, now = [], time.time_ns()
            while self._held and self._held[0][0] <= now:
                due.append(heapq.heappop(self._held)[-1])
            if due:
                return due, threading.Event()
            with suppress(queue.Empty):
                return self._outbox.get(timeout=(self._held[0][0] - now) / SECOND)
        return self._outbox.get(timeout=_IDLE_SECONDS)

    def _deliver(self, messages: Sequence[Message]) -> bool:
        was_connected = self._connection is not None
        try:
            self._connection = self._connection or self._connect()
            for message in messages:
                self._publish(message)
        except Exception as error:
            self._disconnect()
            if was_connected:  # it may only have gone stale
                return self._deliver(messages)
            if not self._failing:
                log.warning("A wake-up was not sent (%r). Workers will find the run.", error)
            self._failing = True
            return False
        self._failing = False
        return True

    def _connect(self) -> Any:
        connection = self._app.connection_for_write(connect_timeout=_SOCKET_SECONDS)
        options = _SOCKET_OPTIONS.get(connection.transport.driver_type, {})
        connection.transport_options.update(options)
        # One try for each of the broker's failover URLs.
        retries = max(len(connection.alt) - 1, 0)
        return connection.ensure_connection(max_retries=retries, interval_start=0, interval_step=0)

    def _disconnect(self) -> None:
        connection, self._connection = self._connection, None
        if connection:
            with suppress(Exception):
                connection.collect(socket_timeout=_SOCKET_SECONDS)

    def _publish(self, message: Message) -> None:
        app, delay = self._app, message.eta - time.time_ns()
        if delay > 0 and not brokers.takes_an_eta(app, self._connection, message.queue, delay):
            return heapq.heappush(self._held, (message.eta, id(message), message))
        app.send_task(
            message.task,
            message.args,
            queue=message.queue,
            # With none of the app's routes, which could add an exchange or a key of their own.
            router=Router((), app.amqp.queues, app.conf.task_create_missing_queues, app=app),
            eta=to_datetime(message.eta) if delay > 0 else None,
            priority=message.priority,
            connection=self._connection,
            retry=False,
            ignore_result=True,
        )
