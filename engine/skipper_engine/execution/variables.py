"""The context variables of workflow code that outlives a turn.

A replay would see each turn's own variables, such as its span, and set its own ones again. So the
code keeps what it has set, and borrows the rest for one turn at a time.
"""

from contextvars import Context, ContextVar, Token, copy_context
from enum import Enum
from typing import Any

from skipper_engine import app_code


class Variables:
    """One execution's context. Its actions run in a copy of it."""

    def __init__(self) -> None:
        self.context = Context()
        # The context of the present turn, whose values are lent to the code.
        self._turns = Context()
        self._borrowed: dict[ContextVar[Any], tuple[Any, Token[Any]]] = {}
        # Those that the code had set over a borrowed value when it parked. It may yet reset them.
        self._covered: list[ContextVar[Any]] = []
        # Those that have a turn's value which the code may have set as well.
        self._unclear: dict[ContextVar[Any], Any] = {}

    def for_a_branch(self) -> "Variables":
        """Gives a new branch's variables: those that its spawner has set, and none borrowed."""
        own, lent = Variables(), self._unclear | {v: held[0] for v, held in self._borrowed.items()}
        for variable, value in copy_context().items():
            if lent.get(variable, self) is not value:
                own.context.run(variable.set, value)
        return own

    def borrow(self) -> None:
        """Take the caller's value for each variable that the code has not set."""
        self._turns = copy_context()
        self.context.run(self._borrow, [v for v in self._turns if v not in self.context])

    def give_back(self) -> None:
        """Forget the turn's values. The caller must be in the context."""
        for variable, (value, _) in list(self._borrowed.items()):
            if variable.get(self) is value and _is_shared(value):
                self._unclear[variable] = self._borrowed.pop(variable)[0]
            else:
                self._return_if_uncovered(variable)
        self._turns, self._covered = Context(), list(self._borrowed)

    def fit_the_caller(self) -> bool:
        """False if only a replay can tell whether the code is to see the caller's value."""
        return all(variable.get(self) is value for variable, value in self._unclear.items())

    def renew(self) -> None:
        """Where the code has reset a variable to an earlier turn's value, put this turn's."""
        for variable in self._covered[:]:
            if self._return_if_uncovered(variable):
                self._covered.remove(variable)
                self._borrow([variable] if variable in self._turns else [])

    def _borrow(self, variables: list[ContextVar[Any]]) -> None:
        for variable in variables:
            value = _copy(self._turns[variable])
            self._borrowed[variable] = value, variable.set(value)

    def _return_if_uncovered(self, variable: ContextVar[Any]) -> bool:
        value, token = self._borrowed[variable]
        if is_uncovered := variable.get(self) is value:
            variable.reset(token)
            del self._borrowed[variable]
        return is_uncovered


def _copy(value: Any) -> Any:
    """Gives a new object for a text or a number, so `is` tells it from one that the code sets."""
    if type(value) is str:
        return (value + " ")[:-1]
    return value + 1 - 1 if type(value) is int else value


def _is_shared(value: object) -> bool:
    """Whether code could come by this very object, as with a small number or a constant."""
    kind = type(value)
    if kind in (str, int):
        return _copy(value) is value
    return value is None or issubclass(kind, int | Enum) or app_code.owns_module(kind.__module__)
