"""Messages are published from a thread, so that a dead or frozen broker holds up no caller."""

import atexit
import heapq
import queue
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from math import inf
from typing import Any
from weakref import WeakSet

from celery import Celery
from celery.signals import worker_process_shutdown

from skipper_celery import celery_internals
from skipper_celery.worker import batches, brokers
from skipper_celery.worker.messages import Message, Route, shared
from skipper_engine import forks
from skipper_engine.clock import SECOND, to_datetime
from skipper_engine.logs import log
from skipper_engine.store import WakeUp

# A wake-up this soon after the last is part of a burst, and may wait that long for others.
BURST_GAP_SECONDS = 0.003
_BURST_SECONDS = 0.02
_CALLER_SECONDS = 0.5
_SOCKET_SECONDS = 3
_REST_SECONDS = 1
_IDLE_SECONDS = 60
_BACKLOG = 1000
_SOCKET_OPTIONS = {
    "redis": {"socket_timeout": _SOCKET_SECONDS, "socket_connect_timeout": _SOCKET_SECONDS},
    "amqp": {"read_timeout": _SOCKET_SECONDS, "write_timeout": _SOCKET_SECONDS},
}


_publishers: "WeakSet[Publisher]" = WeakSet()


class Publisher:
    """A publisher sends messages to the broker, and drops those that it can't send.

    The rows are the truth, and the sweeper sends again. Its thread also keeps two kinds of message
    back: timers that the broker had better not have before they are due, and the wake-ups of a
    burst, such as a loop that starts run after run, so that they can share messages.
    """

    _running: bool
    # Whether the last message went out in time, and so whether callers wait for theirs.
    _prompt: bool

    def __init__(self, app: Celery) -> None:
        self._app = app
        self._connection: Any = None
        self.after_fork()
        forks.watch(self)
        _publishers.add(self)

    def send(self, messages: Sequence[Message]) -> None:
        sent = threading.Event()
        # A process that is about to exit would lose the message, so wait while that is quick.
        if self._enqueue(messages, sent) and self._prompt and not sent.wait(_CALLER_SECONDS):
            self._prompt = sent.is_set()

    def note_a_wake_up(self) -> None:
        self._last_wake_up = time.monotonic()

    def gather(self, route: Route, run: WakeUp) -> bool:
        """Keep a wake-up that is part of a burst. Return False if the caller is to send it."""
        with self._lock:
            if not self._burst:
                if time.monotonic() - self._last_wake_up > BURST_GAP_SECONDS:
                    return False
                self._burst_ends = time.monotonic() + _BURST_SECONDS
                self._enqueue((), threading.Event())  # so that the thread sees the new deadline
            self._burst.setdefault(route, []).append(run)
            self.note_a_wake_up()
        return True

    def flush(self) -> None:
        if burst := self._take_burst():
            self.send(burst)

    def before_fork(self) -> None:
        pass

    def after_fork(self) -> None:
        if self._connection:
            forks.inherited.append(self._connection)
        self._connection = None
        self._lock = threading.RLock()
        self._outbox: queue.Queue[tuple[Sequence[Message], threading.Event]] = queue.Queue()
        self._running = False
        self._prompt = True
        self._failing = False
        # A heap, by when each is due. Only the thread uses it.
        self._held: list[tuple[int, int, Message]] = []
        self._burst: dict[Route, list[WakeUp]] = {}
        self._burst_ends = self._last_wake_up = -inf

    def _enqueue(self, messages: Sequence[Message], sent: threading.Event) -> bool:
        with self._lock:
            if self._outbox.qsize() >= _BACKLOG:
                return False
            self._outbox.put((messages, sent))
            if not self._running:
                threading.Thread(target=self._run, name="skipper-publisher", daemon=True).start()
                self._running = True
        return True

    def _take_burst(self) -> list[Message]:
        with self._lock:
            burst, self._burst = self._burst, {}
        return [*shared(burst, batches.LARGEST)]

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
            if not messages:
                sent.set()
                continue
            with forks.held_off():
                self._prompt = self._deliver(messages)
            sent.set()
            if self._failing:
                while not self._outbox.empty():
                    self._outbox.get()[1].set()
                time.sleep(_REST_SECONDS)

    def _next(self) -> tuple[Sequence[Message], threading.Event]:
        """Wait for messages to send. Raise `queue.Empty` after a long time with nothing to do."""
        while self._held or self._burst:
            burst_left = self._burst_ends - time.monotonic() if self._burst else inf
            if burst_left <= 0:  # through the outbox, or endless bursts would starve the rest
                self._enqueue(self._take_burst(), threading.Event())
                continue
            due, now = [], time.time_ns()
            while self._held and self._held[0][0] <= now:
                due.append(heapq.heappop(self._held)[-1])
            if due:
                return due, threading.Event()
            timer_left = (self._held[0][0] - now) / SECOND if self._held else _IDLE_SECONDS
            with suppress(queue.Empty):
                return self._outbox.get(timeout=min(burst_left, timer_left))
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

    @cached_property
    def _router(self) -> Any:
        # It has none of the app's routes, which could add an exchange or a key of their own.
        return celery_internals.router_without_routes(self._app)

    def _publish(self, message: Message) -> None:
        app, delay = self._app, message.eta - time.time_ns()
        if delay > 0 and not brokers.takes_an_eta(app, self._connection, message.queue, delay):
            return heapq.heappush(self._held, (message.eta, id(message), message))
        app.send_task(
            message.task,
            message.args,
            queue=message.queue,
            router=self._router,
            eta=to_datetime(message.eta) if delay > 0 else None,
            priority=message.priority,
            connection=self._connection,
            retry=False,
            ignore_result=True,
        )


@atexit.register
@worker_process_shutdown.connect  # type: ignore[untyped-decorator]  # a pool's child skips atexit
def _flush_all(**_: object) -> None:
    for publisher in list(_publishers):
        publisher.flush()
