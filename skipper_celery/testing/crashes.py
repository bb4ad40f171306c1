"""Killing a harness's one imaginary worker, and having another take over at once."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple, cast

from skipper_celery.worker.interrupts import CeleryInterrupts
from skipper_engine import context
from skipper_engine.execution.executor import execute
from skipper_engine.host.action_environment import ActionEnvironment
from skipper_engine.host.engine import Engine
from skipper_engine.store.app_transactions import Caller
from skipper_engine.store.rows import Run, Write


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


class Crashes(CeleryInterrupts):
    """From a crash on, nothing that the dead worker writes gets through."""

    def __init__(self, engine: Engine, after_turn: Callable[[], None]) -> None:
        super().__init__()
        self._after_turn = after_turn
        self._depth = 0
        self.is_fatal: Callable[[Point], bool] = lambda point: False
        self._engine = engine
        self._dead = False
        # The actions for which a crash was asked for, and is still to come.
        self._awaited: list[str] = []
        self._orphans: list[str] = []
        runs = engine.store.runs
        self._write, self._abandon = runs.write, runs.abandon
        vars(runs).update(write=self._mortal_write, abandon=self._lose_lease)
        engine.interrupts, engine.environment = self, _Mortal(engine.environment, self)

    def after(self, name: str, recorded: bool) -> None:
        earlier, ahead = self.is_fatal, [{("after", name)}, {("after", "a commit")}]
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
        self.is_fatal = is_fatal

    def check_all_happened(self) -> None:
        if self._awaited:
            raise AssertionError(
                f"crash_after({self._awaited[0]}) crashed nothing. Call it before a run reaches "
                "the action, and then h.drain() or result()."
            )

    def reach(self, point: Point) -> None:
        if self._dead or self.is_fatal(point):
            self._dead = True
            raise Crash(str(point))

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
            execute(self._engine, self._orphans.pop())
        if not self._depth:  # else an action has started this run inline
            self._after_turn()

    def _mortal_write(self, run: Run, write: Write, **conditions: bool) -> bool:
        if not run.leased:  # a repair, which no worker makes
            return self._write(run, write, **conditions)
        self.reach(Point("before", "a commit", run.id, is_action=False))
        written = self._write(run, write, **conditions)
        if written:
            self.reach(Point("after", "a commit", run.id, is_action=False))
        return written

    def _lose_lease(self, run: Run, columns: dict[str, Any]) -> bool:
        if self._dead:
            self._dead, columns = False, {"due_at": self._engine.clock.now(), "sent_at": None}
            self._orphans.append(run.id)
        return self._abandon(run, columns)


class _Mortal(ActionEnvironment):
    def __init__(self, real: ActionEnvironment, crashes: Crashes) -> None:
        self._real = real
        self._crashes = crashes
        vars(self).update(caller=real.caller, is_bug=real.is_bug, run_coroutine=real.run_coroutine)
        vars(self).update(join=real.join, before_turn=real.before_turn)

    @contextmanager
    def around_action(self) -> Iterator[None]:
        self._reach("before")
        try:
            with self._real.around_action():
                yield
        finally:
            self._reach("after")

    @contextmanager
    def transaction(self, engine: Engine) -> Iterator[Caller]:
        with self._real.transaction(engine) as shared:
            yield shared
            self._reach("before the commit of")

    def _reach(self, when: str) -> None:
        inside = cast(context.InAction, context.current())
        name = inside.action.removeprefix("#")
        self._crashes.reach(Point(when, name, inside.run_id or "", is_action=True))
