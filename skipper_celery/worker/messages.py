"""Skipper sends two kinds of Celery message: wake-ups, and the sweeper's probes."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from skipper_celery.worker import batches
from skipper_celery.worker.batches import Batch
from skipper_engine.store import WakeUp

WAKE_TASK = "skipper_celery.wake"
PROBE_TASK = "skipper_celery.probe"

# A queue and a priority.
Route = tuple[str, int | None]


class Message(NamedTuple):
    """A message is one call of a task, ready to publish. Its `eta` is in nanoseconds."""

    task: str
    args: tuple[Any, ...]
    queue: str
    eta: int
    priority: int | None = None


def wake_ups(route: Route, due_at: int, ids: Iterable[Batch]) -> Iterator[Message]:
    """Yield one message for each batch of run ids."""
    for first, *others in ids:
        args = (first, due_at, others, *route) if others else (first, due_at)
        yield Message(WAKE_TASK, args, route[0], due_at, route[1])


def shared(due: Mapping[Route, list[WakeUp]], size: int | None = None) -> Iterator[Message]:
    """Yield messages that the runs of each route share, up to `size` to a message."""
    for route, runs in due.items():
        latest, ids = max(run.due_at for run in runs), [run.id for run in runs]
        yield from wake_ups(route, latest, batches.split(ids, size))
