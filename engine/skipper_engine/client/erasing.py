"""Deletes chosen runs whatever their age, with all that holds a copy of their data."""

import secrets
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import datetime
from hashlib import blake2b
from itertools import chain

from skipper_engine.batching import batches
from skipper_engine.client.purging import Purge, deletable_of
from skipper_engine.client.run_lists import RunList
from skipper_engine.clock import SECOND, to_datetime
from skipper_engine.errors import CodecError, RunConflict, RunFinished, RunNotFound
from skipper_engine.history.documents import CancelNotice, Start
from skipper_engine.history.lineage import Lineage
from skipper_engine.host.engine import Engine
from skipper_engine.logs import log
from skipper_engine.runs import cancelling
from skipper_engine.runs.plans import Plan
from skipper_engine.runs.restarting import rerun_of
from skipper_engine.status import FINAL, Status
from skipper_engine.store.agenda import Entry, EntryKind
from skipper_engine.store.erasures import Eraser
from skipper_engine.store.listing import Filter
from skipper_engine.store.rows import EARLY, Run, rerun_uid
from skipper_engine.store.store import Store

# For rows that another transaction holds just then.
_TRIES, _PAUSE = 25, SECOND // 5
_AFTER_A_CANCEL = [one.value for one in Status if one not in FINAL or one == Status.CANCELLED]


@dataclass(frozen=True)
class Erasure:
    """Who erased how much, and when. In a dry run, how much would be."""

    at: datetime
    by: str
    runs: int
    early_signals: int
    schedules: int
    # The ids of the runs among them that were open. The record doesn't keep them.
    open: list[str] = field(default_factory=list)
    # The ids that were asked for, and under which there was nothing.
    not_found: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Choice:
    """What is to be erased: these ids, or else what the filter finds."""

    ids: Collection[str] = ()
    wanted: Filter | None = None
    reason: str | None = None

    @property
    def why(self) -> str:
        """The reason for its cancels, by which the same request knows them again."""
        # With no times, which a request may give as how long ago.
        wanted = self.wanted or Filter()
        asked = sorted(wanted.statuses), sorted(wanted.equal.items()), sorted(wanted.tags.items())
        text = repr((*asked, wanted.search, self.reason, sorted(self.ids)))
        return (
            f"It is being erased, by request {blake2b(text.encode(), digest_size=6).hexdigest()}."
        )


def erasures(store: Store, most: int) -> list[Erasure]:
    return [Erasure(to_datetime(row[0]), *row[1:]) for row in store.erasures.latest(most)]


