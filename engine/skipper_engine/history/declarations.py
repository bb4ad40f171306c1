"""What code declares for a whole fleet, as it is stored: the rules of limits, and schedules.

During a deploy, old and new workers declare different things under one name. A version that has
never been seen takes over at once. An earlier one comes back only when no worker vouches for the
present one any more, as after a rollback. So the two never take turns.
"""

from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

from skipper_engine.clock import SECOND, in_words
from skipper_engine.codec import blob
from skipper_engine.history.documents import Document

_REMEMBERED = 20


@dataclass(kw_only=True)
class Declaration(Document):
    """The version that is in force, and those that it has replaced."""

    what = "declaration"
    version: bytes
    earlier: list = field(default_factory=list)  # type: ignore[type-arg]
    # Until then a live worker is taken to have this version. Each renews that as it runs.
    vouched_until: int = 0

    def yields_to(self, version: bytes, now: int) -> bool:
        if version == self.version:
            return False
        return version not in self.earlier or self.vouched_until <= now

    def revised(self, version: bytes, now: int, vouches_for: int) -> Self | None:
        """The declaration once a process has offered that version, or None if nothing changes."""
        until = now + vouches_for if vouches_for else 0
        if self.yields_to(version, now):
            earlier = [*(one for one in self.earlier if one != version), self.version]
            return replace(
                self, version=version, earlier=earlier[-_REMEMBERED:], vouched_until=until
            )
        is_lapsing = version == self.version and self.vouched_until < until - vouches_for // 2
        return replace(self, vouched_until=until) if is_lapsing else None


class Rule(NamedTuple):
    """The numbers of a limit."""

    concurrency: int | None = None
    rate: int | None = None
    per: int = SECOND

    def pack(self) -> bytes:
        return blob.pack(list(self))

    @classmethod
    def unpack(cls, version: bytes) -> Self:
        return cls(*blob.unpack(version)[:3])

    def __str__(self) -> str:
        at_once = self.concurrency and f"{self.concurrency:,} at once"
        in_time = self.rate and f"{self.rate:,} per {in_words(self.per)}"
        return " and ".join(words for words in (at_once, in_time) if words)


@dataclass(kw_only=True)
class Override(Document):
    """The numbers that an operator has put in the place of a limit's own."""

    what = "limit"
    concurrency: int | None = None
    rate: int | None = None
    per: int | None = None
    at: int
    by: str | None = None

    def over(self, rule: Rule) -> Rule:
        return Rule(
            self.concurrency or rule.concurrency, self.rate or rule.rate, self.per or rule.per
        )
