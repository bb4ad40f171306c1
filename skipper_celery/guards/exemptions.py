"""The code that may have effects, and read the clock, although workflow code is running."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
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

_unchecked_in: ContextVar[context.Context | None] = ContextVar("skipper_unchecked", default=None)


@contextmanager
def unchecked() -> Iterator[None]:
    """Let workflow code use threads, plain tasks, queries, the clock and chance in this block.

    Every replay runs the block again, so it must be safe to repeat, and must steer nothing.
    """
    outer = _unchecked_in.get()
    _unchecked_in.set(context.current())
    try:
        yield
    finally:
        _unchecked_in.set(outer)  # a token would fail in a generator that another thread closes


def is_unchecked(current: context.Context) -> bool:
    """A block covers the conditions of its waits, but not the signal handlers that run in them."""
    opened_in = _unchecked_in.get()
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
