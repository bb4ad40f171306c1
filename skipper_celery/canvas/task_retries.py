"""This module reads a task's own retry rules, and notes its calls of `retry` in an attempt."""

import inspect
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import wraps
from typing import Any

from celery import Task, exceptions
from celery.utils.time import maybe_iso8601, maybe_make_aware

from skipper_celery.celery_internals import RETRY_LIMIT_OVERRIDE
from skipper_engine.clock import instant, nanos
from skipper_engine.definitions import BUGS, Retry
from skipper_engine.errors import NonRetryableError


@dataclass
class RetryCall:
    """This records what `retry` did in one attempt. The request carries it as `skipper_asked`."""

    retry: exceptions.Retry | None = None
    with_other_arguments: bool = False
    # The error that was being handled, which `retry` need not have been given.
    during: BaseException | None = None
    ran_out: bool = False


def policy_of(task: Any) -> Retry | None:
    """Return the task's limit and pace as a policy, or None if it has no rules of its own.

    The policy is for failures that never pass through `retry`, such as timeouts.
    """
    sets_limit = any("max_retries" in vars(c) for c in type(task).__mro__ if c is not Task)
    code = getattr(inspect.unwrap(task.run), "__code__", None)
    if not (sets_limit or _automatic(task) or (code and "retry" in code.co_names)):
        return None
    options = getattr(task, "retry_kwargs", {})
    limit = options.get("max_retries", task.max_retries)
    attempts = None if limit is None else max(int(limit), 0) + 1
    if factor := getattr(task, "retry_backoff", False):
        longest = getattr(task, "retry_backoff_max", 600)
        return Retry(attempts=attempts, delay=float(factor), max_delay=longest)
    delay = options.get("countdown", task.default_retry_delay) or 0
    return Retry(attempts=attempts, delay=delay, backoff=1)


def is_caught_by_accident(task: Any, error: BaseException | None) -> bool:
    """Whether a broad `autoretry_for` has caught a bug or a NonRetryableError."""
    special = (*BUGS, NonRetryableError)
    named = tuple(cls for cls in _automatic(task) if issubclass(cls, special))
    caught = isinstance(error, _automatic(task))
    return caught and isinstance(error, special) and not isinstance(error, named)


def pause_of(retry: exceptions.Retry, now: int) -> int | None:
    when = retry.when
    if when is None:
        return None
    if isinstance(when, int | float):
        return max(nanos("countdown", when), 0)
    # Celery reads a naive eta as UTC.
    return max(instant("eta", maybe_make_aware(maybe_iso8601(when))) - now, 0)


def watch(task: Any) -> None:
    """Have the task's `retry` note its calls. Nothing changes outside an action's attempts."""
    cls = type(task)
    if not isinstance(inspect.getattr_static(cls, RETRY_LIMIT_OVERRIDE, None), _PerAttempt):
        cls.retry = _noting(cls.retry)
        setattr(cls, RETRY_LIMIT_OVERRIDE, _PerAttempt())


def _automatic(task: Any) -> tuple[type[BaseException], ...]:
    return tuple(getattr(task, "autoretry_for", ()))


def _noting(retry: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap `retry`. Celery sends from inside that call, so it counts even if no Retry comes out."""

    @wraps(retry)
    def noting(task: Any, *args: Any, **kwargs: Any) -> Any:
        request = task.request
        asked: RetryCall | None = request.get("skipper_asked")
        if asked is None:
            return retry(task, *args, **kwargs)

        def note(made: exceptions.Retry) -> None:
            asked.retry, asked.ran_out = made, False
            now = (tuple(request.args), request.kwargs)
            asked.with_other_arguments = (tuple(made.sig.args), made.sig.kwargs) != now

        asked.during = asked.during or sys.exception()
        try:
            made = retry(task, *args, **kwargs)
        except exceptions.Retry as raised:
            note(raised)
            raise
        except Exception:
            asked.ran_out = True
            raise
        if isinstance(made, exceptions.Retry):
            note(made)
        return made

    return noting


class _PerAttempt:
    """This descriptor keeps the limit of `retry(max_retries=)` with one attempt.

    Celery leaves it on the task, where other runs' autoretry would read it.
    """

    def __get__(self, task: Any, owner: type | None = None) -> Any:
        if task is None or RETRY_LIMIT_OVERRIDE not in self._home(task):
            raise AttributeError(RETRY_LIMIT_OVERRIDE)
        return self._home(task)[RETRY_LIMIT_OVERRIDE]

    def __set__(self, task: Any, value: Any) -> None:
        self._home(task)[RETRY_LIMIT_OVERRIDE] = value

    def __delete__(self, task: Any) -> None:
        self._home(task).pop(RETRY_LIMIT_OVERRIDE, None)

    def _home(self, task: Any) -> dict[str, Any]:
        home: object = task.request.get("skipper_asked") or task
        return vars(home)
