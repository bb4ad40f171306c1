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

    A run is one instance of a workflow. Start it with `X.handle(id).start(...)`, which takes the
    arguments of `run`. That method is replayed from the top after a wait or a crash, so it must
    make the same calls each time, and leave all I/O to actions.

    The class may also have state fields, signals and queries. If it defines
    `on_finished(self, status)`, that runs after any ending, and may call actions.

    It takes the options of `sk.workflow` as class keywords, as in
    `class Order(sk.Workflow, queue="sales")`. The default `name` is the class's own. A subclass
    inherits all but `name` and `schedule`.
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
        """Return a handle on one run of this workflow, to start it or to reach it later.

        This does no I/O. The options take effect when the handle starts its run. Durations are
        seconds or a `timedelta`. Give at most one of `countdown`, `eta` and `debounce`.

        Args:
            id: The run's id, which is unique across all workflows. The default is a random one.
            queue: The Celery queue for this run, in place of the workflow's.
            countdown: How long to wait before the run begins.
            eta: When the run begins, as a `datetime` with a time zone.
            timeout: How long the run may take once it is due, in place of the workflow's timeout.
            tags: Names and values, all strings, by which `Skipper.runs` can find the run.
            priority: A whole number from -100 to 100. Higher goes first, and the default is 0.
            undo_with_parent: For a run that another workflow starts, whether its actions are undone
                with that parent's even after it has completed. The default is true.
            if_ended: What a start does if the run with this id has ended. The default, `"keep"`,
                leaves that run in place, and `"restart"` starts a new one under the id.
            debounce: Begin the run only after this long with no further start of its id, and with
                the latest arguments. It needs an `id`, and restarts a run that has ended.
            max_wait: The longest that `debounce` may put the run off, from the first start.
        """
        return Handle(cls.__skipper_startable__(), id, start_options(**options))

    #: Call `X.start_many(inputs, **options)` to start many runs in one transaction. It returns
    #: their handles. `StartMany.__call__` describes the arguments.
    start_many = bulk.StartManyOfAClass()


class _Stateless:
    pass


class FunctionWorkflow(Generic[P, R]):
    """A function workflow is what `@sk.workflow` makes of a function.

    Start a run with `handle(id).start(...)`. A plain call starts none, and only runs the function
    as a part of its caller.

    Attributes:
        start_many: Starts many runs in one transaction, like `Workflow.start_many`.
        delay: Starts a run and returns an `AsyncResult`, like `Workflow.delay`.
        delay_on_commit: Is the same as `delay`.
        apply_async: Starts a run with Celery's options, like `Workflow.apply_async`.
        signature: Returns a Celery signature, like `Workflow.signature`.
        s: Returns a signature for these arguments, like `Workflow.s`.
        si: Returns an immutable signature, like `Workflow.si`.
    """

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
        """Return a handle on one run, with no I/O. It takes the options of `Workflow.handle`."""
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
    """Declare a function as a workflow, with `@sk.workflow` or `@sk.workflow(...)`.

    Start a run of it with `fn.handle(id).start(...)`. The function is replayed from the top after
    a wait or a crash, so it must make the same calls each time, and leave all I/O to actions. For
    state fields, signals or queries, subclass `Workflow` instead.

    Args:
        name: The name under which its runs are stored. The default is the function's own name.
        queue: The Celery queue on which its runs execute.
        checkpoint_mode: When its actions' results are saved. The default is the Skipper's mode.
        timeout: How long a whole run may take, in seconds or as a `timedelta`. After that its
            actions are undone, and it ends as `TIMED_OUT`.
        fail_on: Exception classes that fail the run, and undo its actions, if nothing catches them.
            Otherwise an error from Python or a library blocks the run until it is repaired.
        limits: The `Limit` objects that cap how many runs are under way, or how often they begin.
        schedule: A `Cron`, or a cron expression in UTC. Workers start a run, with no arguments, at
            each time that it names.
    """
    options = Options().override(queue, checkpoint_mode, timeout, fail_on, limits, schedule)

    def declare(fn: Callable[P, R]) -> FunctionWorkflow[P, R]:
        return FunctionWorkflow(fn, name, options)

    return declare if fn is None else declare(fn)
