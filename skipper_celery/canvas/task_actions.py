"""This module turns an existing Celery task into an action."""

import inspect
from collections.abc import Callable
from functools import cache, cached_property, partial
from typing import Any, cast

from celery import Task
from celery.local import Proxy
from celery.utils.time import rate
from pydantic import BaseModel

from skipper_celery import celery_internals, hosts
from skipper_celery.canvas import task_retries
from skipper_celery.canvas.task_attempts import TaskAttempt
from skipper_celery.guards.patches import is_task_guard, unguarded, unwrapped_run
from skipper_celery.worker import routes
from skipper_engine import context
from skipper_engine.clock import nanos
from skipper_engine.codec import Signature
from skipper_engine.definitions import Action, Limit, Named, NotAgain, Retry
from skipper_engine.errors import DefinitionError
from skipper_engine.execution import current_execution, execution_for


def is_task(thing: object) -> bool:
    return issubclass(type(thing), Proxy | Task)


class TaskAction(Action[..., Any]):
    """This action calls a Celery task, whose own retry rules replace the default policy."""

    def __init__(self, task: Any, name: str | None = None, *options: Any) -> None:
        # Touching a lazy task would finalize its app before it is configured.
        fn = celery_internals.function_of_lazy_task(task) or unwrapped_run(task)
        is_class_based = inspect.ismethod(fn) and fn.__name__ == "run"
        super().__init__(fn, task.__name__ if name is None and is_class_based else name, *options)
        self._task = task

    @property
    def retry(self) -> Retry | None:
        chosen = self._given_retry or task_retries.policy_of(_behind(self._task))
        if chosen or self.timeout or not self.time_limit():
            return chosen
        here = current_execution()
        default = (here.program if here else hosts.current().engine).policy.retry
        return _BlockingWhenOverdue(**vars(default))

    @retry.setter
    def retry(self, retry: Retry | None) -> None:
        self._given_retry = retry

    @property
    def limits(self) -> tuple[Limit, ...]:
        """The task's `rate_limit` holds too, and across all workers."""
        task = _behind(self._task)
        own = None if task.app.conf.worker_disable_rate_limits else task.rate_limit
        return (*super().limits, *_rate_limit(task.name, own))

    @cached_property
    def signature(self) -> Signature:
        return _TaskSignature(self.name, self._task)

    def function(self, mocks: context.Mocks) -> Callable[..., Any]:
        # Resolved here: in the thread of a timed attempt, a shared task would find another app.
        return mocks(self) or partial(self._attempt, _behind(self._task))

    def ordinary(self, mocks: context.Mocks) -> Callable[..., Any]:
        return mocks(self) or self._task

    def route(self, arguments: bytes | None = None) -> str | None:
        task = self._task
        options = {name: getattr(task, name, None) for name in ("queue", "routing_key")}
        given = self.signature.decode(arguments) if arguments else None
        args, kwargs = (given.args, given.kwargs) if given else ((), {})
        return self.queue or routes.queue_of(task.app, task.name, options, args, kwargs)

    def time_limit(self) -> int | None:
        own = self._task.soft_time_limit or self._task.time_limit
        return self.timeout or (nanos("time_limit", own) if own else None)

    def _attempt(self, task: Any, /, *args: Any, **kwargs: Any) -> Any:
        alone = self._given_retry is None and task_retries.policy_of(task) is not None
        result = TaskAttempt(task, alone, args, kwargs).run()
        model = self.signature.hints.get("return")
        # A task with `pydantic=True` dumps its result, and its annotation promises the model.
        if isinstance(result, dict) and type(model) is type(BaseModel):
            return model.model_validate(result)
        return result


class _TaskSignature(Signature):
    def __init__(self, name: str, task: Any) -> None:
        super().__init__(name, task.run, of_an_action=True)
        self._task = task

    def _wrappers(self) -> list[Any]:
        """Include each base class's `__call__`, which may convert the arguments."""
        own = (base for base in type(_behind(self._task)).__mro__ if base not in Task.__mro__)
        calls = [unguarded(vars(base)["__call__"]) for base in own if "__call__" in vars(base)]
        return [*calls, *(one for one in super()._wrappers() if not is_task_guard(one))]


class DurableTask(Proxy):  # type: ignore[misc]
    """This proxy is the whole task, except that workflow code calls or delays it durably."""

    def __init__(self, task: Any, action: Action[..., Any]) -> None:
        super().__init__(lambda: task)
        object.__setattr__(self, "_durable", action)
        for name in ("__doc__", "__module__"):  # this class's own would hide the task's
            object.__setattr__(self, name, getattr(action.fn, name))

    @property
    def __skipper_action__(self) -> Action[..., Any]:
        return cast(Action[..., Any], self._durable)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._durable(*args, **kwargs)

    def delay(self, /, *args: Any, **kwargs: Any) -> Any:
        target = self._durable if current_execution() else celery_internals.proxied(self)
        return target.delay(*args, **kwargs)

    def apply_async(self, /, *args: Any, **kwargs: Any) -> Any:
        if here := current_execution():
            name = self._durable.name
            here.refuse(
                f"Workflow code called {name}.apply_async, which every replay would send again. "
                f"Call {name}(...) or {name}.delay(...), which are durable."
            )
        return celery_internals.proxied(self).apply_async(*args, **kwargs)

    @property
    def run(self) -> Any:
        if context.current().is_workflow_code:
            name = self._durable.name
            execution_for(f"{name}.run").refuse(
                f"Workflow code used {name}.run, which every replay would run again. "
                f"Call {name}(...) or {name}.delay(...), which are durable."
            )
        return celery_internals.proxied(self).run

    def named(self, name: str) -> Named[..., Any]:
        return self.__skipper_action__.named(name)

    def compensate(self, *args: Any, **kwargs: Any) -> Any:
        return self._durable.compensate(*args, **kwargs)


def as_undo(thing: object) -> DurableTask | None:
    return DurableTask(thing, TaskAction(thing)) if is_task(thing) else None


class _BlockingWhenOverdue(Retry):
    """This policy blocks the run when an attempt passes its task's time limit.

    Celery would have stopped the task and not repeated it. Here its thread may still finish.
    """

    def overdue(self, late: TimeoutError) -> Exception:
        doubt = DefinitionError(
            f"{late}, its task's time limit, and may yet take effect. Find out whether it did. "
            "If it is safe to repeat, give it retry= or retry rules of its own."
        )
        return NotAgain(doubt)


@cache
def _rate_limit(task: str, written: str | float | None) -> tuple[Limit, ...]:
    """Convert a task's `rate_limit`, which is text such as "10/m" or a number per second."""
    try:
        if not rate(written):
            return ()
    except (KeyError, ValueError):
        raise DefinitionError(
            f"The task {task} has the rate_limit {written!r}. Celery takes a number with /s, /m "
            "or /h, as in '10/m'."
        ) from None
    count, _, unit = str(written).partition("/")
    whole = max(1, int(float(count)))
    per = {"m": 60, "h": 3600}.get(unit, 1) * whole / float(count)
    return (Limit(f"task:{task}"[:200], rate=whole, per=per),)


def _behind(task: Any) -> Any:
    while issubclass(type(task), Proxy):
        task = celery_internals.proxied(task)
    return task
