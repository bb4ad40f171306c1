"""Reading the stack to find the line of workflow code that led to a call."""

import sys
import traceback
from collections.abc import Iterable, Iterator
from itertools import takewhile
from types import FrameType
from typing import NamedTuple

import greenlet

from skipper_celery.guards import exemptions
from skipper_celery.guards.exemptions import module_of
from skipper_engine import app_code, context

_GUARDS = ("skipper_celery.guards.", "skipper_celery.canvas.guard")
# These modules never call workflow code. The app's code under them is a listener or a validator.
_PLUMBING = ("skipper_celery.", "skipper_engine.store.", "skipper_engine.codec.")
# A pass through workflow code begins in these modules.
_ENTRANCES = (
    "skipper_engine.machine.",
    "skipper_engine.execution.methods",
    "skipper_engine.execution.driver",
)


class Line(NamedTuple):
    """A line of source code, and the module that it is in."""

    path: str
    number: int
    module: str

    def __str__(self) -> str:
        return f"{self.path}:{self.number}"


class Origin(NamedTuple):
    """Where a call comes from."""

    # There is none if a library's function or a task was itself given as a machine's hook.
    line: Line | None
    # The app's code led to the call with none of Skipper's in between.
    is_direct: bool
    # Skipper made the call for its own purposes.
    is_skippers: bool

    @property
    def where(self) -> str:
        return f" at {self.line}" if self.line else ""


def find(frame: FrameType | None = None) -> Origin | None:
    """Where the call that `frame` is making comes from. None if it is exempt from the checks."""
    current = context.current()
    if not current.is_workflow_code or current.is_in_engine:
        return None
    if exemptions.is_unchecked(current, lambda: _with_the_waiting_code(current)):
        return None
    stack = _outwards(frame or sys._getframe())
    inner: list[FrameType] = []
    for caller in stack:
        if app_code.package_of(caller) in app_code.OURS:
            break
        if exemptions.exempts(caller):
            return None
        inner.append(caller)
    else:
        return None  # this thread has only inherited its context from workflow code
    if inner and not exemptions.signal_handlers().isdisjoint(each.f_code for each in inner):
        return None
    is_skippers = module_of(caller).startswith(_PLUMBING)
    if line := first_line(inner):
        return Origin(line, True, is_skippers)
    outer = takewhile(lambda each: not module_of(each).startswith(_ENTRANCES), (caller, *stack))
    return Origin(first_line(outer), False, is_skippers)


def first_line(frames: Iterable[FrameType]) -> Line | None:
    return next((line_of(frame) for frame in frames if is_apps(frame)), None)


def line_of(frame: FrameType) -> Line:
    return Line(frame.f_code.co_filename, frame.f_lineno, module_of(frame))


def is_apps(frame: FrameType) -> bool:
    # A generated method, such as a dataclass's __init__, has no line to show.
    code = frame.f_code
    is_generated = code.co_filename.startswith("<") and code.co_name.startswith("__")
    return app_code.owns_frame(frame) and not is_generated


def _with_the_waiting_code(current: context.Context) -> Iterator[FrameType]:
    """A condition runs on the worker's stack, apart from the workflow code that waits for it."""
    yield from _outwards(sys._getframe())
    if frame := current.waiting_frame():
        yield from (each for each, _ in traceback.walk_stack(frame))


def _outwards(frame: FrameType | None) -> Iterator[FrameType]:
    """The stack goes on in each greenlet's parent, as under SQLAlchemy's asyncio layer."""
    current: greenlet.greenlet | None = greenlet.getcurrent()
    while frame:
        if not module_of(frame).startswith(_GUARDS):
            yield frame
        frame = frame.f_back
        if frame is None and current is not None and (current := current.parent) is not None:
            frame = current.gr_frame
