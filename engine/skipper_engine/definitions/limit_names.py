"""Finds the limits that this process's actions and workflows name."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from weakref import WeakSet

from skipper_engine.definitions.action import ACTIONS
from skipper_engine.definitions.limit import Limit
from skipper_engine.definitions.workflow import WORKFLOWS
from skipper_engine.errors import DefinitionError

_checked: WeakSet[Limit] = WeakSet()


def known_limits() -> Iterator[tuple[Limit, str]]:
    """Gives each with the name of a definition that names it."""
    for action in ACTIONS.unless_free():
        for one in filter(None, (action, action.undo)):
            with suppress(DefinitionError):  # a task's wrong rate_limit blocks only its own calls
                yield from [(limit, one.name) for limit in one.limits]
    for workflow in WORKFLOWS.unless_free():
        yield from ((limit, workflow.name) for limit in workflow.options.limits)


def check_unambiguous(limits: Iterable[Limit]) -> None:
    """Raises if a name stands for two rules. One of them would silently not hold."""
    for limit in (limit for limit in limits if limit not in _checked):
        for other, user in known_limits():
            limit.check_agrees(other, f" on {user}")
        _checked.add(limit)
