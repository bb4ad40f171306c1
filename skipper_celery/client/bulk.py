"""This module implements `start_many`, which stores many runs of one workflow at once."""

from collections.abc import Callable, Iterable, Mapping
from datetime import datetime
from typing import Any, Generic, TypeVar, TypeVarTuple, Unpack, overload

from skipper_celery import hosts
from skipper_celery.client.handles import Handle
from skipper_celery.client.options import CommonOptions, start_options
from skipper_celery.client.protocols import Takes
from skipper_celery.client.sender import Sender
from skipper_engine import context
from skipper_engine.client import starting
from skipper_engine.clock import Duration
from skipper_engine.definitions import WORKFLOWS, Definition
from skipper_engine.errors import ArgumentError

A = TypeVar("A")
B = TypeVar("B")
C = TypeVar("C")
D = TypeVar("D")
E = TypeVar("E")
V = TypeVar("V")
W_co = TypeVar("W_co", covariant=True)
Ts = TypeVarTuple("Ts")

# Each run's arguments, by its id. Without ids, runs get random ones.
Inputs = Mapping[str, tuple[*Ts]] | Iterable[tuple[*Ts]]


class _Options(CommonOptions, total=False):
    using: Any


class StartMany(Generic[W_co]):
    """This is a workflow's `start_many`, as an object so that type checkers see its parameters."""

    _workflow_type: W_co
    _entry_type: W_co

    def __init__(
        self, handle_for: Callable[[str | None], Handle[Any]], definition: Callable[[], Definition]
    ) -> None:
        self._handle_for = handle_for
        self._definition = definition

    # The last one alone would do, but it takes a parameter with a default for a required one.
    @overload
    def __call__(
        self: Takes[V, *tuple[()]], inputs: Inputs[()], **options: Unpack[_Options]
    ) -> list[Handle[V]]: ...

    @overload
    def __call__(
        self: Takes[V, A], inputs: Inputs[A], **options: Unpack[_Options]
    ) -> list[Handle[V]]: ...

    @overload
    def __call__(
        self: Takes[V, A, B], inputs: Inputs[A, B], **options: Unpack[_Options]
    ) -> list[Handle[V]]: ...

    @overload
    def __call__(
        self: Takes[V, A, B, C], inputs: Inputs[A, B, C], **options: Unpack[_Options]
    ) -> list[Handle[V]]: ...

    @overload
    def __call__(
        self: Takes[V, A, B, C, D], inputs: Inputs[A, B, C, D], **options: Unpack[_Options]
    ) -> list[Handle[V]]: ...

    @overload
    def __call__(
        self: Takes[V, A, B, C, D, E], inputs: Inputs[A, B, C, D, E], **options: Unpack[_Options]
    ) -> list[Handle[V]]: ...

    @overload
    def __call__(  # type: ignore[overload-cannot-match]
        self: Takes[V, *Ts], inputs: Inputs[*Ts], **options: Unpack[_Options]
    ) -> list[Handle[V]]: ...

    def __call__(
        self,
        inputs: Any,
        *,
        queue: str | None = None,
        countdown: Duration | None = None,
        eta: datetime | None = None,
        timeout: Duration | None = None,
        tags: Mapping[str, str] | None = None,
        priority: int | None = None,
        using: Any = None,
    ) -> list[Any]:
        """Start many runs in one transaction, and return their handles in the order given.

        An id that was already started with equal arguments is passed over. Durations are seconds
        or a `timedelta`.

        Args:
            inputs: A tuple of arguments for each run. Give a mapping from each id to its tuple, as
                in `{"order-1": (order,)}`, or an iterable of tuples for random ids.
            queue: The Celery queue for these runs, in place of the workflow's.
            countdown: How long to wait before they begin.
            eta: When they begin, as a `datetime` with a time zone. Give this or `countdown`.
            timeout: How long each may take once it is due, in place of the workflow's timeout.
            tags: Names and values, all strings, by which `Skipper.runs` can find them.
            priority: A whole number from -100 to 100. Higher goes first, and the default is 0.
            using: A SQLAlchemy session or connection, in whose transaction they are stored.

        Raises:
            ArgumentError: The arguments of a run don't fit the workflow. None is started.
            RunConflict: An id is taken by another workflow or other arguments. None is started.
        """
        when = {"countdown": countdown, "eta": eta, "timeout": timeout}
        options = start_options(queue=queue, tags=tags, priority=priority, **when)
        definition = self._definition()
        context.current().allow_io("start_many()")
        WORKFLOWS.check_current(definition.name, definition)
        named = inputs.items() if isinstance(inputs, Mapping) else ((None, args) for args in inputs)
        handles, encoded = [], {}
        for number, (id, args) in enumerate(named):
            handle, which = self._handle_for(id), f"item {number}" if id is None else repr(id)
            encoded[handle.id] = _encode(definition, args, which)
            handles.append(handle if using is None else handle.using(using))
        if handles:
            engine = hosts.current().engine
            store, wake = Sender(list(encoded), using).open(engine)
            started = starting.start_many(engine, store, definition, encoded, options)
            wake(*started.wake_ups)
            handles = [handle._started(handle.id in started.created) for handle in handles]
        return handles


class StartManyOfAClass:
    """This descriptor gives each workflow class a `start_many` with its own types."""

    def __get__(self, instance: object, owner: type[V]) -> StartMany[V]:
        workflow: Any = owner
        return StartMany(workflow.handle, workflow.__skipper_startable__)


def _encode(definition: Definition, args: object, which: str) -> bytes:
    if type(args) is not tuple:
        raise ArgumentError(
            f"start_many takes a tuple of arguments for each run, and {which} has "
            f"{type(args).__name__}. Write a single argument as (value,)."
        )
    try:
        return definition.signature.encode(args, {})
    except ArgumentError as error:
        raise ArgumentError(f"Nothing was started, because of {which}. {error}") from None
