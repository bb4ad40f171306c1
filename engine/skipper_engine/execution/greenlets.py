"""The greenlets that workflow code runs on. Each thread keeps one spare.

A new one maps and touches fresh memory, which would add a twentieth to a short run's time.
"""

import operator
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from contextvars import Context
from typing import Any, TypeAlias

import greenlet

from skipper_engine.event_loop import is_green

Greenlet: TypeAlias = greenlet.greenlet
Function: TypeAlias = Callable[..., Any]
_spare = threading.local()


def take(context: Context) -> Greenlet:
    """Gives an idle greenlet in that context.

    Switch to it with a function. Once that returns, it switches to its parent with None.
    """
    # A tracer needs each call to return, and under gevent a spare would pass on its thread-locals.
    if sys.gettrace() or is_green():
        taken = greenlet.greenlet(operator.call)
    else:
        taken = vars(_spare).pop("greenlet", None) or _new_spare()
    taken.gr_context = context
    return taken


def give_back(idle: Greenlet) -> None:
    if not idle.dead:
        idle.gr_context, _spare.greenlet = None, idle


def this_thread() -> Greenlet:
    """A real thread is known by its first greenlet, which all its others descend from."""
    thread = greenlet.getcurrent()
    while thread.parent is not None:
        thread = thread.parent
    return thread


def carrier(
    framework: Callable[[Function], Function], thread_locals: Sequence[object]
) -> Callable[[Function], Function]:
    """Under gevent each greenlet counts as a thread. This lends a function the caller's state."""

    def carry(fn: Function) -> Function:
        lent, moved = [(local, vars(local).copy()) for local in thread_locals], framework(fn)

        def call(*args: Any) -> Any:
            with ExitStack() as stack:
                for local, values in lent:
                    stack.enter_context(_overlaid(vars(local), values))
                return moved(*args)

        return call

    return carry


@contextmanager
def _overlaid(own: dict[str, Any], values: dict[str, Any]) -> Iterator[None]:
    covered = {name: own[name] for name in values if name in own}
    own.update(values)
    try:
        yield
    finally:
        for name in values:
            own.pop(name, None)
        own.update(covered)


def _new_spare() -> Greenlet:
    spare = greenlet.greenlet(_serve)
    spare.switch()  # with no work, because it would hold its first arguments for good
    return spare


def _serve() -> None:
    # A handler that had to be cut short leaves its error behind, which the next run must not see.
    while sys.exception() is None:
        greenlet.getcurrent().parent.switch(None)()
