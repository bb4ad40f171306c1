"""Waiting for many futures: `gather`, `first` and `as_completed`."""

import heapq
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any, Literal, Protocol, TypeAlias, TypeVar, overload

from skipper_engine.definitions.future import Future
from skipper_engine.execution.execution import Execution, execution_for
from skipper_engine.execution.futures import StepFuture
from skipper_engine.history.steps import SUCCEEDED, Step
from skipper_engine.steps.joins import AwaitChildren

R = TypeVar("R")
R1 = TypeVar("R1")
R2 = TypeVar("R2")
R3 = TypeVar("R3")
R4 = TypeVar("R4")
R5 = TypeVar("R5")
R6 = TypeVar("R6")
R_co = TypeVar("R_co", covariant=True)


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
    """Wait in workflow code for all the futures, and return their results in the order given.

    Args:
        futures: Futures, or handles of child workflows. A tuple gives a tuple, in which each result
            keeps its own type. Anything else gives a list.
        return_exceptions: Put each error in the place of its result. By default the first error is
            raised at once, and the other futures go on.
    """
    here = execution_for("gather")
    listed = list(futures)
    found = [_future(here, one, may_be_foreign=True) for one in listed]
    given = [future for future in found if future]
    steps = [future.step for future in given]

    def failed() -> list[StepFuture[Any]]:
        ended = (f for f in given if f.step.settled and f.step.last.outcome not in SUCCEEDED)
        return [] if return_exceptions else sorted(ended, key=lambda f: f.step.order)

    def enough() -> bool:
        return all(step.settled for step in steps) or bool(failed())

    here.program.children.note_awaited(steps)
    here.ask(AwaitChildren(steps, enough, every=True))
    results = []
    # If any has failed, the earliest raises here, and the rest need not have ended.
    for one, future in [(f, f) for f in failed()] or zip(listed, found, strict=True):
        try:
            results.append(one.result() if future is None else future.read(here))
        except Exception as error:
            if not return_exceptions:
                for other in given:
                    other.waive()
                raise
            results.append(error)
    return tuple(results) if isinstance(futures, tuple) else results


def first(futures: Iterable[F]) -> F:
    """Wait in workflow code for the first of the futures to end, and return that future.

    It may have succeeded or failed, so call its `result()`. The others go on. Handles of child
    workflows count as futures. With no futures at all, the run blocks.
    """
    here = execution_for("first")
    given = list(futures)
    if not given:
        here.refuse("first() was given no futures, and would wait for ever.")
    return next(as_completed(given))


def as_completed(futures: Iterable[F], limit: int | None = None) -> Iterator[F]:
    """Iterate in workflow code over the futures as they end, whether they succeed or fail.

    Args:
        futures: Futures, or handles of child workflows.
        limit: How many to take from `futures` at a time. If that is a generator which starts the
            work, this caps how many run at once.
    """
    here = execution_for("as_completed")
    if limit is not None and (type(limit) is not int or limit < 1):
        here.refuse(f"The limit of as_completed must be 1 or more, not {limit!r}.")
    return _as_completed(here, enumerate(futures), limit)


def _as_completed(
    here: Execution, source: Iterator[tuple[int, F]], limit: int | None
) -> Iterator[F]:
    children, branches = here.branch.history.ended_children, here.program.branches.ended
    running: dict[Step, list[tuple[int, F]]] = {}
    ended: list[tuple[int, int, Step, F]] = []
    seen, held = (len(children), len(branches)), 0

    def enough() -> bool:
        nonlocal seen
        for step in (*children[seen[0] :], *branches[seen[1] :]):
            for number, future in running.pop(step, ()):
                heapq.heappush(ended, (step.order, number, step, future))
        seen = len(children), len(branches)
        return bool(ended)

    while True:
        here = execution_for("as_completed")  # several branches may draw from one iterator
        for number, future in islice(source, None if limit is None else limit - held):
            step, held = _future(here, future).step, held + 1
            here.program.children.note_awaited([step])
            if step.settled:
                heapq.heappush(ended, (step.order, number, step, future))
            else:
                running.setdefault(step, []).append((number, future))
        if not held:
            return
        here.ask(AwaitChildren(running, enough, every=False))
        _, _, step, future = heapq.heappop(ended)
        held -= 1
        here.branch.passed(step)
        yield future


def _future(here: Execution, given: object, may_be_foreign: bool = False) -> Any:
    if not hasattr(given, "__skipper_future__"):
        remedy = "Make one with act.delay(...) or sk.spawn(...), or start a child."
        here.refuse(f"{given!r} is not a future. {remedy}")
    future = given.__skipper_future__()
    if future is None and not may_be_foreign:
        here.refuse(f"{given!r} is not a child of this run. Wait for it with result() or gather.")
    return future
