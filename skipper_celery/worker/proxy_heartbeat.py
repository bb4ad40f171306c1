"""A prefork worker's main process renews the leases of a child whose own heartbeat can't run.

That happens while one call holds the child's GIL. So each child keeps its leases in a file, which
it has mapped into memory, and the main process reads those of the children that are running.
"""

import atexit
import mmap
import os
import shutil
import tempfile
import threading
from collections.abc import Collection, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

import msgpack
from celery import signals

from skipper_engine import forks
from skipper_engine.clock import SECOND
from skipper_engine.codec import blob
from skipper_engine.errors import StoreError
from skipper_engine.logs import log
from skipper_engine.runtime.lease import Lease
from skipper_engine.runtime.seams import Engine
from skipper_engine.store.rows import Fence

# Spawned children inherit nothing else.
_FOLDER = "SKIPPER_LEASE_FOLDER"
_MOST_LEASES = 200
_FILE_BYTES = _MOST_LEASES * 1024


class Board:
    """A child's end. It does nothing in any other process."""

    _memory: mmap.mmap | None
    _posted: dict[int, list[tuple[str, bytes, int, int]]]

    def __init__(self) -> None:
        self.after_fork()
        forks.watch(self)

    def open(self, **_: object) -> None:
        if folder := os.environ.get(_FOLDER):
            Path(folder).mkdir(0o700, exist_ok=True)  # a cleaner of old files may have been here
            with Path(folder, str(os.getpid())).open("w+b") as file:
                # Real bytes: on a full disk, a write to a hole would kill the process.
                file.write(bytes(_FILE_BYTES))
                file.flush()
                self._memory = mmap.mmap(file.fileno(), _FILE_BYTES)

    def post(self, owner: int, leases: Collection[Lease]) -> None:
        """`owner` tells one Skipper's heartbeat from another's."""
        if self._memory is not None:
            self._posted[owner] = [(x.run.id, x.run.uid, x.run.epoch, x.expires) for x in leases]
            every = (lease for own in list(self._posted.values()) for lease in own)
            packed = blob.pack(list(islice(every, _MOST_LEASES)))
            self._memory[: len(packed)] = packed

    def before_fork(self) -> None:
        pass

    def after_fork(self) -> None:
        self._memory, self._posted = None, {}


board = Board()
signals.worker_process_init.connect(board.open)


class ProxyHeartbeat:
    """The main process's end. It is made before the pool has any children."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._folder = os.environ[_FOLDER] = tempfile.mkdtemp(prefix="skipper-leases-")
        # Until when it has renewed each lease.
        self._renewed: dict[Fence, int] = {}
        # It lasts as long as the process, since children go on after a shutdown has begun.
        self._thread = threading.Thread(target=self._run, name="skipper-proxy", daemon=True)
        atexit.register(self._remove_folder, os.getpid())

    def start(self) -> None:
        if not self._thread.is_alive():
            self._thread.start()

    def _remove_folder(self, pid: int) -> None:
        if pid == os.getpid():
            shutil.rmtree(self._folder, ignore_errors=True)

    def _run(self) -> None:
        on_sqlite = not self._engine.store.database.dialect.has_row_locks
        while True:
            self._engine.clock.sleep(min(self._engine.policy.lease // 12, SECOND))
            try:
                with forks.held_off(firmly=on_sqlite):
                    self._renew()
            except StoreError as error:
                log.warning("The leases of busy children were not renewed. %s", error)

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
        for path in Path(self._folder).glob("*"):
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
