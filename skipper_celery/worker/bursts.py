"""Gathering the wake-ups of a loop that starts or signals run after run, to share messages."""

import atexit
import threading
import time
from collections.abc import Callable
from weakref import WeakSet

from celery.signals import worker_process_shutdown

from skipper_engine import forks
from skipper_engine.store.rows import WakeUp

# A wake-up this soon after the last is part of a burst, and may wait that long for others.
GAP_SECONDS = 0.003
_LINGER_SECONDS = 0.02
_THREAD = "skipper-burst"

_bursts: "WeakSet[Burst]" = WeakSet()


class Burst:
    _gathered: list[WakeUp]

    def __init__(self, send: Callable[[list[WakeUp]], None]) -> None:
        self._send = send
        self.after_fork()
        forks.watch(self)
        _bursts.add(self)

    def note_a_send(self) -> None:
        self._latest = time.monotonic()

    def takes(self, run: WakeUp) -> bool:
        """False if the caller is to send it at once."""
        with self._lock:
            if not self._gathered and time.monotonic() - self._latest > GAP_SECONDS:
                return False
            if not self._gathered:
                timer = threading.Timer(_LINGER_SECONDS, self.flush)
                timer.daemon, timer.name = True, _THREAD
                timer.start()
            self._gathered.append(run)
            self.note_a_send()
        return True

    def flush(self) -> None:
        with self._lock:
            gathered, self._gathered = self._gathered, []
        if gathered:
            self._send(gathered)

    def before_fork(self) -> None:
        pass

    def after_fork(self) -> None:
        self._lock = threading.Lock()
        self._gathered = []
        self._latest = float("-inf")


@atexit.register
@worker_process_shutdown.connect  # type: ignore[untyped-decorator]  # a pool's child skips atexit
def _flush_all(**_: object) -> None:
    for burst in list(_bursts):
        burst.flush()
