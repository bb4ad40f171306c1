"""Brings all stored payloads under the newest key."""

from collections.abc import Callable
from dataclasses import dataclass

from skipper_engine.clock import SECOND
from skipper_engine.errors import ConfigurationError
from skipper_engine.host.engine import Engine
from skipper_engine.store.rekeying import StaleRow

_TRIES, _PAUSE = 10, SECOND // 2


@dataclass(frozen=True)
class RekeyReport:
    """The result of `skipper.rekey()`, which encrypts stored data with the newest key.

    Attributes:
        rewritten: How many rows it has rewritten, or in a dry run would rewrite.
        busy: The ids of the runs and schedules that are left because another transaction held a row
            of theirs. Call `rekey()` again for these.
        unreadable: The ids of those that are left because none of the keys opens a row of theirs.
    """

    rewritten: int
    busy: list[str]
    unreadable: list[str]

    @property
    def ok(self) -> bool:
        """Whether nothing was busy or unreadable. A dry run doesn't find that out."""
        return not (self.busy or self.unreadable)


def rekey(engine: Engine, dry_run: bool, progress: Callable[[int], object] | None) -> RekeyReport:
    store, rewritten = engine.store, 0
    if not store.cipher:
        raise ConfigurationError("There is no key to encrypt with. Set encryption_keys first.")
    # A restart renames a run, and can so hide it from a pass. That happens to a run only once.
    for is_first in (True,) if dry_run else (True, False):
        busy, unreadable = list[StaleRow](), list[StaleRow]()
        for looked_at, stale in store.rekeying.stale():
            done = store.rekeying.rewrite([] if dry_run else stale)
            rewritten += len(stale) if dry_run else done.done
            busy += done.busy
            unreadable += done.unreadable
            if progress and is_first:
                progress(looked_at)
    for _ in range(_TRIES):
        if busy:
            engine.clock.sleep(_PAUSE)
            done = store.rekeying.rewrite(busy)
            rewritten, busy = rewritten + done.done, done.busy
            unreadable += done.unreadable
    return RekeyReport(rewritten, *(sorted({r.id for r in rows}) for rows in (busy, unreadable)))
