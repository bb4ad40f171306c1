"""Each workflow is also a Celery task: its message starts the run, whose end completes it."""

import time
from dataclasses import replace
from typing import Any
from weakref import WeakSet

from celery import Celery, Task
from celery.exceptions import Ignore, Reject, SoftTimeLimitExceeded
from celery.utils.time import get_exponential_backoff_interval

from skipper_celery import celery_internals, hosts
from skipper_celery.canvas import replies, results, values
from skipper_celery.client.handles import Handle
from skipper_celery.client.options import start_options
from skipper_celery.client.sender import committing_alone
from skipper_celery.worker import routes
from skipper_engine.definitions import WORKFLOWS, Definition
from skipper_engine.errors import RunCancelled, RunFailed, StoreError
from skipper_engine.status import Status

_IN_PLACE_SECONDS = 30
_apps: WeakSet[Celery] = WeakSet()


def install(app: Celery) -> None:
    if app.finalized:
        _register_all(app)
    else:  # making a task would read the configuration, which may not be there yet
        app.on_after_finalize.connect(_register_all)


def task_name(definition: Definition) -> str:
    return routes.WORKFLOW_PREFIX + definition.name


def queue_for(app: Celery, definition: Definition, args: Any, kwargs: Any) -> str | None:
    options = {"queue": definition.options.queue}
    return routes.queue_of(app, task_name(definition), options, args, kwargs)


def _register_all(sender: Celery, **_: Any) -> None:
    if sender not in _apps:
        _apps.add(sender)
        for definition in WORKFLOWS:
            _register(sender, definition)


def _register(app: Celery, definition: Definition) -> None:
    name = definition.name

    def run(task: Task, /, *args: Any, **kwargs: Any) -> Any:
        return _start(task, WORKFLOWS.get(name) or definition, args, kwargs)

    # Celery would keep an earlier definition's task.
    celery_internals.forget_task(app, task_name(definition))
    task = app.task(
        run,
        name=task_name(definition),
        bind=True,
        shared=False,
        typing=False,
        lazy=False,
        # Until the run is stored, the message is all there is of it.
        acks_late=True,
        reject_on_worker_lost=True,
        max_retries=None,
        # A redelivery would write STARTED over the run's failure.
        track_started=False,
    )
    if definition.options.queue:  # as an option of `task`, it would warn the user
        task.queue = definition.options.queue


def _start(
    task: Task, definition: Definition, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Any:
    request, app = task.request, task.app
    in_place = request.is_eager or request.called_directly
    queue = routes.queue_with(app, (request.delivery_info or {}).get("routing_key"))
    if queue in (None, app.conf.task_default_queue):  # as from a sender that knows no routes
        queue = queue_for(app, definition, args, kwargs)
    options = start_options(queue=queue)
    options = replace(options, then=None if in_place else replies.reply_for(app, request))
    handle = Handle[Any](definition, request.id, options, host=app.skipper)
    args, kwargs = values.typed(definition.signature, args, kwargs)
    if in_place:
        return _value_of(handle.start_inline(*args, **kwargs))
    try:
        with committing_alone():  # the message is acknowledged as soon as this returns
            handle.start(*args, **kwargs)
    except (StoreError, SoftTimeLimitExceeded) as error:
        pause = get_exponential_backoff_interval(1, request.retries, 60, full_jitter=True)
        try:
            raise task.retry(exc=error, countdown=pause + 1) from error
        except Reject:  # the broker is down too, and Celery would drop the message
            raise Reject(error, requeue=True) from error
    raise Ignore  # so that Celery neither stores a result nor goes on with the canvas yet


def _value_of(run: Handle[Any]) -> Any:
    """Wait for the result in place, as in eager mode. Such a caller can't signal or wait long."""
    deadline, wait = time.time() + _IN_PLACE_SECONDS, 0.0
    while True:
        try:
            return run.result(wait)
        except (RunFailed, RunCancelled) as ending:
            failure = results.error_of(ending)
            break
        except TimeoutError as error:
            info = run.describe()
            is_parked = info.status in (Status.WAITING, Status.RETRYING)
            wakes = info.wake_at.timestamp() if info.wake_at else deadline
            hopeless = info.status == Status.BLOCKED or (is_parked and wakes >= deadline)
            if hopeless or hosts.harnesses or time.time() >= deadline:
                raise TimeoutError(
                    f"{error} A task that is run in place, as in eager mode, can't wait for "
                    "that. The run is stored: use its handle."
                ) from None
            wait = 0.25
    raise failure


def _register_everywhere(definition: Definition) -> None:
    for app in list(_apps):
        _register(app, definition)


WORKFLOWS.watchers.append(_register_everywhere)
