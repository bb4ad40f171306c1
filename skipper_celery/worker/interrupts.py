"""This module tells Celery's time limits and shutdowns apart from the errors of users' code."""

import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from types import FrameType
from typing import Any

from celery import signals
from celery.exceptions import SoftTimeLimitExceeded

from skipper_celery import celery_internals
from skipper_celery.celery_internals import SOFT_LIMIT_HANDLER, SOFT_LIMIT_SIGNAL
from skipper_engine import context
from skipper_engine.host import InAction, Interrupts

# When a green pool will raise its hard time limit in this task, by the monotonic clock.
_hard_limit_at: ContextVar[float] = ContextVar("skipper_hard_limit_at", default=float("inf"))
# The pool starts its own timer a little before the task is announced.
_HEAD_START_SECONDS = 0.1


def follow_hard_limits(pool: Any) -> None:
    """Note when each task of a green pool will reach its hard time limit.

    That limit leaves no trace but its exception, which users' code may replace.
    """

    def note(task: Any, **_: Any) -> None:
        asked, _soft = task.request.timelimit or (None, None)
        if not task.request.is_eager and (limit := asked or task.time_limit or pool.timeout):
            _hard_limit_at.set(time.monotonic() + limit - _HEAD_START_SECONDS)

    if pool.is_green and hasattr(pool, "timeout"):
        signals.task_prerun.connect(note, weak=False, dispatch_uid="skipper_hard_limit")


class CeleryInterrupts(Interrupts):
    """This class tells the engine when Celery is cutting a turn short.

    A soft time limit is a plain Exception, raised anywhere. In workflow code an `except Exception`
    would take it for a failure, and maybe refund. So during a turn it is only raised inside
    actions; anywhere else it just ends the turn early.
    """

    def __init__(self) -> None:
        self._limit_passed = False
        self._limit_raised = False

    @contextmanager
    def watching(self, inline: bool) -> Iterator[None]:
        if not _is_prefork_task():
            yield
            return
        signal.signal(SOFT_LIMIT_SIGNAL, self._on_soft_limit)
        try:
            yield
            passed = self._limit_passed
        finally:
            signal.signal(SOFT_LIMIT_SIGNAL, SOFT_LIMIT_HANDLER)
            self._limit_passed = self._limit_raised = False
        if celery_internals.child_was_told_to_exit():
            # Users' code swallowed the SystemExit, and the pool would wait for this child for ever.
            raise SystemExit(-signal.SIGTERM)
        if passed and inline:  # the limit was that of the task that started the run
            raise SoftTimeLimitExceeded

    def caused(self, error: BaseException) -> bool:
        # Libraries wrap whatever they catch, and not always with a cause.
        if self._limit_raised or self.struck():
            return True
        seen: list[BaseException] = []
        link: BaseException | None = error
        while link is not None and not any(link is earlier for earlier in seen):
            seen.append(link)
            link = link.__cause__ or link.__context__
        return any(isinstance(link, SoftTimeLimitExceeded) for link in seen)

    def struck(self) -> bool:
        return (
            # A cold shutdown of the solo pool raises NotImplementedError wherever the task is.
            celery_internals.is_in_cold_shutdown()
            # A prefork child gets SystemExit, at a hard limit or a cold shutdown.
            or celery_internals.child_was_told_to_exit()
            or time.monotonic() >= _hard_limit_at.get()
        )

    def pressing(self) -> bool:
        return self._limit_passed or celery_internals.is_in_warm_shutdown()

    def _on_soft_limit(self, signum: int, frame: FrameType | None) -> None:
        self._limit_passed = True
        if isinstance(context.current(), InAction):
            self._limit_raised = True
            raise SoftTimeLimitExceeded


def _is_prefork_task() -> bool:
    return (
        SOFT_LIMIT_SIGNAL is not None
        and signal.getsignal(SOFT_LIMIT_SIGNAL) is SOFT_LIMIT_HANDLER
        and threading.current_thread() is threading.main_thread()
    )
