"""What a rerun, and each run below it, has from the runs that came before it."""

import json
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

from skipper_engine.history.documents import Document, Start
from skipper_engine.history.records import Key


class Origin(NamedTuple):
    """An earlier run, whose uid seeded the keys and the random values of some kept steps."""

    uid: bytes
    # How many of the first steps, and by name how many of the first draws. None means all draws.
    steps: int
    draws: dict[str, int] | None


@dataclass(kw_only=True)
class Lineage(Document):
    """It is a part of the run's `Start`."""

    what = "input"
    # The id of the run that it is the rerun of, and the id that `run_id()` gives in all of them.
    of: str | None = None
    alias: str | None = None
    # The uids of the earlier runs. A run below one of them gives up its id to a new child.
    replaces: list = field(default_factory=list)  # type: ignore[type-arg]
    # The rest is only for the generation that the rerun begins with.
    origins: list = field(default_factory=list)  # type: ignore[type-arg]
    # By `name_of` a call: the idempotency key that it is to have. For a child workflow, the same
    # for the calls of that child.
    keys: dict | None = None  # type: ignore[type-arg]
    # How many records it began with, and the position of the step that a person named.
    records: int | None = None
    from_step: int | None = None

    @classmethod
    def in_(cls, start: Start) -> Self | None:
        return cls.read(start.lineage) if start.lineage else None

    @property
    def every_origin(self) -> list[Origin]:
        return [Origin(*origin[:3]) for origin in self.origins]

    def given_to(self, key: Key) -> Any:
        return (self.keys or {}).get(name_of(key))

    def for_a_new_generation(self) -> "Lineage":
        return Lineage(of=self.of, alias=self.alias, replaces=self.replaces)

    def for_a_child(self, key: Key) -> "Lineage":
        return Lineage(replaces=self.replaces, keys=self.given_to(key))


def name_of(key: Key) -> str:
    return json.dumps(key)


def alias_in(start: Start) -> str | None:
    return Lineage.read(start.lineage).alias if start.lineage else None
