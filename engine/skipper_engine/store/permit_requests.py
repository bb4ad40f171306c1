"""What a run's write asks of the limits, and what it is answered."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntFlag
from typing import NamedTuple

from skipper_engine.clock import Clock
from skipper_engine.history.declarations import Rule


class Holding(IntFlag):
    """The kinds of permit that a run holds or waits for."""

    ATTEMPT = 1
    RUN = 2
    # No kind of permit: the run has once been given all that it needed to begin.
    ADMITTED = 4


class Need(NamedTuple):
    """One limit, as it applies to one attempt or one run."""

    name: str
    rule: Rule
    key: str | None = None
    share: str | None = None
    # Some workflow names it, so a permit may be held for as long as a run is open.
    covers_runs: bool = False

    def __str__(self) -> str:
        return f"the limit {self.name!r}" + ("" if self.key is None else f" for {self.key!r}")


class Timing(NamedTuple):
    """What the store needs to know of time, in order to wake waiters."""

    clock: Clock
    # As in `Waker`.
    lead: int
    takes: Callable[[int], bool]


class PermitRequest(NamedTuple):
    """A request for all the permits of one attempt or one run. It is safe to repeat."""

    kind: Holding
    needs: Sequence[Need]
    # The uid of the nearest run that holds permits and may be waiting for this one.
    above: bytes | None
    # The least time that it needs from the answer to its start.
    slack: int = 0
    # By bucket, the starts that the last answer has counted and that were not made.
    unused: Mapping[bytes, int] = {}


class PermitChange(NamedTuple):
    """All that one commit does to a run's permits."""

    timing: Timing
    # The kinds to give back.
    returns: int = 0
    request: PermitRequest | None = None
    # The id and the uid of a new run that is to hold the attempt's permits from now on.
    heir: tuple[str, bytes] | None = None


@dataclass(frozen=True)
class PermitAnswer:
    """What has come of a change."""

    holding: int = 0
    # If the request has to wait: for what, and when it is to ask again without being woken.
    lacks: Need | None = None
    ask_at: int | None = None
    # All who hold that limit are waiting for this run, or for others that wait for the limit.
    is_deadlocked: bool = False
    # Otherwise a rate has counted its start as falling between these, by the steady clock.
    not_before: int = 0
    not_after: int | None = None
    counted: dict[bytes, int] = field(default_factory=dict)
    # The limits whose stored rule is to be replaced by this code's.
    outdated: list[Need] = field(default_factory=list)
    # The buckets that could not wake a waiter, because its row was locked.
    behind: list[bytes] = field(default_factory=list)
