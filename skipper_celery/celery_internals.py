"""This is the only module that uses the private names of Celery, kombu and billiard.

They may change in any release, so `tests/test_celery_internals.py` tries each of them.
"""

import inspect
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from types import SimpleNamespace
from typing import Any

import celery
from billiard import common, pool
from celery import Celery
from celery._state import _task_stack, connect_on_app_finalize
from celery.app.annotations import MapAnnotation
from celery.app.routes import MapRoute, Router
from celery.local import PromiseProxy, Proxy
from celery.platforms import EX_FAILURE
from celery.result import AsyncResult
from celery.utils.quorum_queues import detect_quorum_queues
from celery.worker import state
from celery.worker.request import Request

# The signal with which a prefork child is told of its soft time limit, and billiard's handler.
SOFT_LIMIT_SIGNAL: Any = pool.SIG_SOFT_TIMEOUT
SOFT_LIMIT_HANDLER: Any = pool.soft_timeout_sighandler
# The attribute of a task in which `retry(max_retries=)` leaves its limit for autoretry.
RETRY_LIMIT_OVERRIDE = "override_max_retries"


class ComputedResult(AsyncResult):  # type: ignore[misc]
    """This result takes its state from `task_meta`, and not from the result backend."""

    def task_meta(self) -> dict[str, Any]:
        raise NotImplementedError

    def _get_task_meta(self) -> dict[str, Any]:
        return self.task_meta()


def proxied(proxy: Any) -> Any:
    """Return the object that a proxy stands for, which may be another proxy."""
    return proxy._get_current_object()


def function_of_lazy_task(task: Any) -> Any:
    """Return a lazy or shared task's function without finalizing its app, or None for others."""
    if type(task) is PromiseProxy and not task.__evaluated__():
        return object.__getattribute__(task, "_Proxy__args")[0]
    if type(task) is Proxy:
        finder = object.__getattribute__(task, "_Proxy__local")
        return inspect.getclosurevars(finder).nonlocals["fun"]
    return None


def is_bound(task_class: Any) -> bool:
    return bool(task_class.__bound__)


def forget_task(app: Celery, name: str) -> None:
    """Unregister a task, if there is one, without finalizing the app."""
    app._tasks.pop(name, None)


@contextmanager
def as_current_task(task: Any, request: Any) -> Iterator[None]:
    """Make these `current_task` and its request, as Celery's tracer does."""
    task.request_stack.push(request)
    _task_stack.push(task)
    try:
        yield
    finally:
        _task_stack.pop()
        task.request_stack.pop()


def start_in_the_pool(task: Any, id: str, args: Any, pool: Any) -> None:
    """Have this worker's threads or greenlets run the current task again, with no message."""
    delivery = task.request.delivery_info or {}
    properties = {"priority": delivery.get("priority")}
    message = SimpleNamespace(delivery_info=delivery, properties=properties)
    headers = {**(task.request.headers or {}), "id": id, "task": task.name}
    own = {"app": task.app, "task": task, "hostname": task.request.hostname}
    request = Request(message, body=(args, {}, {}), headers=headers, decoded=True, **own)
    state.task_reserved(request)
    request.execute_using_pool(pool)


def annotations_by_name(task: Any) -> list[dict[str, Any]]:
    """Return the entries of `task_annotations` that name this task."""
    return [a.get(task.name, {}) for a in task.app.annotations if isinstance(a, MapAnnotation)]


def routes_by_name(app: Celery) -> tuple[set[str], list[Any]]:
    """Return the task names in `task_routes`, and its patterns as regular expressions."""
    maps = [router for router in app.amqp.routes if isinstance(router, MapRoute)]
    return {name for one in maps for name in one.map}, [p for one in maps for p in one.patterns]


def router_without_routes(app: Celery) -> Any:
    return Router((), app.amqp.queues, app.conf.task_create_missing_queues, app=app)


def uses_quorum_queues(app: Celery) -> bool:
    return bool(detect_quorum_queues(app, "amqp")[0])


def forget_channel(connection: Any) -> None:
    """Keep `connection.close()` from trying to close its default channel."""
    connection._default_channel = None


def restore_prefetch_in_the_main_thread(consumer: Any) -> None:
    """Have the consumer's own loop raise its prefetch again after a reconnect.

    Celery does that in whichever thread acknowledges a task. In a threads pool several then read
    from RabbitMQ's one connection, take each other's replies, and the worker hangs for good.
    """
    restore = consumer._restore_prefetch_count_after_connection_restart
    consumer._restore_prefetch_count_after_connection_restart = partial(consumer.call_soon, restore)


def on_finalize_in_a_spawned_child(callback: Callable[[Celery], None]) -> None:
    """If this is a pool's child that was not forked, pass it each app that is finalized."""
    if os.environ.get("FORKED_BY_MULTIPROCESSING"):
        connect_on_app_finalize(callback)


def reserved_task_count() -> int:
    return len(state.reserved_requests)


def child_was_told_to_exit() -> bool:
    # Only recent releases of billiard have a public name for this flag.
    return bool(common._should_have_exited[0])


def is_in_warm_shutdown() -> bool:
    return _is_set(state.should_stop)


def is_in_cold_shutdown() -> bool:
    return _is_set(state.should_terminate)


def is_stopping() -> bool:
    return is_in_warm_shutdown() or is_in_cold_shutdown()


def announce_cold_shutdowns_early(worker: Any) -> None:
    """Have `is_in_cold_shutdown` be true before the worker cancels its tasks.

    Before Celery 5.7, a cold shutdown raises errors in solo and green tasks before it sets its
    flag.
    """
    wait = worker.wait_for_soft_shutdown

    def wait_and_announce() -> None:
        wait()  # it is the last step before the tasks are cancelled
        if not is_in_cold_shutdown():
            state.should_terminate = EX_FAILURE

    if celery.version_info < (5, 7):
        worker.wait_for_soft_shutdown = wait_and_announce


def _is_set(flag: object) -> bool:
    # Celery's shutdown flags hold an exit code, which may be 0.
    return flag is not None and flag is not False
