"""Finds the limits that this process's actions and workflows name."""

from collections.abc import Iterable, Iterator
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
            yield from ((limit, one.name) for limit in one.limits)
    for workflow in WORKFLOWS.unless_free():
        yield from ((limit, workflow.name) for limit in workflow.options.limits)


def check_unambiguous(limits: Iterable[Limit]) -> None:
    """Raises if a name stands for two rules. One of them would silently not hold."""
    for limit in (limit for limit in limits if limit not in _checked):
        for other, user in known_limits():
            if other.name == limit.name and not other.agrees_with(limit):
                raise DefinitionError(
                    f"Two limits have one name: {limit!r}, and {other!r} on {user}. Use one "
                    "sk.Limit object for both, or give each its own name."
                )
        _checked.add(limit)
