"""The errors that users raise and catch."""

from collections.abc import Iterable
from datetime import timedelta
from difflib import get_close_matches

from skipper_engine.clock import nanos


class SkipperError(Exception):
    """The base class of this library's errors. Only `Cancelled` doesn't derive from it."""


class ConfigurationError(SkipperError):
    """A setting is missing or wrong."""


class DefinitionError(SkipperError):
    """A workflow or an action is defined wrongly, or a call was made where it isn't allowed."""


class CodecError(SkipperError):
    """A value can't be stored, or stored data can't be read."""


class KeyMissing(CodecError):
    """Stored data is encrypted, and none of this process's `encryption_keys` opens it."""


class ArgumentError(CodecError, TypeError):
    """Arguments don't fit the workflow, signal, query or action that they were given to."""


class LimitExceeded(SkipperError, ValueError):
    """An id or a name is empty or too long, or a run's inbox or a schedule's queue is full.

    It has nothing to do with `Limit`, which makes runs wait.
    """


class StoreError(SkipperError):
    """Skipper's database could not be reached, or refused a statement."""


class StoreUnavailable(StoreError):
    """The database is in trouble that will pass: it is down, read-only, full or overloaded."""


class RowHeld(StoreUnavailable):
    """Another transaction has locked a row for longer than a worker waits."""


class RetryableError(SkipperError):
    """An error that an action raises in order to be tried again, as its `Retry` policy allows.

    Args:
        after: The pause before the next attempt, in seconds or as a `timedelta`. By default the
            policy sets it.
    """

    after: timedelta | float | None = None

    def __init__(self, *args: object, after: timedelta | float | None = None) -> None:
        super().__init__(*args)
        if after is not None:
            nanos("after", after)  # so that a wrong type is refused at the line that has it
            self.after = after


class NonRetryableError(SkipperError):
    """An error that an action raises in order to fail at once, with no further attempt.

    Workflow code may catch it. Otherwise the run undoes its actions, and ends as `FAILED`.
    """


class Rejected(SkipperError):
    """An error that a signal handler raises in order to refuse the signal.

    The state fields stay as they were, and the `result()` of the sender's receipt raises it too.
    """


class RunNotFound(SkipperError):
    """No run or schedule has this id, or a signal or a stream item is no longer stored."""


class RunConflict(SkipperError):
    """The request contradicts what is stored.

    For example, the id was already started with other input, or the run has nothing to repair.
    """


class RunFinished(SkipperError):
    """The run has ended, so it can't take this signal, event or cancel."""


class RunFailed(SkipperError):
    """The run whose result was asked for has failed. `__cause__` is the workflow's error."""


class RunCancelled(SkipperError):
    """The run or the future whose result was asked for was cancelled, or the run timed out."""


class RunBlocked(SkipperError):
    """The run that the caller waits for is blocked, and won't go on until a person repairs it.

    `handle.describe().reason` gives the cause and the remedy.
    """


class Cancelled(BaseException):
    """The exception that workflow code gets when its run is cancelled or passes its timeout.

    It is raised once, at the next action or wait, and later calls work, so `finally` can clean up.
    A cancelled branch gets it too, and an action gets it from `progress`. It is a `BaseException`,
    so `except Exception` doesn't catch it.

    Attributes:
        reason: The text that was given to `cancel`, or else the engine's explanation.
        timed_out: Whether a timeout was the cause.
    """

    def __init__(self, reason: str = "", timed_out: bool = False) -> None:
        super().__init__(reason)
        self.reason = reason
        self.timed_out = timed_out


def did_you_mean(word: str, known: Iterable[str], cutoff: float = 0.6) -> str:
    """A sentence to append to an error about a misspelt name, or nothing."""
    near = get_close_matches(word, list(known), n=1, cutoff=cutoff)
    return f" Did you mean {near[0]!r}?" if near else ""
