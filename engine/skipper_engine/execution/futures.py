"""Work that goes on beside workflow code, and ways to wait for it."""

import heapq
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any, Generic, Literal, Protocol, TypeAlias, TypeVar, cast, overload

from skipper_engine import context
from skipper_engine.codec.values import ValueCodec
from skipper_engine.execution.execution import Flow
from skipper_engine.history.steps import SUCCEEDED, Step
from skipper_engine.steps import calls, children, joins

R = TypeVar("R")
R1 = TypeVar("R1")
R2 = TypeVar("R2")
R3 = TypeVar("R3")
R4 = TypeVar("R4")
R5 = TypeVar("R5")
R6 = TypeVar("R6")
R_co = TypeVar("R_co", covariant=True)


class Future(Generic[R_co]):
    """A delayed action. Only the code of the run that made it can use it."""

    def __init__(self, step: Step, codec: ValueCodec) -> None:
        self._step = step
        self._codec = codec

    def result(self) -> R_co:
        """Park until it has ended. Raises the action's error, or RunCancelled."""
        flow = context.current().flow("result() on a future")
        return cast(R_co, flow.durable_call(calls.result_of, self._step, self._codec))

    def done(self) -> bool:
        """The answer is recorded. In a `wait_until` condition, the run wakes when it changes."""
        current = context.current()
        if isinstance(current, context.InCondition):
            current.watched.add(self._step)
            return self._step.settled and self._step.order <= (current.as_of or self._step.order)
        flow = current.flow("done() on a future")
        flow.awaited.add(self._step)

        def look() -> bool:
            flow.turn.lease.refresh()
            children.absorb(flow.turn)
            return self._step.settled

        return bool(flow.durably(calls.call_engine, "#done", None, look))

    def cancel(self) -> None:
        """Drop it if it is queued or backing off. An attempt that is running ends as it will."""
        flow = context.current().flow("cancel() on a future")
        flow.awaited.add(self._step)

        def drop() -> None:
            children.cancel(flow.turn, [self._step.child or ""], "Its future was cancelled.")

        flow.durably(calls.call_engine, "#cancel", None, drop)

    def __skipper_future__(self) -> "Future[R_co]":
        return self

    def __repr__(self) -> str:
        return f"<future of {self._step}>"


class Pending(Protocol[R_co]):
    """A future, or the handle of a child."""

    def result(self) -> R_co: ...

    def __skipper_future__(self) -> Future[Any] | None: ...


F = TypeVar("F", bound=Pending[Any])
_OrError: TypeAlias = R | Exception


@overload
def gather(  # type: ignore[overload-overlap]
    futures: tuple[Pending[R1], Pending[R2]], return_exceptions: Literal[False] = False
) -> tuple[R1, R2]: ...


@overload
def gather(  # type: ignore[overload-overlap]
    futures: tuple[Pending[R1], Pending[R2], Pending[R3]], return_exceptions: Literal[False] = False
) -> tuple[R1, R2, R3]: ...


@overload
def gather(  # type: ignore[overload-overlap]
    futures: tuple[Pending[R1], Pending[R2], Pending[R3], Pending[R4]],
    return_exceptions: Literal[False] = False,
) -> tuple[R1, R2, R3, R4]: ...


@overload
def gather(  # type: ignore[overload-overlap]
    futures: tuple[Pending[R1], Pending[R2], Pending[R3], Pending[R4], Pending[R5]],
    return_exceptions: Literal[False] = False,
) -> tuple[R1, R2, R3, R4, R5]: ...


@overload
def gather(  # type: ignore[overload-overlap]
    futures: tuple[Pending[R1], Pending[R2], Pending[R3], Pending[R4], Pending[R5], Pending[R6]],
    return_exceptions: Literal[False] = False,
) -> tuple[R1, R2, R3, R4, R5, R6]: ...


@overload
def gather(  # type: ignore[overload-overlap]
    futures: tuple[Pending[R], ...], return_exceptions: Literal[False] = False
) -> tuple[R, ...]: ...


@overload
def gather(  # type: ignore[overload-overlap]
    futures: tuple[Pending[R1], Pending[R2]], return_exceptions: bool
) -> tuple[_OrError[R1], _OrError[R2]]: ...


@overload
def gather(  # type: ignore[overload-overlap]
    futures: tuple[Pending[R1], Pending[R2], Pending[R3]], return_exceptions: bool
) -> tuple[_OrError[R1], _OrError[R2], _OrError[R3]]: ...


@overload
def gather(  # type: ignore[overload-overlap]
    futures: tuple[Pending[R1], Pending[R2], Pending[R3], Pending[R4]], return_exceptions: bool
) -> tuple[_OrError[R1], _OrError[R2], _OrError[R3], _OrError[R4]]: ...


