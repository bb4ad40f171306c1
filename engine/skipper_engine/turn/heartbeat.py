"""Renews this process's leases, from one thread that lives while there are any."""

import atexit
import threading
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar
from weakref import WeakSet

from skipper_engine import forks
from skipper_engine.clock import SECOND
from skipper_engine.errors import StoreError
from skipper_engine.host.engine import Engine
from skipper_engine.logs import log
from skipper_engine.turn.lease import Lease

T = TypeVar("T")
Post = Callable[[Collection[Lease]], None]

_MOST_IN_BACKGROUND = 100
_all: "WeakSet[Heartbeat]" = WeakSet()


@atexit.register
def wait_for_handovers(**_: object) -> None:
    """Hold up a process that is about to exit, and would take unsaved results along."""
    for heartbeat in list(_all):
        heartbeat.wait_for_the_background()


class Heartbeat(forks.Forkable):
    """Renews the leases of turns that are under way, and of those still to be handed over."""

    _thread: threading.Thread | None
    # The leases whose turns are over, each with what its turn could not save.
    _in_background: dict[Lease, Any]

    def __init__(self, engine: Engine, post: Post = lambda leases: None) -> None:
        """`post` is told of each change in the leases, for a process that may have to stand in."""
        self._engine = engine
        self._post = post
        self.after_fork()
        forks.watch(self)
        _all.add(self)

    @contextmanager
    def renewing(self, lease: Lease) -> Iterator[None]:
        try:
            with self._lock:
                self._leases.add(lease)
                self._post(self._leases)
                if self._thread is None or not self._thread.is_alive():
                    self._thread = threading.Thread(
                        target=self._run, name="skipper-heartbeat", daemon=True
                    )
                    self._thread.start()
            yield
        finally:
            with self._lock:
                if lease not in self._in_background:
                    self._leases.discard(lease)
                    self._post(self._leases)

    @property
    def has_room(self) -> bool:
        return len(self._in_background) < _MOST_IN_BACKGROUND

    def in_background(self, lease: Lease, unsaved: T, save: Callable[[Lease, T], None]) -> bool:
        """Keep renewing a lease until a thread has saved what its turn could not."""

        def run() -> None:
            with self.renewing(lease):
                try:
                    save(lease, unsaved)
                finally:
                    self._in_background.pop(lease, None)

        if not self.has_room:
            return False
        self._in_background[lease] = unsaved
        self.spawn("skipper-handover", run)
        return True

    def take_the_unsaved(self) -> dict[Lease, Any]:
        """Give up what is unsaved, for another process to save. Then nothing here waits for it."""
        unsaved, self._in_background = self._in_background, {}
        return unsaved

    def wait_for_the_background(self) -> None:
        clock = self._engine.clock
        give_up = clock.now() + self._engine.policy.lease
        while self._in_background and clock.now() < give_up:
            clock.sleep(SECOND // 20)
        for lease in list(self._in_background):
            log.warning("Run %r was not saved, so its last action may run again.", lease.run.id)

    def spawn(self, name: str, work: Callable[[], None]) -> None:
        threading.Thread(target=work, name=name, daemon=True).start()

    def after_fork(self) -> None:
        self._lock = threading.Lock()
        self._leases: set[Lease] = set()
        self._in_background = {}
        self._thread = None

    def _run(self) -> None:
        is_failing = False
        while True:
            # Several ticks to a grace period, so that a renewal that was locked out gets through.
            self._engine.clock.sleep(min(self._engine.policy.lease // 12, SECOND))
            with self._lock:
                leases = list(self._leases)
                if not leases:
                    self._thread = None
                    return
            try:
                self._renew(leases)
                is_failing = False
            except StoreError as error:
                (log.debug if is_failing else log.warning)("Leases were not renewed. %s", error)
                is_failing = True

    def _renew(self, leases: list[Lease]) -> None:
        length = self._engine.policy.lease
        until = self._engine.clock.now() + length
        aging = {id(lease.run): lease for lease in leases if until - lease.expires >= length // 3}
        if aging:
            store = self._engine.store
            with store.database.holding_off_forks():
                renewed = store.schedule.renew([a.run for a in aging.values()], until)
            for run in renewed:
                aging[id(run)].note_renewal(until)
            with self._lock:
                self._post(self._leases)
