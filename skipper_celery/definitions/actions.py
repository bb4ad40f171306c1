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
    """Make a function, an `async def` or a Celery task a side effect that workflows checkpoint."""

    def declare(fn: Any) -> Any:
        kind = task_actions.TaskAction if task_actions.is_task(fn) else Action
        how = retry, checkpoint_mode, timeout, queue, transactional, fail_on, may_change, limits
        declared: Action[..., Any] = kind(fn, name, *how)
        ACTIONS.add(declared.name, declared, declared.fn)
        return declared if kind is Action else task_actions.DurableTask(fn, declared)

    return declare if fn is None else declare(fn)
