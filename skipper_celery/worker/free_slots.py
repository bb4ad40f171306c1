"""The free slots of a threads or gevent pool help with a batch, and need no message for that.

Taking a message costs a worker more than a whole run does, and it takes them one at a time. Each
helper is a task like any other, with Celery's signals, time limits and shutdowns.
"""

from contextlib import suppress
from typing import Any

from skipper_celery import celery_internals
from skipper_celery.worker.batches import Lineup

_LINEUP = "skipper_lineup"


def lineup_of(task: Any) -> Lineup | None:
    """Return the lineup that the running task is to help with, if it is a helper."""
    lineup: Lineup | None = task.request.get(_LINEUP)
    return lineup


def help_with(lineup: Lineup, task: Any, pool: Any, most: int) -> None:
    """Start helpers for the running task. Any task that the worker has received comes first."""
    args, is_stopping = task.request.args[:2], celery_internals.is_in_warm_shutdown
    with suppress(RuntimeError):  # the pool has shut down
        for _ in range(most):
            if celery_internals.reserved_task_count() >= pool.limit or is_stopping():
                break
            celery_internals.start_in_the_pool(task, args, {_LINEUP: lineup}, pool)
