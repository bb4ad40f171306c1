"""A batch is one message for many due runs, of which none can hold up the rest."""

import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence

LARGEST = 50
# So that a burst is spread over that many workers at least.
_FEWEST_MESSAGES = 20
_PATIENCE_SECONDS = 0.1

Batch = Sequence[str]


def split(ids: Batch, size: int | None = None) -> Iterator[Batch]:
    size = size or min(max(len(ids) // _FEWEST_MESSAGES, 1), LARGEST)
    return (ids[start : start + size] for start in range(0, len(ids), size))


def work_through(
    ids: Batch, take: Callable[[str], None], send: Callable[[list[Batch]], None]
) -> None:
    """Take the runs in turn, for a moment. Then the rest are sent on, even in mid-action."""
    waiting, lock = deque(ids), threading.Lock()

    def send_the_rest() -> None:
        with lock:
            rest = list(waiting)
            waiting.clear()
        if rest:
            # In batches of as many as were got through, so slow runs go singly.
            send(list(split(rest, max(len(ids) - len(rest) - 1, 1))))

    def next_id() -> str | None:
        with lock:
            return waiting.popleft() if waiting else None

    timer = threading.Timer(_PATIENCE_SECONDS, send_the_rest)
    timer.daemon = True
    timer.start()
    try:
        for id in iter(next_id, None):
            take(id)
    finally:
        timer.cancel()
        send_the_rest()
