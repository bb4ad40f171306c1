"""Celery's time limits and shutdowns, told apart from the errors of users' code."""

import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from types import FrameType
from typing import Any

import celery
from billiard import common
from billiard.pool import SIG_SOFT_TIMEOUT, soft_timeout_sighandler
from celery import signals
from celery.exceptions import SoftTimeLimitExceeded
from celery.platforms import EX_FAILURE
from celery.worker import state

from skipper_engine import context
from skipper_engine.host.action_context import InAction
from skipper_engine.host.ports import Interrupts

# When a green pool will raise its hard time limit in this task, by the monotonic clock.
_hard_limit_at: ContextVar[float] = ContextVar("skipper_hard_limit_at", default=float("inf"))
# The pool starts its own timer a little before the task is announced.
_HEAD_START_SECONDS = 0.1


def follow_hard_limits(pool: Any) -> None:
    """A green pool's limit leaves no trace but its exception, which users' code may replace."""

    def note(task: Any, **_: Any) -> None:
        asked, _soft = task.request.timelimit or (None, None)
        if not task.request.is_eager and (limit := asked or task.time_limit or pool.timeout):
            _hard_limit_at.set(time.monotonic() + limit - _HEAD_START_SECONDS)

    if pool.is_green and hasattr(pool, "timeout"):
        signals.task_prerun.connect(note, weak=False, dispatch_uid="skipper_hard_limit")


def follow_cold_shutdowns(worker: Any) -> None:
    """Before Celery 5.7, one raises errors in solo and green tasks before it sets its flag."""
    wait = worker.wait_for_soft_shutdown

    def wait_and_announce() -> None:
        wait()  # it is the last step before the tasks are cancelled
        if not _is_set(state.should_terminate):
            state.should_terminate = EX_FAILURE

    if celery.version_info < (5, 7):
        worker.wait_for_soft_shutdown = wait_and_announce


class CeleryInterrupts(Interrupts):
    """A soft time limit is a plain Exception, raised anywhere.

    In workflow code an `except Exception` would take it for a failure, and maybe refund. So during
    a turn it is only raised inside actions; anywhere else it just ends the turn early.
    """

    def __init__(self) -> None:
        self._limit_passed = False
        self._limit_raised = False

    @contextmanager
    def watching(self, inline: bool) -> Iterator[None]:
        if not _is_prefork_task():
            yield
            return
        signal.signal(SIG_SOFT_TIMEOUT, self._on_soft_limit)
        try:
            yield
            passed = self._limit_passed
        finally:
            signal.signal(SIG_SOFT_TIMEOUT, soft_timeout_sighandler)
            self._limit_passed = self._limit_raised = False
        if common._should_have_exited[0]:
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
            _is_set(state.should_terminate)
            # A prefork child gets SystemExit, at a hard limit or a cold shutdown. Only recent
            # releases of billiard have a public name for this flag.
            or common._should_have_exited[0]
            or time.monotonic() >= _hard_limit_at.get()
        )

    def pressing(self) -> bool:
        return self._limit_passed or _is_set(state.should_stop)

    def _on_soft_limit(self, signum: int, frame: FrameType | None) -> None:
        self._limit_passed = True
        if isinstance(context.current(), InAction):
            self._limit_raised = True
            raise SoftTimeLimitExceeded


def _is_prefork_task() -> bool:
    return (
        SIG_SOFT_TIMEOUT is not None
        and signal.getsignal(SIG_SOFT_TIMEOUT) is soft_timeout_sighandler
        and threading.current_thread() is threading.main_thread()
    )


def _is_set(flag: object) -> bool:
    """Celery's shutdown flags hold an exit code, which may be 0."""
    return flag is not None and flag is not False
