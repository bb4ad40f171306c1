"""A prefork child tells the worker's main process about its leases through files.

Those that it holds are in a file that it has mapped into memory, so that posting them is cheap. If
it exits during an outage, as when Celery recycles it, it leaves its unsaved results in another.
"""

import mmap
import os
import pickle
import uuid
from collections.abc import Collection
from itertools import islice
from pathlib import Path

from celery import current_app, signals

from skipper_engine import forks
from skipper_engine.codec import blob
from skipper_engine.turn import Lease, wait_for_handovers

# The environment variable that holds the folder's path. A spawned child inherits nothing else.
FOLDER = "SKIPPER_LEASE_FOLDER"
_MOST_LEASES = 200
_FILE_BYTES = _MOST_LEASES * 1024


class LeaseBoard:
    """The board writes a pool child's files. It does nothing in any other process."""

    _memory: mmap.mmap | None
    _posted: dict[int, list[tuple[str, bytes, int, int]]]

    def __init__(self) -> None:
        self.after_fork()
        forks.watch(self)

    def open(self, **_: object) -> None:
        if folder := os.environ.get(FOLDER):
            with Path(folder, str(os.getpid())).open("w+b") as file:
                # Not a sparse file: on a full disk, a write to its mapping would kill the process.
                file.write(bytes(_FILE_BYTES))
                file.flush()
                self._memory = mmap.mmap(file.fileno(), _FILE_BYTES)

    def post(self, owner: int, leases: Collection[Lease]) -> None:
        """Publish the held leases. `owner` tells one Skipper's heartbeat from another's."""
        if self._memory is not None:
            self._posted[owner] = [(x.run.id, x.run.uid, x.run.epoch, x.expires) for x in leases]
            every = (lease for own in list(self._posted.values()) for lease in own)
            packed = blob.pack(list(islice(every, _MOST_LEASES)))
            self._memory[: len(packed)] = packed

    def leave_unsaved(self, **_: object) -> None:
        skipper = getattr(current_app, "skipper", None)
        heartbeat = skipper.engine.heartbeat if skipper and self._memory else None
        if skipper and heartbeat and (unsaved := heartbeat.take_the_unsaved()):
            draft = Path(os.environ[FOLDER], f"{os.getpid()}-{uuid.uuid4().hex}.draft")
            pickled = pickle.dumps([(x.run, parting) for x, parting in unsaved.items()])
            draft.write_bytes(skipper.engine.store.cipher.encrypt(b"", "unsaved", pickled))
            draft.rename(draft.with_suffix(".unsaved"))
        wait_for_handovers()  # of any other Skipper, because a pool's child skips atexit

    def before_fork(self) -> None:
        pass

    def after_fork(self) -> None:
        self._memory, self._posted = None, {}


board = LeaseBoard()
signals.worker_process_init.connect(board.open)
signals.worker_process_shutdown.connect(board.leave_unsaved)
