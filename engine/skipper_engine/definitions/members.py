"""Declares what goes in a workflow's class body: state fields, versions, signals and queries."""

from collections.abc import Callable, Iterable
from copy import deepcopy
from typing import Any, TypeVar, overload

from skipper_engine.definitions.functions import check_not_lazy, check_plain_function
from skipper_engine.errors import DefinitionError

T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., Any])

ROLE = "__skipper_role__"
BETWEEN_ACTIONS = "__skipper_between_actions__"
# Where an instance that serves a handler or a query keeps the function that loads its fields.
LOADER = "__skipper_load__"

_NO_DEFAULT: Any = object()
Names = str | Iterable[str] | None


class StateField:
    """The descriptor behind `state_field`. It gives an instance its value at the first read."""

    def __init__(self, factory: Callable[[], Any], renamed_from: Names = None) -> None:
        self.factory = factory
        names = [renamed_from] if isinstance(renamed_from, str) else renamed_from
        self.renamed_from = None if names is None else tuple(names)

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, instance: object, owner: type) -> Any:
        # Only reached while the instance has no value, so a handler loads just what it reads.
        if instance is None:
            return self
        load = vars(instance).get(LOADER)
        value = vars(instance)[self.name] = load(self.name) if load else self.factory()
        return value


@overload
def state_field(default: T, /, *, renamed_from: Names = None) -> T: ...


@overload
def state_field(*, factory: Callable[[], T], renamed_from: Names = None) -> T: ...


def state_field(
    default: Any = _NO_DEFAULT,
    /,
    *,
    factory: Callable[[], Any] | None = None,
    renamed_from: Names = None,
) -> Any:
    """Declare, in a workflow's class body, an attribute that is saved with the run.

    Workflow code and signal handlers may change it, and queries may read it. Handlers and queries
    can't see the other attributes that workflow code sets on `self`.

    Args:
        default: The initial value, of which each run gets a copy.
        factory: A function that makes the initial value, such as `list`, in place of `default`.
        renamed_from: The name or names that the field had in earlier code, for runs that began
            then.
    """
    if (default is _NO_DEFAULT) == (factory is None):
        raise DefinitionError("state_field takes a default or a factory=, and only one of them.")
    check_not_lazy("A state field's factory", factory)
    return StateField(factory or (lambda: deepcopy(default)), renamed_from)


class VersionGate:
    """The range of versions that today's code supports for one named change."""

    def __init__(self, change: str, lowest: int, highest: int) -> None:
        if not (type(lowest) is type(highest) is int and 1 <= lowest <= highest):
            raise DefinitionError(
                f"version({change!r}, {lowest!r}, {highest!r}) needs whole numbers "
                "with 1 <= min_version <= max_version."
            )
        self.change = change
        self.lowest = lowest
        self.highest = highest

    def check(self, value: int) -> int:
        if not self.lowest <= value <= self.highest:
            raise DefinitionError(
                f"This run has version {value} of {self.change!r}, and the code supports "
                f"{self.lowest} to {self.highest}. Keep version {value} until such runs have ended."
            )
        return value


@overload
def signal(method: F, /) -> F: ...


@overload
def signal(*, between_actions: bool = False) -> Callable[[F], F]: ...


def signal(method: Any = None, /, *, between_actions: bool = False) -> Any:
    """Mark a workflow's method as a signal handler, which callers reach with `handle.signal()`.

    Signals are applied once and in order, when the run waits or sleeps. A handler may only read and
    change state fields. What it returns goes to the sender's receipt, and it may raise `Rejected`
    to refuse the signal. Any other error blocks the run.

    Args:
        between_actions: Also apply the signal when the run begins, as each action returns, and
            between attempts, ahead of other signals. That suits a stop flag.
    """

    def declare(method: F) -> F:
        setattr(_mark(method, "signal"), BETWEEN_ACTIONS, between_actions)
        return method

    return declare if method is None else declare(method)


def query(method: F) -> F:
    """Mark a workflow's method as a query, which callers reach with `handle.query()`.

    It runs in the caller's process and reads the saved state fields, so it needs no worker. It
    saves nothing, and may not call actions.
    """
    return _mark(method, "query")


def _mark(method: F, role: str) -> F:
    check_plain_function(f"A {role}", method)
    setattr(method, ROLE, role)
    return method
