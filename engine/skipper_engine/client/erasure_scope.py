"""Finds what an erasure is to delete: the chosen runs, and all that holds a copy of their data."""

from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from hashlib import blake2b
from itertools import chain

from skipper_engine.batching import batches
from skipper_engine.client.purging import deletable_of
from skipper_engine.client.run_lists import RunList
from skipper_engine.errors import CodecError, KeyMissing
from skipper_engine.history.documents import CancelNotice, Start
from skipper_engine.history.lineage import Lineage
from skipper_engine.runs.plans import Plan
from skipper_engine.runs.restarting import rerun_of
from skipper_engine.status import FINAL, Status
from skipper_engine.store.agenda import Entry, EntryKind
from skipper_engine.store.listing import Filter
from skipper_engine.store.rows import EARLY, Run, rerun_uid
from skipper_engine.store.store import Store

_AFTER_A_CANCEL = [one.value for one in Status if one not in FINAL or one == Status.CANCELLED]


@dataclass(frozen=True)
class ErasureChoice:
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


class Scope:
    """It chooses its runs once, since a cancel changes the status and reason that a filter sees."""

    def __init__(self, store: Store, choice: ErasureChoice) -> None:
        self._store, self._choice = store, choice
        by_id = {id: self._under(id) for id in choice.ids}
        self.found_ids = [id for id, runs in by_id.items() if runs]
        roots = self._matching(choice.wanted) if choice.wanted else chain(*by_id.values())
        self._chosen = [earlier for run in roots for earlier in self._with_those_before(run)]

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
        """A damaged run is erased all the same."""
        try:
            return Start.read(self._store.listing.payload(run, "start") or b"")
        except KeyMissing as error:
            raise KeyMissing(
                f"Run {run.id!r} is encrypted with a key that this process lacks, so it can't find "
                "the other runs that hold the same data, and nothing was erased. Give its Skipper "
                "the same encryption_keys as the workers have."
            ) from error
        except CodecError:
            return Start(input=b"", at=0)

    def gather(self) -> list[Run]:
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

    def agenda(self, family: list[Run]) -> list[Entry]:
        """Gives the schedules, early signals and debounced starts that go with those runs."""
        agenda, choice = self._store.agenda, self._choice
        ids = [*choice.ids, *(run.id for run in family)]
        found = [e for some in batches(ids) for e in agenda.among(EntryKind.DEBOUNCE, some)]
        for kind in (EntryKind.EARLY, EntryKind.SCHEDULE):
            if choice.wanted is None:
                found += [e for some in batches(list(choice.ids)) for e in agenda.among(kind, some)]
            elif _suits_the_agenda(choice):
                found += [entry for entry in agenda.all(kind) if _matches(entry, choice.wanted)]
        # Workers would only make a declared schedule again, and it holds nobody's data.
        kept = [e for e in found if e.kind == EntryKind.SCHEDULE and Plan.of(e.body).declared]
        return [entry for entry in dict.fromkeys(found) if entry not in kept]


def _cancel_reason(run: Run) -> str | None:
    with suppress(CodecError):
        return CancelNotice.read(run.cancel).reason if run.cancel else None
    return None


def _suits_the_agenda(choice: ErasureChoice) -> bool:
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
