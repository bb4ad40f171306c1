"""The future that workflow code holds for work that goes on beside it."""

from abc import ABC, abstractmethod
from typing import Generic, TypeVar

R_co = TypeVar("R_co", covariant=True)


class Future(ABC, Generic[R_co]):
    """A delayed action or a branch. Only the code of the run that made it can use it."""

    @abstractmethod
    def result(self) -> R_co:
        """Park until it has ended. Raises its error, or RunCancelled."""

    @abstractmethod
    def done(self) -> bool:
        """The answer is recorded. In a `wait_until` condition, the run wakes when it changes."""

    @abstractmethod
    def cancel(self) -> None:
        """Raise Cancelled in a branch. Drop an action that is waiting, or ask it to stop."""

    def __skipper_future__(self) -> "Future[R_co]":
        return self
