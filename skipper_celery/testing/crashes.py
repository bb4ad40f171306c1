"""Killing a harness's one imaginary worker, and having another take over at once."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from skipper_celery.worker.interrupts import CeleryInterrupts
from skipper_engine.host import FaultPoints, InAction
from skipper_engine.store import Run, Write


class Crash(Exception):
    """The simulated death of a worker."""


class Point(NamedTuple):
    """A moment at which a process could die."""

    when: str  # before or after
    what: str  # an action's name, or "a commit"
    run: str
    is_action: bool

    def __str__(self) -> str:
        return f"{self.when} {self.what} of run {self.run!r}"


class Crashes(CeleryInterrupts, FaultPoints):
    """Kills the worker at a chosen fault point. From then on, none of its writes gets through."""

    def __init__(self, take_over: Callable[[str], object], after_turn: Callable[[], None]) -> None:
        """`take_over` has another worker execute the run of that id."""
        super().__init__()
        self._take_over, self._after_turn = take_over, after_turn
        self._depth = 0
        self._is_fatal: Callable[[Point], bool] = lambda point: False
        self._dead = False
        # The actions for which a crash was asked for, and is still to come.
        self._awaited: list[str] = []
        self._orphans: list[str] = []

    def wherever(self, is_fatal: Callable[[Point], bool]) -> None:
        self._is_fatal = is_fatal

    def after(self, name: str, recorded: bool) -> None:
        earlier, ahead = self._is_fatal, [{("after", name)}, {("after", "a commit")}]
        if not recorded:
            # A transactional action has committed by "after", unless it raised.
            ahead = [{("before the commit of", name), ("after", name)}]

        def is_fatal(point: Point) -> bool:
            if earlier(point):
                return True
            if not ahead or (point.when, point.what) not in ahead[0]:
                return False
            ahead.pop(0)
            if not ahead:
                self._awaited.remove(name)
            return not ahead

        self._awaited.append(name)
        self._is_fatal = is_fatal

    def check_all_happened(self) -> None:
        if self._awaited:
            raise AssertionError(
                f"crash_after({self._awaited[0]}) crashed nothing. Call it before a run reaches "
                "the action, and then h.drain() or result()."
            )

    def caused(self, error: BaseException) -> bool:
        return self._dead or super().caused(error)

    @contextmanager
    def watching(self, inline: bool) -> Iterator[None]:
        self._depth += 1
        try:
            yield
        finally:
            self._depth -= 1
        # With no wait for the lease, so that a crash moves no clock.
        while self._orphans:
            self._take_over(self._orphans.pop())
        if not self._depth:  # else an action has started this run inline
            self._after_turn()

    def before_commit(self, run: Run, write: Write) -> None:
        self._reach(Point("before", "a commit", run.id, is_action=False))

    def after_commit(self, run: Run, write: Write) -> None:
        self._reach(Point("after", "a commit", run.id, is_action=False))

    def before_action(self, inside: InAction) -> None:
        self._reach(_at("before", inside))

    def before_action_commit(self, inside: InAction) -> None:
        self._reach(_at("before the commit of", inside))

    def after_action(self, inside: InAction) -> None:
        self._reach(_at("after", inside))

    def before_abandon(self, run: Run) -> bool:
        was_dead, self._dead = self._dead, False
        self._orphans += [run.id] * was_dead
        return was_dead

    def _reach(self, point: Point) -> None:
        if self._dead or self._is_fatal(point):
            self._dead = True
            raise Crash(str(point))


def _at(when: str, inside: InAction) -> Point:
    return Point(when, inside.action.removeprefix("#"), inside.run_id, is_action=True)
