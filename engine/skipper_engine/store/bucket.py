"""The arithmetic of one bucket, which is a limit for one key. Nothing here does I/O."""

from bisect import insort
from dataclasses import dataclass, field
from enum import IntEnum
from hashlib import blake2b

from skipper_engine.clock import FOREVER
from skipper_engine.codec import blob
from skipper_engine.history.declarations import Rule
from skipper_engine.history.documents import Document

# Above this rate, starts are rounded up to as many instants a window, so that the row stays small.
_INSTANTS = 200


class PermitState(IntEnum):
    """A permit goes through these in order, and is then deleted."""

    WAITING = 0
    # It counts against the limit, and its run is on its way.
    GRANTED = 1
    USED = 2


def digest(*parts: object) -> bytes:
    return blake2b(blob.pack(list(parts)), digest_size=16).digest()


@dataclass(kw_only=True)
class BucketState(Document):
    """What a bucket remembers besides its counts. Its times are by the shared clock."""

    what = "limit's state"
    # The starts of the last window, oldest first: pairs of an instant and a count.
    starts: list = field(default_factory=list)  # type: ignore[type-arg]
    arrivals: int = 0
    # For each tier of waiters, the round of the shares that was served last.
    rounds: dict[str, int] = field(default_factory=dict)
    # When the rate next has room, and the id of the waiter whose own timer is set for that.
    timer: int | None = None
    timed: str | None = None
    # The ids of runs that have been granted a permit and are yet to be woken.
    unwoken: list = field(default_factory=list)  # type: ignore[type-arg]


@dataclass
class Bucket:
    """A bucket whose row is locked."""

    id: bytes
    name: str
    # By `PermitState`.
    counts: list[int]
    state: BucketState
    rule: Rule = field(default_factory=Rule)

    @property
    def waiting(self) -> int:
        return self.counts[PermitState.WAITING]

    @property
    def places(self) -> int:
        """How many more permits its concurrency allows."""
        held = self.counts[PermitState.GRANTED] + self.counts[PermitState.USED]
        return FOREVER if self.rule.concurrency is None else self.rule.concurrency - held

    def room(self, by: int) -> int:
        """How many more permits it can grant, for starts by then."""
        if self.rule.rate is None:
            return self.places
        recent = sum(count for at, count in self.state.starts if at + self.rule.per > by)
        return min(self.places, self.rule.rate - recent - self.counts[PermitState.GRANTED])

    def next_start(self, ahead: int = 0) -> int | None:
        """When the rate allows a start after so many others. None if that depends on theirs."""
        if self.rule.rate is None:
            return 0
        allowed = self.rule.rate - 1 - ahead
        if allowed < 0:
            return None
        for at, count in reversed(self.state.starts):
            if (allowed := allowed - count) < 0:
                return int(min(at + self.rule.per, FOREVER))
        return 0

    def count_start(self, latest: int) -> int:
        """Count a start that will be no later than that. Gives the instant that it counts at."""
        if (self.rule.rate or 0) > _INSTANTS:
            latest += -latest % max(1, self.rule.per // _INSTANTS)
        if same := next((one for one in reversed(self.state.starts) if one[0] == latest), None):
            same[1] += 1
        else:
            insort(self.state.starts, [latest, 1])
        return latest

    def uncount_start(self, at: int) -> bool:
        same = next((one for one in self.state.starts if one[0] == at and one[1]), None)
        if same:
            same[1] -= 1
        return same is not None

    def set_rule(self, rule: Rule) -> None:
        self.rule = rule

    def forget_old_starts(self, now: int) -> None:
        per = self.rule.per
        self.state.starts = [[at, n] for at, n in self.state.starts if n and at + per > now]

    def arrive(self) -> int:
        self.state.arrivals += 1
        return self.state.arrivals

    def next_round(self, tier: int, own_last: int | None) -> int:
        """Each share gets one permit a round, and a newcomer joins the next."""
        return max(self.state.rounds.get(str(tier), 0), own_last or 0) + 1

    def note_round(self, tier: int, number: int) -> None:
        self.state.rounds[str(tier)] = max(self.state.rounds.get(str(tier), 0), number)

    def move(self, id: str, old: PermitState | None, new: PermitState | None) -> None:
        """Count a change in the permit of the run with that id."""
        if old is not None:
            self.counts[old] -= 1
        if new is not None:
            self.counts[new] += 1
        if self.state.timed == id and new != PermitState.WAITING:
            self.set_timer(None, None)

    def set_timer(self, at: int | None, id: str | None) -> None:
        self.state.timer, self.state.timed = at, id

    def note_unwoken(self, ids: list[str]) -> None:
        self.state.unwoken = ids
