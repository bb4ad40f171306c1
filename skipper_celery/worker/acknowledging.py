"""In a gevent pool, Skipper's tasks take turns to acknowledge their messages.

There each task does so by itself, on a connection of its own, and kombu has only ten to Redis. A
burst of timers would use them up. The worker would then lose its broker, and with it whichever of
the app's tasks was just arriving.
"""

import threading
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from skipper_celery.celery_internals import Request

_turns: AbstractContextManager[Any] = nullcontext()


def take_turns() -> None:
    """Call this once the pool has started, so that the lock is one that gevent has patched."""
    global _turns
    _turns = threading.BoundedSemaphore(3)


class OrderlyRequest(Request):  # type: ignore[misc]
    """This is the request class of Skipper's two tasks."""

    def acknowledge(self) -> None:
        with _turns:
            super().acknowledge()
