"""The policies that say when results are saved, and when a failed action is tried again."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import StrEnum

from skipper_engine.clock import Duration, nanos
from skipper_engine.definitions import network
from skipper_engine.definitions.error_kinds import BUGS, Classes, is_named, members_of
from skipper_engine.definitions.functions import check_not_lazy, truth_of
from skipper_engine.errors import NonRetryableError, RetryableError


class CheckpointMode(StrEnum):
    """The choice of when actions' results are saved, for the option `checkpoint_mode`.

    Attributes:
        IMMEDIATE: Each result is saved before its call returns, so a crash repeats only the action
            that was running. This is the default.
        EVENTUAL: Results are saved when the run waits, retries or ends, and every 10 seconds. That
            takes fewer writes, but a crash repeats all the actions since the last save. It has no
            effect while the run has anything to undo.
    """

    IMMEDIATE = "IMMEDIATE"
    EVENTUAL = "EVENTUAL"


def checkpoint_mode_of(mode: object) -> CheckpointMode | None:
    if mode is None:
        return None
    if not isinstance(mode, str) or mode.upper() not in CheckpointMode.__members__:
        raise ValueError(f"checkpoint_mode must be sk.IMMEDIATE or sk.EVENTUAL, not {mode!r}.")
    return CheckpointMode(mode.upper())


@dataclass(frozen=True, kw_only=True)
class Retry:
    """A policy for how often, and how soon, an action is tried again. Pass it as `retry=`.

    By default, network trouble and `RetryableError` are retried for as long as it takes. Durations
    are seconds or a `timedelta`.

    Attributes:
        attempts: How many attempts to make in all, including the first. None means no limit.
        delay: The pause after the first failure. Jitter shortens each pause by up to a quarter.
        backoff: The factor by which each further pause grows.
        max_delay: The longest that a pause grows to.
        on: Exception classes to retry besides the default ones, or a function that is given the
            error and alone decides whether to retry it.
        then_block: When the attempts run out, block the run for a person to repair, instead of
            raising the last error in workflow code.
    """

    attempts: int | None = None
    delay: Duration = 1
    backoff: float = 2
    max_delay: Duration = 600
    on: type[Exception] | tuple[type[Exception], ...] | Callable[[Exception], bool] = ()
    then_block: bool = False

    def __post_init__(self) -> None:
        if self.attempts is not None and (type(self.attempts) is not int or self.attempts < 1):
            raise ValueError(f"attempts must be 1 or more, or None, not {self.attempts!r}.")
        if nanos("delay", self.delay) < 0 or nanos("max_delay", self.max_delay) < 0:
            raise ValueError("delay and max_delay can't be negative.")
        if not self.backoff >= 1:
            raise ValueError(f"backoff must be 1 or more, not {self.backoff!r}.")
        classes = self.on if isinstance(self.on, tuple | list) else (self.on,)
        if all(isinstance(cls, type) and issubclass(cls, Exception) for cls in classes):
            object.__setattr__(self, "on", tuple(classes))
        elif isinstance(self.on, type) or not callable(self.on):
            raise TypeError(f"on must be exception classes or a predicate, not {self.on!r}.")
        else:
            check_not_lazy("A retry's predicate", self.on)

    def covers(self, error: Exception) -> bool:
        if not isinstance(self.on, tuple):
            return truth_of("A retry's predicate", self.on(error))
        classes: Classes = (RetryableError, *self.on)
        return all(_is_transient(member, classes) for member in members_of(error))

    def overdue(self, late: TimeoutError) -> Exception:
        """Gives the error that an attempt counts as having raised if it passed its timeout."""
        return late

    def allows(self, attempt: int) -> bool:
        return self.attempts is None or attempt <= self.attempts

    def pause_after(self, attempt: int) -> int:
        first = nanos("delay", self.delay)
        longest = max(first, nanos("max_delay", self.max_delay))
        try:
            pause = min(first * float(self.backoff) ** (attempt - 1), longest)
        except OverflowError:
            pause = longest
        return int(pause)


def _is_transient(error: BaseException, classes: Classes) -> bool:
    if isinstance(error, NonRetryableError):
        return False
    is_trouble = not isinstance(error, BUGS) and network.trouble_of(error) is not None
    return is_trouble or is_named(error, classes)


def retry_of(retry: object) -> Retry | None:
    if retry is not None and not isinstance(retry, Retry):
        raise TypeError(f"retry must be an sk.Retry, such as sk.Retry(attempts=3), not {retry!r}.")
    return retry


class Verdict(Exception):
    """A wrapper for an action's error, raised by code that overrules the action's retry policy."""

    def __init__(self, error: Exception) -> None:
        super().__init__(error)
        self.error = error


class Again(Verdict):
    """A verdict to retry: after `pause` and without limit, or with no pause as the policy says."""

    def __init__(self, error: Exception, pause: int | None = None) -> None:
        super().__init__(error)
        self.pause = pause


class NotAgain(Verdict):
    """A verdict not to retry. `ran_out` says that a limit of the user's own is the reason."""

    def __init__(self, error: Exception, ran_out: bool = False) -> None:
        super().__init__(error)
        self.ran_out = ran_out
