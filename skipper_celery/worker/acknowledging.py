"""In a gevent pool, Skipper's tasks take turns to acknowledge their messages.

There each task does so by itself, on a connection of its own, and kombu has only ten to Redis. A
burst of timers would use them up. The worker would then lose its broker, and with it whichever of
the app's tasks was just arriving.
"""

import threading
from typing import Any

from celery.utils.imports import symbol_by_name


def take_turns(*tasks: Any) -> None:
    """Call this once the pool has started, so that the semaphore is one that gevent has patched."""
    turns = threading.BoundedSemaphore(3)
    for task in tasks:

        class OrderlyRequest(symbol_by_name(task.Request)):  # type: ignore[misc]
            def acknowledge(self) -> None:
                with turns:
                    super().acknowledge()

        task.Request = OrderlyRequest
