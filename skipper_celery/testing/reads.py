"""Noticing where workflow code reads the clock or chance.

It uses Python's profiling hook, because coverage tools and debuggers need the tracing hook.
"""

import gc
import sys
import threading
import warnings
from collections.abc import Callable
from functools import partial
from types import FrameType
from typing import Any

from skipper_celery.guards import exemptions, origins
from skipper_celery.guards.origins import Line
from skipper_celery.testing.unrepeatable import Reads
from skipper_engine import context
from skipper_engine.execution import Execution

# These modules read only to time and label their own work, and the guards judge that work.
_HOUSEKEEPERS = (
    *("threading.", "queue.", "selectors.", "asyncio.base_events.", "multiprocessing."),
    *("sqlalchemy.", "django.db.backends.", "celery.app.", "celery.canvas."),
)


class NondeterminismWarning(UserWarning):
    """The harness gives this warning when workflow code reads the real clock or a random value.

    A replay would get another answer. Use `sk.now()`, `sk.random()`, `sk.uuid4()` or an action.
    """


class ReadWatch:
    """Keeps one problem for each line of workflow code that makes such a read."""

    def __init__(self) -> None:
        self.problems: dict[Line, str] = {}
        self._reads = Reads()
        self._warned: set[Line] = set()

    def switch(self, is_workflow_code: bool) -> Callable[[], None] | None:
        """Profiling is slow, so it is on only in workflow code. Another profiler is left alone."""
        if is_workflow_code:
            collector.watch()
        was = sys.getprofile()
        is_on = isinstance(getattr(was, "__self__", None), ReadWatch)
        if is_on == is_workflow_code or (was and not is_on):
            return None
        sys.setprofile(self.on_event if is_workflow_code else None)
        return partial(sys.setprofile, was)

    def on_event(self, frame: FrameType, event: str, function: Any) -> None:
        read = self._reads.recognise(frame, event, function)
        if read is None or (line := _line_that_reads(frame)) is None:
            return
        if isinstance(context.current(), Execution | context.Replayed):
            problem = f"it reaches {read.function}(), which differs on replay"
            self.problems.setdefault(line, f"{problem}. Use {read.better}, or an action.")
        elif isinstance(context.current(), context.InCondition):
            problem = f"a condition reaches {read.function}(), whose changes wake no run"
            self.problems.setdefault(line, f"{problem}. Use state fields, and the wait's timeout.")

    def warn(self) -> None:
        """Call it outside any run, because a filter may turn a warning into an error."""
        for line, problem in list(self.problems.items()):
            if line not in self._warned:
                self._warned.add(line)
                text = (
                    f"Workflow code at {line} is not deterministic: {problem} "
                    "If the read steers nothing, put it under `with sk.unchecked():`."
                )
                warnings.warn_explicit(text, NondeterminismWarning, *line)


class Collector:
    """Knows when the garbage collector runs, which calls others' code in the middle of any line."""

    def __init__(self) -> None:
        self._thread: int | None = None

    @property
    def is_running(self) -> bool:
        return self._thread == threading.get_ident()

    def watch(self) -> None:
        """Put this object's callbacks around all the others, which may have been added since."""
        if gc.callbacks[:1] + gc.callbacks[-1:] != [self._first, self._last]:
            self.unwatch()
            gc.callbacks[:] = [self._first, *gc.callbacks, self._last]

    def unwatch(self) -> None:
        gc.callbacks[:] = [each for each in gc.callbacks if each not in (self._first, self._last)]
        self._thread = None

    def _first(self, phase: str, _: object) -> None:
        self._thread = threading.get_ident()

    def _last(self, phase: str, _: object) -> None:
        if phase == "stop":
            self._thread = None


collector = Collector()


def _line_that_reads(frame: FrameType) -> Line | None:
    if collector.is_running or _is_housekeeping(frame):
        return None
    origin = origins.find(frame)
    return origin.line if origin and origin.is_direct and not origin.is_skippers else None


def _is_housekeeping(frame: FrameType | None) -> bool:
    """Whether such a module, or a reporter, lies between the read and the app's code."""
    while frame and not origins.is_apps(frame):
        if exemptions.is_reporter(frame) or f"{exemptions.module_of(frame)}.".startswith(
            _HOUSEKEEPERS
        ):
            return True
        frame = frame.f_back
    return False
