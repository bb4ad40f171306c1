"""The `Workflow` class and the `workflow` decorator declare workflows."""

from collections.abc import Callable
from functools import update_wrapper
from typing import Any, ClassVar, Generic, ParamSpec, Self, TypeVar, Unpack, cast, overload

from skipper_celery.canvas.task_interface import AsTask
from skipper_celery.client import bulk
from skipper_celery.client.handles import Handle
from skipper_celery.client.options import HandleOptions, start_options
from skipper_celery.client.protocols import Runs
from skipper_engine.clock import Duration
from skipper_engine.definitions import (
    WORKFLOWS,
    CheckpointMode,
    Cron,
    Definition,
    FailOn,
    Limits,
    Options,
    check_plain_function,
)

P = ParamSpec("P")
R = TypeVar("R")


class Workflow(AsTask):
    """A workflow is a subclass of this with a `run` method. One without it is only a base.

    `def on_finished(self, status)`, if there is one, runs durably after any ending.
    """

    __skipper_options__: ClassVar[Options] = Options()

    def __init_subclass__(
        cls,
        *,
        name: str | None = None,
        queue: str | None = None,
        checkpoint_mode: CheckpointMode | None = None,
        timeout: Duration | None = None,
        fail_on: FailOn = None,
        limits: Limits = None,
        schedule: Cron | str | None = None,
        **others: Any,
    ) -> None:
        super().__init_subclass__(**others)
        inherited = cls.__skipper_options__
        options = inherited.override(queue, checkpoint_mode, timeout, fail_on, limits, schedule)
        cls.__skipper_options__ = options
        definition = cls.__skipper_define__(cls.__name__ if name is None else name, options)
        cls.__skipper_definition__ = definition
        if definition:
            WORKFLOWS.add(definition.name, definition, cls)

    @classmethod
    def __skipper_define__(cls, name: str, options: Options) -> Definition | None:
        return Definition(name, options, cls) if hasattr(cls, "run") else None

    @classmethod
    def handle(
        cls,
        id: str | None = None,
        **options: Unpack[HandleOptions],
    ) -> Handle[Self]:
        """Name a run, with no I/O. With no id it gets a random one. Options apply at start."""
        return Handle(cls.__skipper_startable__(), id, start_options(**options))

    start_many = bulk.StartManyOfAClass()


class _Stateless:
    pass


class FunctionWorkflow(Generic[P, R]):
    """This is a function under `@workflow`. A plain call runs it as part of the caller."""

    def __init__(self, fn: Callable[P, R], name: str | None, options: Options) -> None:
        check_plain_function("A workflow", fn)
        update_wrapper(self, fn)
        self._fn = fn
        definition = Definition(fn.__name__ if name is None else name, options, _Stateless, fn)
        WORKFLOWS.add(definition.name, definition, fn)
        self.__skipper_definition__ = definition
        task: type[AsTask] = type(fn.__name__, (AsTask,), {"__skipper_definition__": definition})
        self.delay: Callable[P, Any] = cast(Any, task).delay
        self.delay_on_commit = self.delay
        self.apply_async, self.signature = task.apply_async, task.signature
        self.s, self.si = task.s, task.si
        self.start_many: bulk.StartMany[Runs[P, R]] = bulk.StartMany(
            self.handle, lambda: definition
        )

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        return self._fn(*args, **kwargs)

    def handle(
        self,
        id: str | None = None,
        **options: Unpack[HandleOptions],
    ) -> Handle[Runs[P, R]]:
        return Handle(self.__skipper_definition__, id, start_options(**options))


@overload
def workflow(fn: Callable[P, R], /) -> FunctionWorkflow[P, R]: ...


@overload
def workflow(
    *,
    name: str | None = None,
    queue: str | None = None,
    checkpoint_mode: CheckpointMode | None = None,
    timeout: Duration | None = None,
    fail_on: FailOn = None,
    limits: Limits = None,
    schedule: Cron | str | None = None,
) -> Callable[[Callable[P, R]], FunctionWorkflow[P, R]]: ...


def workflow(
    fn: Any = None,
    /,
    *,
    name: str | None = None,
    queue: str | None = None,
    checkpoint_mode: CheckpointMode | None = None,
    timeout: Duration | None = None,
    fail_on: FailOn = None,
    limits: Limits = None,
    schedule: Cron | str | None = None,
) -> Any:
    """Make a function a workflow. It has no state fields, signals or queries."""
    options = Options().override(queue, checkpoint_mode, timeout, fail_on, limits, schedule)

    def declare(fn: Callable[P, R]) -> FunctionWorkflow[P, R]:
        return FunctionWorkflow(fn, name, options)

    return declare if fn is None else declare(fn)
