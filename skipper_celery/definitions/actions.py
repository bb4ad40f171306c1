"""The `action` decorator declares a side effect that workflows may call."""

from collections.abc import Callable, Coroutine, Iterable
from typing import Any, ParamSpec, Protocol, TypedDict, TypeVar, Unpack, overload

from skipper_celery.canvas import task_actions
from skipper_engine.clock import Duration
from skipper_engine.definitions import (
    ACTIONS,
    UNDO_ADOPTERS,
    Action,
    CheckpointMode,
    FailOn,
    Limits,
    Retry,
)

P = ParamSpec("P")
R = TypeVar("R")

UNDO_ADOPTERS.append(task_actions.as_undo)


class _Options(TypedDict, total=False):
    name: str | None
    retry: Retry | None
    checkpoint_mode: CheckpointMode | None
    timeout: Duration | None
    queue: str | None
    transactional: bool
    fail_on: FailOn
    may_change: str | Iterable[str]
    limits: Limits


class _Declare(Protocol):
    @overload
    def __call__(self, fn: Callable[P, Coroutine[Any, Any, R]], /) -> Action[P, R]: ...

    @overload
    def __call__(self, fn: Callable[P, R], /) -> Action[P, R]: ...


@overload
def action(
    fn: Callable[P, Coroutine[Any, Any, R]], /, **options: Unpack[_Options]
) -> Action[P, R]: ...


@overload
def action(fn: Callable[P, R], /, **options: Unpack[_Options]) -> Action[P, R]: ...


@overload
def action(**options: Unpack[_Options]) -> _Declare: ...


def action(
    fn: Any = None,
    /,
    *,
    name: str | None = None,
    retry: Retry | None = None,
    checkpoint_mode: CheckpointMode | None = None,
    timeout: Duration | None = None,
    queue: str | None = None,
    transactional: bool = False,
    fail_on: FailOn = None,
    may_change: str | Iterable[str] = (),
    limits: Limits = None,
) -> Any:
    """Declare an action: a function with a side effect, whose result a workflow saves.

    Write `@sk.action` or `@sk.action(...)` over a function, an `async def` or a Celery task. Once
    a call's result is saved, the run never makes that call again. A crash before then repeats it,
    with the same `sk.idempotency_key()`. Outside a run it is an ordinary function or task.

    Args:
        name: The name under which its calls are stored. The default is the function's own name.
        retry: Which errors are retried, and how often. The default is the Skipper's policy.
        checkpoint_mode: When its result is saved. The default is the workflow's mode.
        timeout: How long one attempt may take, in seconds or as a `timedelta`. A slower attempt
            counts as a `TimeoutError`.
        queue: The Celery queue on which its `delay` calls run.
        transactional: Whether its database writes commit together with its result, and so happen
            exactly once.
        fail_on: Exception classes that fail the run, and undo its actions, if nothing catches them.
            Otherwise an error from Python or a library blocks the run until it is repaired.
        may_change: The names of parameters whose values may differ when the workflow is replayed.
            A difference in any other can block the run.
        limits: The `Limit` objects that cap how many attempts run at once, or how often they start.

    Raises:
        DefinitionError: Another function already has that name.
    """

    def declare(fn: Any) -> Any:
        kind = task_actions.TaskAction if task_actions.is_task(fn) else Action
        how = retry, checkpoint_mode, timeout, queue, transactional, fail_on, may_change, limits
        declared: Action[..., Any] = kind(fn, name, *how)
        ACTIONS.add(declared.name, declared, declared.fn)
        return declared if kind is Action else task_actions.DurableTask(fn, declared)

    return declare if fn is None else declare(fn)
