"""Forcing crashes and races at the engine's declared fault points."""

from collections.abc import Callable
from dataclasses import dataclass

import sqlalchemy as sa

from skipper_engine.errors import StoreError
from skipper_engine.host.hooks import FaultPoints

POINTS = {name for name in vars(FaultPoints) if not name.startswith("_")}


@dataclass(eq=False)
class Hook:
    """What a test has attached. `do` and `when` get the arguments of the fault point."""

    points: tuple[str, ...]
    do: Callable
    when: Callable
    once: bool
    is_attached: bool = True
    has_fired: bool = False

    def detach(self):
        self.is_attached = False

    def reach(self, point, arguments):
        if self.is_attached and point in self.points and self.when(*arguments):
            self.has_fired, self.is_attached = True, not self.once
            self.do(*arguments)


class Faults:
    """Stands in for an engine's fault points. It calls a test's hooks, and then the engine's own.

    In the harness those are its `Crashes`, so `h.crash_after` still works.
    """

    def __init__(self, engine):
        self._own, engine.faults = engine.faults, self
        self._hooks, self._failures = [], []

    def at(self, *points, do, when=lambda *_: True, once=False):
        """Call `do` whenever the engine reaches one of the points and `when` holds."""
        assert POINTS.issuperset(points), f"The fault points are {sorted(POINTS)}"
        self._hooks.append(hook := Hook(points, do, when, once))
        return hook

    def check(self):
        """Fail if a hook never fired, or if the engine swallowed the failure of its assertion."""
        if self._failures:
            raise self._failures[0]
        idle = [hook.points for hook in self._hooks if not hook.has_fired]
        assert not idle, f"The hooks at {idle} never fired"

    def __getattr__(self, point):
        own = getattr(self._own, point)

        def reach(*arguments):
            try:
                for hook in [*self._hooks]:
                    hook.reach(point, arguments)
            except AssertionError as failure:
                self._failures.append(failure)
                raise
            return own(*arguments)

        return reach


def take_the_database_down(engine):
    """From here on every statement fails, through SQLAlchemy's own hook."""

    def refuse(*_):
        raise StoreError("down")

    sa.event.listen(engine.store.database.engine, "before_cursor_execute", refuse)
