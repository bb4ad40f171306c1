"""Where a run stands."""

from enum import StrEnum


class Status(StrEnum):
    """The status of a run. Each member is a string that equals its name.

    Attributes:
        PENDING: The run is stored, and waits for a worker, its start time or its workflow's limit.
        RUNNING: A worker is running it, or is about to go on with it.
        WAITING: It waits, as for a signal, a time, a child or a limit, and holds no worker.
        RETRYING: An action has failed, and the run waits for the next attempt.
        COMPENSATING: It is undoing its actions, after a failure, a cancel or a timeout.
        BLOCKED: It can't go on until a person or a deploy fixes it. Nothing was lost.
        COMPLETED: It has ended with a result.
        FAILED: It has ended because of a deliberate error that the workflow didn't catch.
        CANCELLED: It has ended because it was cancelled.
        TIMED_OUT: It has ended because it passed its timeout.
    """

    PENDING = "PENDING"
    RUNNING = "RUNNING"
    WAITING = "WAITING"
    RETRYING = "RETRYING"
    COMPENSATING = "COMPENSATING"
    BLOCKED = "BLOCKED"
    COMPLETED = "COMPLETED"
    FAILED = "FAILED"
    CANCELLED = "CANCELLED"
    TIMED_OUT = "TIMED_OUT"

    @property
    def is_final(self) -> bool:
        """Whether the run has ended, as `COMPLETED`, `FAILED`, `CANCELLED` or `TIMED_OUT`."""
        return self in FINAL


FINAL = frozenset({Status.COMPLETED, Status.FAILED, Status.CANCELLED, Status.TIMED_OUT})
