"""The errors that users raise and catch."""

from collections.abc import Iterable
from datetime import timedelta
from difflib import get_close_matches

from skipper_engine.clock import nanos


class SkipperError(Exception):
    """The base of every error in this library."""


class ConfigurationError(SkipperError):
    """A setting is missing or wrong."""


class DefinitionError(SkipperError):
    """A workflow or action is defined or used in a way that can't be made durable."""


class CodecError(SkipperError):
    """A value can't be stored, or stored data can't be read."""


class KeyMissing(CodecError):
    """Stored data is encrypted, and none of this process's keys opens it."""


class ArgumentError(CodecError, TypeError):
    """Arguments don't fit the signature of what they were sent to."""


class LimitExceeded(SkipperError, ValueError):
    """An id, a name or an inbox is past its documented limit."""


class StoreError(SkipperError):
    """The database could not be reached, or refused a statement."""


class StoreUnavailable(StoreError):
    """The database is in trouble that will pass: it is down, read-only, full or overloaded."""


class RowHeld(StoreUnavailable):
    """Another transaction has locked a row for longer than a worker waits."""


class RetryableError(SkipperError):
    """Raise it in an action to have the action tried again. `after` sets the next pause."""

    after: timedelta | float | None = None

    def __init__(self, *args: object, after: timedelta | float | None = None) -> None:
        super().__init__(*args)
        if after is not None:
            nanos("after", after)  # so that a wrong type is refused at the line that has it
            self.after = after


class NonRetryableError(SkipperError):
    """Raise it in an action to fail at once."""


class Rejected(SkipperError):
    """Raise it in a signal handler to refuse the signal. Its receipt raises it too."""


class RunNotFound(SkipperError):
    """No run has this id."""


class RunConflict(SkipperError):
    """The request contradicts the stored run: other input, or nothing to repair."""


class RunFinished(SkipperError):
    """The run has ended and takes nothing more."""


class RunFailed(SkipperError):
    """The run failed. `__cause__` is the error that left the workflow."""


class RunCancelled(SkipperError):
    """The run was cancelled, or passed its timeout."""


class RunBlocked(SkipperError):
    """The run won't go on until a person repairs it."""


class Cancelled(BaseException):
    """Raised once in workflow code when its run is cancelled or passes its timeout."""

    def __init__(self, reason: str = "", timed_out: bool = False) -> None:
        super().__init__(reason)
        self.reason = reason
        self.timed_out = timed_out


def did_you_mean(word: str, known: Iterable[str], cutoff: float = 0.6) -> str:
    """A sentence to append to an error about a misspelt name, or nothing."""
    near = get_close_matches(word, list(known), n=1, cutoff=cutoff)
    return f" Did you mean {near[0]!r}?" if near else ""
