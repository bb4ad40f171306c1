"""A batch is one message for many due runs, of which none can hold up the rest."""

import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from skipper_engine.batching import batches

LARGEST = 50
# So that a burst is spread over that many workers at least.
_FEWEST_MESSAGES = 20
PATIENCE_SECONDS = 0.1
# Where free slots have joined in, runs only wait if all are busy, and each then takes longer.
PATIENCE_IN_A_POOL_SECONDS = 0.5

Batch = Sequence[str]


def split(ids: Batch, size: int | None = None) -> Iterator[Batch]:
    return batches(ids, size or min(max(len(ids) // _FEWEST_MESSAGES, 1), LARGEST))


class Lineup:
    """A lineup has the runs of one batch that no thread has taken yet."""

    def __init__(
        self, ids: Batch, take: Callable[[str], None], is_stopping: Callable[[], bool]
    ) -> None:
        """A worker that is stopping takes no more, or it would lose leases that it never used."""
        self._waiting, self._lock = deque(ids), threading.Lock()
        self._count, self._take, self._is_stopping = len(ids), take, is_stopping

    def work(self) -> None:
        """Take runs until none is left. Any number of threads may do so at once."""
        while not self._is_stopping() and (id := self._next()) is not None:
            self._take(id)

    @contextmanager
    def for_a_moment(self, seconds: float, send: Callable[[list[Batch]], None]) -> Iterator[None]:
        """Send on what is left after the block, or after that long, even in mid-action."""

        def send_the_rest() -> None:
            with self._lock:
                rest = list(self._waiting)
                self._waiting.clear()
            if rest:
                # In batches of as many as were got through, so slow runs go singly.
                send(list(split(rest, max(self._count - len(rest) - 1, 1))))

        timer = threading.Timer(seconds, send_the_rest)
        timer.daemon = True
        timer.start()
        try:
            yield
        finally:
            timer.cancel()
            send_the_rest()

    def _next(self) -> str | None:
        with self._lock:
            return self._waiting.popleft() if self._waiting else None
