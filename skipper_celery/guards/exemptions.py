"""The code that may have effects, and read the clock, although workflow code is running."""

import inspect
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from types import CodeType, FrameType

from skipper_engine import context
from skipper_engine.app_code import package_of

# What these packages do, even through the app's own modules and handlers, steers no workflow.
_BYSTANDERS = {
    *("importlib", "_frozen_importlib", "logging", "warnings", "_py_warnings", "weakref"),
    *("bdb", "pdb", "_pydevd_bundle", "_pytest"),
}
_REPORTERS = {
    *("sentry_sdk", "rollbar", "bugsnag", "honeybadger", "raygun4py", "pybrake"),
    *("opentelemetry", "ddtrace", "newrelic", "elasticapm", "logfire", "structlog", "loguru"),
}
# Reporters keep their wrappers of other people's functions in modules with these names.
_WRAPPING = {"integrations", "instrumentation", "contrib", "hooks", "wrapping", "object_wrapper"}

_YIELDS = inspect.CO_GENERATOR | inspect.CO_ASYNC_GENERATOR


@dataclass
class _Block:
    """One use of `unchecked`."""

    # It is None once the block has ended.
    opened_in: context.Context | None
    # The block holds only while this generator runs, because it may yield inside the block.
    generator: FrameType | None


_blocks: ContextVar[tuple[_Block, ...]] = ContextVar("skipper_unchecked", default=())


@contextmanager
def unchecked() -> Iterator[None]:
    """Let workflow code in a `with` block do what would otherwise block its run, or be warned of.

    That means using threads, plain Celery tasks, database queries, the clock and random values.
    Every replay runs the block again, so it must be safe to repeat, and must not affect which calls
    the workflow makes.
    """
    block = _Block(context.current(), _generator_around(sys._getframe()))
    _blocks.set((*(other for other in _blocks.get() if other.opened_in), block))
    try:
        yield
    finally:
        # Generators end their blocks in any order, and perhaps in another thread.
        block.opened_in = block.generator = None


def is_unchecked(current: context.Context, stack: Callable[[], Iterator[FrameType]]) -> bool:
    return any(
        _covers(block.opened_in, current) and (not block.generator or block.generator in stack())
        for block in _blocks.get()
    )


def _generator_around(frame: FrameType) -> FrameType | None:
    """The innermost but for context managers, which yield so that their caller is in the block."""
    while caller := frame.f_back:
        if frame.f_code.co_flags & _YIELDS and module_of(caller) != "contextlib":
            return frame
        frame = caller
    return None


def _covers(opened_in: context.Context | None, current: context.Context) -> bool:
    """A block covers the conditions of its waits, but not the signal handlers that run in them."""
    if opened_in is None or opened_in is current:
        return opened_in is current
    is_same_run = opened_in.is_workflow_code and opened_in.run_id == current.run_id
    return is_same_run and isinstance(current, context.InCondition)


def exempts(frame: FrameType) -> bool:
    """Whether all that runs under this frame is exempt."""
    if package_of(frame) in _BYSTANDERS or frame.f_code.co_name == "__del__":
        return True
    return is_reporter(frame) and not _is_wrapper(frame)


def is_reporter(frame: FrameType) -> bool:
    return package_of(frame) in _REPORTERS


def signal_handlers() -> set[CodeType | None]:
    """Python runs the handler of a POSIX signal on top of whatever code it interrupts."""
    return {getattr(signal.getsignal(n), "__code__", None) for n in signal.valid_signals()}


def module_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__", ""))


def _is_wrapper(frame: FrameType) -> bool:
    """Sentry wraps `Thread.start` and every query, which must not make all of those exempt."""
    is_closure = "<locals>" in frame.f_code.co_qualname
    return is_closure or not _WRAPPING.isdisjoint(module_of(frame).split("."))
