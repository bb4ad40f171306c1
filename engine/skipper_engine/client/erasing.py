"""Deletes chosen runs whatever their age, with all that holds a copy of their data."""

import secrets
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import datetime

from skipper_engine.batching import batches
from skipper_engine.client.erasure_scope import ErasureChoice, Scope
from skipper_engine.client.purging import Purge, deletable_of
from skipper_engine.clock import SECOND, to_datetime
from skipper_engine.errors import RunConflict, RunFinished, RunNotFound
from skipper_engine.host.engine import Engine
from skipper_engine.logs import log
from skipper_engine.runs import cancelling
from skipper_engine.status import FINAL, Status
from skipper_engine.store.agenda import Entry, EntryKind
from skipper_engine.store.erasures import Eraser
from skipper_engine.store.rows import rerun_uid
from skipper_engine.store.store import Store

# For rows that another transaction holds just then.
_TRIES, _PAUSE = 25, SECOND // 5


@dataclass(frozen=True)
class Erasure:
    """The record of one call of `skipper.erase()`. After a dry run, it tells what would be erased.

    Attributes:
        at: When the erasure was made.
        by: Who made it.
        runs: How many runs were erased, including children and delayed actions.
        early_signals: How many signals were erased that were waiting for their run to be started.
        schedules: How many schedules were erased.
        open: The ids of the runs among them that had not ended. No id is stored, so this is empty
            in what `skipper.erasures()` returns.
        not_found: The ids that were asked for, and under which there was nothing. It is empty there
            too.
    """

    at: datetime
    by: str
    runs: int
    early_signals: int
    schedules: int
    open: list[str] = field(default_factory=list)
    not_found: list[str] = field(default_factory=list)


def erasures(store: Store, most: int) -> list[Erasure]:
    return [Erasure(to_datetime(row[0]), *row[1:]) for row in store.erasures.latest(most)]


class Erase:
    """One erasure. If it is cut short, the same request finds what is left."""

    def __init__(self, engine: Engine, choice: ErasureChoice, by: str) -> None:
        self._engine, self._store, self._choice = engine, engine.store, choice
        self._eraser = Eraser(secrets.randbits(63), engine.clock.now(), by)
        self._scope = Scope(engine.store, choice)
        self._family = self._scope.gather()
        self._entries = self._scope.agenda(self._family)
        self._open = [run.id for run in self._family if run.status not in FINAL]

    def dry_run(self) -> Erasure:
        self._check_above()
        early = (e.id for e in self._entries if e.kind == EntryKind.EARLY)
        signals = sum(map(self._store.erasures.count_early, early))
        return self._report(len(self._family), signals, len(self._schedules))

    def run(self, cancels: bool, wait_for: Callable[[Callable[[], bool]], bool]) -> Erasure:
        """`wait_for` gives whether a condition has come to hold in time."""
        self._check_above()
        if not cancels:
            self._check_at_rest()
        # First, because a schedule or a debounced start would make new runs of the same data.
        deleted = {
            entry: self._store.erasures.delete(entry, self._eraser) for entry in self._entries
        }
        if self._open and not self._has_stopped() and not wait_for(self._has_stopped):
            for still in (run for run in self._scope.gather() if run.status not in FINAL):
                raise TimeoutError(
                    f"The open runs were cancelled, but {still.id!r} is still {still.status}, so "
                    "no run was erased. See that it ends, and erase again."
                )
        signals, schedules = (
            sum(count for entry, count in deleted.items() if entry.kind == kind)
            for kind in (EntryKind.EARLY, EntryKind.SCHEDULE)
        )
        done = self._report(self._delete(), signals, schedules)
        log.info("%s has erased %d runs.", done.by, done.runs)
        return done

    @property
    def _schedules(self) -> list[Entry]:
        return [entry for entry in self._entries if entry.kind == EntryKind.SCHEDULE]

    def _report(self, runs: int, signals: int, schedules: int) -> Erasure:
        eraser = self._eraser
        found = {*self._scope.found_ids, *(entry.id for entry in self._entries)}
        ids = self._open, [id for id in self._choice.ids if id not in found]
        return Erasure(to_datetime(eraser.at), eraser.who, runs, signals, schedules, *ids)

    def _check_above(self) -> None:
        uids = {run.uid for run in self._family}
        tops = [run for run in self._family if run.parent and run.parent not in uids]
        # As if they had ended, since an open run is its own keeper.
        ended = [replace(run, status=Status.COMPLETED.value) for run in tops]
        keepers = Purge(self._store, None, True, None).keepers(ended)
        for run in (run for run in tops if run.uid in keepers):
            raise RunConflict(
                f"Run {run.id!r} is a part of {keepers[run.uid]!r}, which is open and may need it, "
                "so nothing was erased. Wait for that run to end, or erase it too."
            )

    def _check_at_rest(self) -> None:
        if self._open:
            what = f"Runs that are open: {len(self._open):,}, such as {self._open[0]!r}."
        elif self._schedules:
            what = f"The schedule {self._schedules[0].id!r} would go on starting runs."
        else:
            return
        raise RunConflict(f"{what} Nothing was erased. To stop and erase all of it, cancel too.")

    def _has_stopped(self) -> bool:
        """Cancel each open run that no open parent is there to cancel, and say if none is left."""
        open = {run.uid: run for run in self._scope.gather() if run.status not in FINAL}
        engine, who = self._engine, self._eraser.who
        for run in open.values():
            if run.parent not in open and not run.cancel:
                with suppress(RunFinished, RunNotFound):
                    how = self._choice.why, True, False, who
                    due = cancelling.cancel(self._store, run.id, None, engine.clock.now(), *how)
                    engine.waker.wake([due] if due else [])
        return not open

    def _delete(self) -> int:
        deleted, tries = 0, _TRIES
        while family := self._scope.gather():
            before = deleted
            if open := [run for run in family if run.status not in FINAL]:
                raise RunConflict(f"Run {open[0].id!r} was started meanwhile. Erase again.")
            # From the youngest, since a run is only found through those above and before it.
            uids = {run.uid for run in family}
            going = [run for run in family[::-1] if rerun_uid(run.uid) not in uids]
            for batch in batches(sorted(going, key=lambda run: -run.created_at)):
                deleted += self._store.deleting.finished([*map(deletable_of, batch)], self._eraser)
            if deleted == before:
                if not (tries := tries - 1):
                    raise TimeoutError(
                        f"Another transaction holds a run that is to be erased, so {len(family):,} "
                        "are left. Erase again."
                    )
                self._engine.clock.sleep(_PAUSE)
        return deleted
