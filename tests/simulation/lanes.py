"""The store's lanes, with greenlets for their threads and the virtual clock for their waits."""

from collections import defaultdict
from contextvars import ContextVar

from skipper_engine.clock import FOREVER, SECOND
from skipper_engine.store.batch_updates import Update
from skipper_engine.store.lanes import Lane
from tests.simulation.scheduler import MILLISECOND

shared_epochs = ContextVar("shared_epochs", default=None)


class SimulatedLane(Lane):
    def __init__(self, process, name, call):
        def counted(batch):
            if len(batch) > 1:
                process.world.count(f"shared {name.removeprefix('skipper-')}")
            # For the observer, which otherwise takes a write for that of the thread's own lease.
            # A thawed turn and its successor may both be in the batch.
            epochs = defaultdict(set)
            updates = [one for one in batch if isinstance(one, Update)]
            for update in updates:
                epochs[update.id].add(update.fence[1])
            shared_epochs.set(epochs)
            answers = call(batch)
            for update, is_made in zip(updates, answers, strict=False):
                if is_made and update.fence[1] not in epochs[update.id]:
                    process.world.fail("fencing", f"A replaced owner of {update.id} was answered.")
            return answers

        self._process, self._thread = process, None
        super().__init__(name, counted)

    def pause(self, seconds):
        self._process.sleep(int(seconds * SECOND))

    def _start(self, name):
        """A thread that waited for work would be most of a seed's steps, so `_wait` starts one."""

    def _serve(self):
        while not self._waiting.empty():
            # A seed has few runs, which would hardly ever meet in a lane that is always quick.
            self._process.sleep(self._process.world.random.choice((0, 0, 10, 60)) * MILLISECOND)
            self._serve_once()

    def _wait(self, answer, seconds):
        process, pause = self._process, MILLISECOND
        if self._thread is None or not self._thread.is_alive():
            self._thread = process.spawn(self._serve)
        until = FOREVER if seconds is None else process.steady() + int(seconds * SECOND)
        while not answer.done() and process.steady() < until:
            process.sleep(pause)
            process.perhaps_interrupt()
            pause = min(2 * pause, 50 * MILLISECOND)
        if not answer.done():
            process.world.count("requests that a lane did not answer in time")
        return answer.done()
