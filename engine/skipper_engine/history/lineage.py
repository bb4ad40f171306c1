"""What a rerun, and each run below it, has from the runs that came before it."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

from skipper_engine.errors import CodecError
from skipper_engine.history import records
from skipper_engine.history.documents import Document, Start
from skipper_engine.history.records import Attempt, StepOutcome
from skipper_engine.history.steps import Step

# It follows the key of an unknown child, in a child that has its place and other input. A later
# child with the same input can then still take that key.
IN_ITS_PLACE = "?"


class Origin(NamedTuple):
    """An earlier run, whose uid seeded the keys and the random values of some kept steps."""

    uid: bytes
    # How many of the first steps, and by name how many of the first draws. None means all draws.
    steps: int
    draws: dict[str, int] | None


class UnknownCall(NamedTuple):
    """A call of an earlier run that may have had its effect, or a child that has such calls."""

    # It has the call's arguments and its doubt. Its `given_key` also tells it from every other.
    record: Attempt
    # Its place says nothing: the code made it on its way out, or in an earlier generation.
    has_no_place: bool = False
    below: tuple["UnknownCall", ...] = ()

    @classmethod
    def of(
        cls, step: Step, key: str, has_no_place: bool = False, below: Iterable["UnknownCall"] = ()
    ) -> Self:
        place = step.key.scope, step.last.action, step.key.place
        record = Attempt(*place, StepOutcome.RETRY.value, 0, 0, arguments=step.arguments)._replace(
            form=dict(step.form) or None,
            digests=step.digests and dict(step.digests),
            doubt=int(step.doubt or records.Doubt.LOST_REPLY),
            given_key=key,
        )
        return cls(record, has_no_place, tuple(below))

    @classmethod
    def parse(cls, flat: Any) -> Self:
        match flat:
            case [list(record), bool(has_no_place), list(below), *_]:
                if isinstance(attempt := records.parse(record), Attempt):
                    return cls(attempt, has_no_place, tuple(map(cls.parse, below)))
        raise CodecError("The stored input can't be read: its lineage is damaged.")

    def flatten(self) -> list[Any]:
        below = [call.flatten() for call in self.below]
        return [records.flatten(self.record), self.has_no_place, below]

    @property
    def key(self) -> str | None:
        return self.record.given_key

    @property
    def step(self) -> Step:
        return Step(records.key_of(*self.record[:3]), -1, self.record, None)


@dataclass(kw_only=True)
class Lineage(Document):
    """A lineage is the part of a run's `Start` that comes from earlier runs."""

    what = "input"
    # The id of the run that it is the rerun of, and the id that `run_id()` gives in all of them.
    of: str | None = None
    alias: str | None = None
    # The uids of the earlier runs. A run below one of them gives up its id to a new child.
    replaces: list = field(default_factory=list)  # type: ignore[type-arg]
    # The `unknown_calls`, flattened.
    doubts: list = field(default_factory=list)  # type: ignore[type-arg]
    # The rest is only for the generation that the rerun begins with.
    origins: list = field(default_factory=list)  # type: ignore[type-arg]
    # How many records it began with, and the position of the step that a person named.
    records: int | None = None
    from_step: int | None = None

    @classmethod
    def in_(cls, start: Start) -> Self | None:
        return cls.read(start.lineage) if start.lineage else None

    @property
    def every_origin(self) -> list[Origin]:
        return [Origin(*origin[:3]) for origin in self.origins]

    @cached_property
    def unknown_calls(self) -> list[UnknownCall]:
        return [*map(UnknownCall.parse, self.doubts)]

    def with_unknown(self, calls: Iterable[UnknownCall]) -> Self:
        return replace(self, doubts=[call.flatten() for call in calls])

    def not_among(self, given_keys: Iterable[str]) -> list[UnknownCall]:
        """Gives the unknown calls that no step with one of these keys has taken over."""
        met = {key.removesuffix(IN_ITS_PLACE) for key in given_keys}
        return [call for call in self.unknown_calls if call.key not in met]

    def for_a_new_generation(self, given_keys: Iterable[str]) -> "Lineage":
        left = (call._replace(has_no_place=True) for call in self.not_among(given_keys))
        return Lineage(of=self.of, alias=self.alias, replaces=self.replaces).with_unknown(left)


def alias_in(start: Start) -> str | None:
    return Lineage.read(start.lineage).alias if start.lineage else None
