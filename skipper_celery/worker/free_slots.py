"""The free slots of a threads or gevent pool help with a batch, and need no message for that.

Taking a message costs a worker more than a whole run does, and it takes them one at a time. Each
helper is a task like any other, with Celery's signals, time limits and shutdowns.
"""

from contextlib import suppress
from typing import Any
from uuid import uuid4
from weakref import WeakValueDictionary

from skipper_celery import celery_internals
from skipper_celery.worker.batches import Lineup

# By the task id of each helper. They are not in its headers, which an app's hooks may send on.
# One that begins after its lineup is gone is an ordinary repeated wake-up, which does no harm.
_lineups: WeakValueDictionary[str, Lineup] = WeakValueDictionary()


def lineup_of(task: Any) -> Lineup | None:
    """Return the lineup that the running task is to help with, if it is a helper."""
    return _lineups.pop(task.request.id, None)


def help_with(lineup: Lineup, task: Any, pool: Any, most: int) -> None:
    """Start helpers for the running task. Any task that the worker has received comes first."""
    args = task.request.args[:2]
    with suppress(RuntimeError):  # the pool has shut down
        for _ in range(most):
            if (
                celery_internals.reserved_task_count() >= pool.limit
                or celery_internals.is_stopping()
            ):
                break
            _lineups[id := str(uuid4())] = lineup
            celery_internals.start_in_the_pool(task, id, args, pool)
