"""The future that workflow code holds for work that goes on beside it."""

from abc import ABC, abstractmethod
from typing import Generic, TypeVar

R_co = TypeVar("R_co", covariant=True)


class Future(ABC, Generic[R_co]):
    """The outcome of work that goes on beside workflow code, from `Action.delay` or `spawn`.

    Only the workflow code of the run that made it can use it. To wait for several, see `gather`,
    `first` and `as_completed`.
    """

    @abstractmethod
    def result(self) -> R_co:
        """Wait until the work has ended, and return its result or raise its error.

        Raises:
            RunCancelled: The work was cancelled.
        """

    @abstractmethod
    def done(self) -> bool:
        """Return whether the work has ended, without waiting. Replay gets the same answer.

        To wait with a timeout, write `sk.wait_until(future.done, timeout=60)`.
        """

    @abstractmethod
    def cancel(self) -> None:
        """Ask the work to stop, without waiting for that.

        A branch gets `Cancelled`. An action that is queued is dropped, and one that is running is
        asked to stop, as at its next call of `progress`.
        """

    def __skipper_future__(self) -> "Future[R_co]":
        return self