@overload
def gather(  # type: ignore[overload-overlap]
    futures: tuple[Pending[R1], Pending[R2], Pending[R3], Pending[R4], Pending[R5]],
    return_exceptions: bool,
) -> tuple[_OrError[R1], _OrError[R2], _OrError[R3], _OrError[R4], _OrError[R5]]: ...


@overload
def gather(  # type: ignore[overload-overlap]
    futures: tuple[Pending[R1], Pending[R2], Pending[R3], Pending[R4], Pending[R5], Pending[R6]],
    return_exceptions: bool,
) -> tuple[_OrError[R1], _OrError[R2], _OrError[R3], _OrError[R4], _OrError[R5], _OrError[R6]]: ...


@overload
def gather(  # type: ignore[overload-overlap]
    futures: tuple[Pending[R], ...], return_exceptions: bool
) -> tuple[R | Exception, ...]: ...


@overload
def gather(futures: Iterable[Pending[R]], return_exceptions: Literal[False] = False) -> list[R]: ...


@overload
def gather(futures: Iterable[Pending[R]], return_exceptions: bool) -> list[R | Exception]: ...


def gather(futures: Iterable[Pending[Any]], return_exceptions: bool = False) -> Any:
    """All results, in the order given. The first to fail raises at once, unless asked not to.

    A tuple gives a tuple, in which each result keeps its own type. Anything else gives a list.
    """
    flow = context.current().flow("gather")
    listed = list(futures)
    found = [_future(flow, one, may_be_foreign=True) for one in listed]
    given = [future for future in found if future]
    steps = [future._step for future in given]

    def failed() -> list[Future[Any]]:
        ended = (f for f in given if f._step.settled and f._step.last.outcome not in SUCCEEDED)
        return [] if return_exceptions else sorted(ended, key=lambda f: f._step.order)

    def enough() -> bool:
        return all(step.settled for step in steps) or bool(failed())

    flow.awaited.update(steps)
    flow.durable_call(joins.await_children, steps, enough, True)
    results = []
    # If any has failed, the earliest raises here, and the rest need not have ended.
    for one, future in [(f, f) for f in failed()] or zip(listed, found, strict=True):
        try:
            if future is None:
                results.append(one.result())
            else:
                results.append(flow.durably(calls.answer, future._step, future._codec.decode))
        except Exception as error:
            if not return_exceptions:
                raise
            results.append(error)
    return tuple(results) if isinstance(futures, tuple) else results


def first(futures: Iterable[F]) -> F:
    """The one that ends first, whether it succeeds or fails. The others go on."""
    flow = context.current().flow("first")
    given = list(futures)
    if not given:
        flow.refuse("first() was given no futures, and would wait for ever.")
    return next(as_completed(given))


def as_completed(futures: Iterable[F], limit: int | None = None) -> Iterator[F]:
    """Each as it ends. It draws lazily, so with a generator `limit` caps how many run at once."""
    flow = context.current().flow("as_completed")
    if limit is not None and (type(limit) is not int or limit < 1):
        flow.refuse(f"The limit of as_completed must be 1 or more, not {limit!r}.")
    return _as_completed(flow, enumerate(futures), limit)


def _as_completed(flow: Flow, source: Iterator[tuple[int, F]], limit: int | None) -> Iterator[F]:
    endings = flow.turn.history.ended_children
    running: dict[Step, list[tuple[int, F]]] = {}
    ended: list[tuple[int, int, Step, F]] = []
    seen, held = len(endings), 0

    def enough() -> bool:
        nonlocal seen
        for step in endings[seen:]:
            for number, future in running.pop(step, ()):
                heapq.heappush(ended, (step.order, number, step, future))
        seen = len(endings)
        return bool(ended)

    while True:
        for number, future in islice(source, None if limit is None else limit - held):
            step, held = _future(flow, future)._step, held + 1
            flow.awaited.add(step)
            if step.settled:
                heapq.heappush(ended, (step.order, number, step, future))
            else:
                running.setdefault(step, []).append((number, future))
        if not held:
            return
        flow.durable_call(joins.await_children, running, enough, False)
        _, _, step, future = heapq.heappop(ended)
        held -= 1
        flow.passed(step)
        yield future


def _future(flow: Flow, given: object, may_be_foreign: bool = False) -> Any:
    if not hasattr(given, "__skipper_future__"):
        flow.refuse(f"{given!r} is not a future. Make one with act.delay(...), or start a child.")
    future = given.__skipper_future__()
    if future is None and not may_be_foreign:
        flow.refuse(f"{given!r} is not a child of this run. Wait for it with result() or gather.")
    return future