class Erase:
    """One erasure. If it is cut short, the same request finds what is left."""

    def __init__(self, engine: Engine, choice: Choice, by: str) -> None:
        self._engine, self._store, self._choice = engine, engine.store, choice
        self._eraser = Eraser(secrets.randbits(63), engine.clock.now(), by)
        # Chosen once, because a cancel changes the status and the reason that a filter may ask for.
        by_id = {id: self._under(id) for id in choice.ids}
        self._found_ids = [id for id, runs in by_id.items() if runs]
        roots = self._matching(choice.wanted) if choice.wanted else chain(*by_id.values())
        self._chosen = [earlier for run in roots for earlier in self._with_those_before(run)]
        self._family = self._gather()
        self._entries = self._agenda()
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
            for still in (run for run in self._gather() if run.status not in FINAL):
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
        found = {*self._found_ids, *(entry.id for entry in self._entries)}
        ids = self._open, [id for id in self._choice.ids if id not in found]
        return Erasure(to_datetime(eraser.at), eraser.who, runs, signals, schedules, *ids)

    def _matching(self, wanted: Filter) -> Iterator[Run]:
        yield from RunList(self._store, wanted, self._choice.reason).outlines()
        is_for_open_runs = not set(wanted.statuses) <= FINAL
        is_passing = set(wanted.statuses) != set(Status) or self._choice.reason
        if is_for_open_runs and (is_passing or "action" in wanted.equal):
            # An erasure that ran out of time has changed these by its own cancels.
            equal = {name: value for name, value in wanted.equal.items() if name != "action"}
            lasting = replace(wanted, statuses=_AFTER_A_CANCEL, equal=equal)
            found, why = RunList(self._store, lasting).outlines(), self._choice.why
            yield from (run for run in found if _cancel_reason(run) == why and not run.rerun)

    def _under(self, id: str) -> list[Run]:
        """Gives the runs that have or have had the id, and those of a schedule that has it."""
        deleting = self._store.deleting
        ticks = [
            run for run in deleting.beginning_with(f"{id}@") if self._start(run).schedule == id
        ]
        named = [run for run in deleting.runs([id]) if run.status != EARLY]
        return [*named, *deleting.earlier(id), *ticks]

    def _with_those_before(self, run: Run | None) -> Iterator[Run]:
        """A rerun has the same input as the run before it."""
        while run:
            yield run
            id, deleting = (Lineage.in_(self._start(run)) or Lineage()).of, self._store.deleting
            before = (*deleting.runs([id]), *deleting.earlier(id)) if id else ()
            run = next((one for one in before if rerun_uid(one.uid) == run.uid), None)

    def _start(self, run: Run) -> Start:
        """A run is erased even if it can't be read."""
        with suppress(CodecError):
            return Start.read(self._store.listing.payload(run, "start") or b"")
        return Start(input=b"", at=0)

    def _gather(self) -> list[Run]:
        """Gives the chosen runs as they are now, and all below and after them, level by level."""
        deleting, found = self._store.deleting, dict[bytes, Run]()
        uids = {run.uid for run in self._chosen}
        ids = [id for run in self._chosen for id in (run.id, run.retired_id)]
        level = [run for some in batches(ids) for run in deleting.runs(some) if run.uid in uids]
        while level := [run for run in level if found.setdefault(run.uid, run) is run]:
            level = [run for some in batches(level) for run in self._next_level(some)]
        return list(found.values())

    def _next_level(self, runs: list[Run]) -> Iterator[Run]:
        deleting, uids = self._store.deleting, {run.uid for run in runs}
        for ids in batches(list(deleting.children(uids))):
            yield from (child for child in deleting.runs(ids) if child.parent in uids)
        yield from deleting.runs([reply for run in runs if (reply := deletable_of(run).reply)])
        yield from filter(None, (rerun_of(self._store, run) for run in runs))

    def _agenda(self) -> list[Entry]:
        agenda, choice = self._store.agenda, self._choice
        ids = [*choice.ids, *(run.id for run in self._family)]
        found = [e for some in batches(ids) for e in agenda.among(EntryKind.DEBOUNCE, some)]
        for kind in (EntryKind.EARLY, EntryKind.SCHEDULE):
            if choice.wanted is None:
                found += [e for some in batches(list(choice.ids)) for e in agenda.among(kind, some)]
            elif _suits_the_agenda(choice):
                found += [entry for entry in agenda.all(kind) if _matches(entry, choice.wanted)]
        # Workers would only make a declared schedule again, and it holds nobody's data.
        kept = [e for e in found if e.kind == EntryKind.SCHEDULE and Plan.of(e.body).declared]
        return [entry for entry in dict.fromkeys(found) if entry not in kept]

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
        open = {run.uid: run for run in self._gather() if run.status not in FINAL}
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
        while family := self._gather():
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


def _cancel_reason(run: Run) -> str | None:
    with suppress(CodecError):
        return CancelNotice.read(run.cancel).reason if run.cancel else None
    return None


def _suits_the_agenda(choice: Choice) -> bool:
    """Whether the filter asks only for what a schedule or an early signal can have."""
    wanted = choice.wanted or Filter()
    bare = Filter(wanted.statuses, wanted.equal, wanted.tags, wanted.search)
    is_any_status = set(wanted.statuses) == set(Status)
    return (
        is_any_status and wanted == bare and not choice.reason and {*wanted.equal} <= {"workflow"}
    )


def _matches(entry: Entry, wanted: Filter) -> bool:
    tags = Plan.of(entry.body).tags if entry.kind == EntryKind.SCHEDULE else {}
    texts = [*tags.values(), *(f"{name}={value}" for name, value in tags.items())]
    is_found = wanted.search is None or wanted.search in entry.id or wanted.search in texts
    is_its_workflow = wanted.equal.get("workflow", entry.workflow) == entry.workflow
    return is_found and is_its_workflow and wanted.tags.items() <= tags.items()
