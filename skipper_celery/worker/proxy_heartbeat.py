"""A prefork worker's main process stands in for a child that can't look after its leases.

It renews them while one call holds the child's GIL, and saves what an exiting child could not.
"""

import atexit
import os
import pickle
import shutil
import tempfile
import threading
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import msgpack
from celery import signals

from skipper_celery.worker.lease_board import FOLDER
from skipper_engine.clock import SECOND
from skipper_engine.errors import StoreError
from skipper_engine.host import Engine
from skipper_engine.logs import log
from skipper_engine.store import Fence
from skipper_engine.turn import Lease, handover


class ProxyHeartbeat:
    """This thread looks after the children's leases. It is made before the pool has any."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._folder = os.environ[FOLDER] = tempfile.mkdtemp(prefix="skipper-leases-")
        # Until when it has renewed each lease.
        self._renewed: dict[Fence, int] = {}
        # It lasts as long as the process, since children go on after a shutdown has begun.
        self._thread = threading.Thread(target=self._run, name="skipper-proxy", daemon=True)
        atexit.register(self._remove_folder, os.getpid())
        signals.worker_shutdown.connect(self._adopt_unsaved)

    def start(self) -> None:
        if not self._thread.is_alive():
            self._thread.start()

    def _remove_folder(self, pid: int) -> None:
        if pid == os.getpid():
            shutil.rmtree(self._folder, ignore_errors=True)

    def _run(self) -> None:
        while True:
            self._engine.clock.sleep(min(self._engine.policy.lease // 12, SECOND))
            try:
                with self._engine.store.database.holding_off_forks():
                    self._adopt_unsaved()
                    self._renew()
            except StoreError as error:
                log.debug("The leases of busy children were not renewed. %s", error)

    def _adopt_unsaved(self, **_: object) -> None:
        # Only this user can write to the folder.
        for path in Path(self._folder).glob("*.unsaved"):
            with suppress(FileNotFoundError):  # another thread has taken it
                pickled = self._engine.store.cipher.decrypt(b"", "unsaved", path.read_bytes())
                path.unlink()
                for run, unsaved in pickle.loads(pickled):
                    handover.keep(Lease(self._engine, run), unsaved)

    def _renew(self) -> None:
        length, now = self._engine.policy.lease, self._engine.clock.now()
        self._renewed = {fence: until for fence, until in self._renewed.items() if until > now}
        # A child's own heartbeat renews a lease that has two thirds left.
        late = [
            fence
            for fence, expires in self._posted()
            if max(expires, self._renewed.get(fence, 0)) - now < length // 2
        ]
        renewed = self._engine.store.schedule.renew(late, now + length)
        self._renewed |= dict.fromkeys(renewed, now + length)

    def _posted(self) -> Iterator[tuple[Fence, int]]:
        import psutil  # only a worker needs it

        idle = (psutil.STATUS_STOPPED, psutil.STATUS_TRACING_STOP, psutil.STATUS_ZOMBIE)
        for path in Path(self._folder).glob("*[0-9]"):
            # A file that is read in mid-write has no lease that a row would match.
            with suppress(OSError, ValueError, TypeError, msgpack.UnpackException):
                try:
                    child = psutil.Process(int(path.name))
                    is_running = child.ppid() == os.getpid() and child.status() not in idle
                except psutil.Error:
                    path.unlink()
                    continue
                with path.open("rb") as file:
                    leases = msgpack.Unpacker(file, read_size=4096).unpack() if is_running else []
                for id, uid, epoch, expires in leases:
                    yield Fence(str(id), bytes(uid), int(epoch)), int(expires)
