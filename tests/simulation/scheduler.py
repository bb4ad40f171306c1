"""Processes and their threads as greenlets, stepped one at a time on a virtual clock."""

import heapq
from itertools import count

from greenlet import getcurrent, greenlet

from skipper_engine.clock import SECOND

BEGINNING = 1_900_000_000 * SECOND
MILLISECOND = SECOND // 1000


class Killed(BaseException):
    """Unwinds a thread of a dead process. From then on all that it tries raises this again."""


class Thread(greenlet):
    """Like a real thread, it starts with context variables of its own."""

    def __init__(self, process, work):
        super().__init__()
        self.process = process
        self._work = work

    def run(self):
        try:
            if self.process.alive:
                self._work()
        except Killed:
            pass

    def is_alive(self):
        return not self.dead


def this_thread():
    """Workflow code runs on a greenlet of its own, under the thread that has its turn."""
    current = getcurrent()
    while current is not None and not isinstance(current, Thread):
        current = current.parent
    return current


class Scheduler:
    def __init__(self):
        self.now = BEGINNING
        self._home = getcurrent()
        self._queue = []
        self._order = count()

    def spawn(self, process, work, delay=0):
        thread = Thread(process, work)
        thread.parent = self._home
        self._resume_at(self.now + delay, thread)
        return thread

    def pause(self, duration):
        thread = getcurrent()
        if thread.process.alive:
            self._resume_at(self.now + max(duration, 0), thread)
            self._home.switch()
        if not thread.process.alive:
            raise Killed

    def step(self):
        self.now, _, thread = heapq.heappop(self._queue)
        if thread.process.alive and thread.process.frozen_until > self.now:
            self._resume_at(thread.process.frozen_until, thread)
        else:
            thread.switch()

    def close(self):
        """Unwind every thread now, or the garbage collector would, in the middle of other work."""
        while self._queue:
            thread = self._queue.pop()[2]
            thread.process.alive = False
            thread.switch()

    def _resume_at(self, at, thread):
        heapq.heappush(self._queue, (at, next(self._order), thread))
