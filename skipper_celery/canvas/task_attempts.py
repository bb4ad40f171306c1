"""This module runs one attempt of a task that is an action."""

import sys
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, NoReturn, cast

from billiard.einfo import ExceptionInfo
from celery import states
from celery.app.task import Context
from celery.exceptions import Ignore, MaxRetriesExceededError, Reject, Retry

from skipper_celery import celery_internals, hosts
from skipper_celery.canvas import task_retries
from skipper_celery.worker.interrupts import CeleryInterrupts
from skipper_engine import context
from skipper_engine.definitions import BUGS, Again, NotAgain
from skipper_engine.errors import DefinitionError, RetryableError, StoreError
from skipper_engine.host import InAction
from skipper_engine.logs import log


class TaskAttempt:
    """An attempt does for a task what Celery's tracer would: its request, hooks and retries."""

    def __init__(self, task: Any, alone: bool, args: tuple[Any, ...], kwargs: dict[str, Any]):
        """`alone` says that only the task's own rules decide which of its errors are retried."""
        self._task = task
        self._alone = alone
        self._inside = cast(InAction, context.current())
        self._call = (self._inside.key(), args, kwargs)
        self._asked = task_retries.RetryCall()

    def run(self) -> Any:
        task, (_, args, kwargs) = self._task, self._call
        with self._request():
            try:
                task.before_start(*self._call)
                result = task(*args, **kwargs)  # not `run`, which would skip a base's `__call__`
                if self._asked.retry:
                    raise self._asked.retry
            except Exception as error:
                if isinstance(error, Ignore) and not self._asked.retry:
                    return None
                self._judge(error)
            _hook(task.on_success, result, *self._call)
            _hook(task.after_return, states.SUCCESS, result, *self._call, None)
            return result

    def _request(self) -> AbstractContextManager[None]:
        task, (id, args, kwargs) = self._task, self._call
        task_retries.watch(task)
        # An eager request makes `retry` publish nothing. `push_request` would inherit the links
        # of a plain call of this task that is running further up the stack.
        request = Context(
            id=id,
            task=task.name,
            args=args,
            kwargs=kwargs,
            retries=self._inside.attempt - 1,
            is_eager=True,
            called_directly=False,
            delivery_info={"is_eager": True},
            headers={},
            skipper_asked=self._asked,
        )
        # Or else `current_task.retry()` would be that of the wake-up.
        return celery_internals.as_current_task(task, request)

    def _judge(self, raised: Exception) -> NoReturn:
        asked = self._asked
        retry = asked.retry or (raised if isinstance(raised, Retry) else None)
        error = retry.exc if retry and isinstance(retry.exc, Exception) else raised
        if isinstance(error, StoreError) or CeleryInterrupts().caused(raised):
            raise error  # an interruption, and neither a retry nor a failure
        if asked.with_other_arguments:
            raise DefinitionError(
                f"{self._task.name} retried itself with other arguments, which a workflow has "
                "already recorded. Use self.request.retries to tell its attempts apart."
            )
        for suspect in (error, asked.during):
            if isinstance(suspect, Exception) and hosts.current().framework.is_bug(suspect):
                self._report(suspect)
                raise suspect  # as it is, whatever the task's rules, so that the run blocks
        if isinstance(error, MaxRetriesExceededError) and isinstance(asked.during, BUGS):
            self._give_up(asked.during)
        if task_retries.is_caught_by_accident(self._task, error):
            self._give_up(error)
        if retry:
            self._again(error, task_retries.pause_of(retry, self._inside.clock.now()))
        if not asked.ran_out and self._is_for_the_policy(error):
            self._again(error, None)
        self._give_up(error)

    def _is_for_the_policy(self, error: Exception) -> bool:
        if isinstance(error, Reject):
            return bool(error.requeue)
        if self._alone:
            return isinstance(error, RetryableError)
        return self._inside.retry.covers(error)

    def _again(self, error: Exception, pause: int | None) -> NoReturn:
        if isinstance(error, Retry):  # it holds a signature, which is not worth storing
            error = RetryableError("The task asked to be retried.")
        if pause is not None or self._inside.retry.allows(self._inside.attempt + 1):
            _hook(self._task.on_retry, error, *self._call, ExceptionInfo())
        else:
            self._report(error)
        raise Again(error, pause) from error

    def _give_up(self, error: Exception) -> NoReturn:
        self._report(error)
        if self._asked.ran_out or self._inside.retry.covers(error):
            raise NotAgain(error, self._asked.ran_out) from error
        raise error  # as it is, so that the engine can tell a deadlock or a lost connection

    def _report(self, error: Exception) -> None:
        # What `retry` was given as `exc` may never have been raised.
        info = ExceptionInfo((type(error), error, error.__traceback__ or sys.exc_info()[2]))
        _hook(self._task.on_failure, error, *self._call, info)
        _hook(self._task.after_return, states.FAILURE, error, *self._call, info)


def _hook(hook: Callable[..., Any], *args: Any) -> None:
    # The attempt's outcome is what it is, whatever becomes of the report on it.
    try:
        hook(*args)
    except Exception:
        log.exception("The task's hook %r failed.", hook)
