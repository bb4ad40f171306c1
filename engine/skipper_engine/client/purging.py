"""Purges finished runs, each with its descendants.

A descendant is only found through the runs above it, so it is deleted before them. A purge that
is cut short therefore leaves every family whole from the top, and the next one finds the rest.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

from skipper_engine.batching import batches
from skipper_engine.errors import CodecError
from skipper_engine.history.documents import Start
from skipper_engine.runs import keys, restarting
from skipper_engine.status import FINAL
from skipper_engine.store.deleting import Deletable
from skipper_engine.store.rows import DELAYED, Run
from skipper_engine.store.store import Store

_BATCH = 200


class _Member(NamedTuple):
    run: Run
    # The uid of the run that it was found through: its parent, or the run that it replies for.
    owner: bytes | None


class Purge:
    """One pass over the finished runs that match, deleting those that nothing still needs.

    With `ended_by`, a family stays unless each of its runs had ended by then.
    """

    def __init__(
        self,
        store: Store,
        ended_by: int | None,
        dry_run: bool,
        kept: Callable[[str, str], object] | None,
    ) -> None:
        self._store, self._deleting = store, store.deleting
        self._listing = store.listing
        self._ended_by = ended_by
        self._dry_run = dry_run
        self._kept = kept
        # By the uid of a run: the id of the run that keeps it and all below it, if one does.
        self._keepers: dict[bytes, str | None] = {}
        # By the uid of a finished run: the id of an open run below it.
        self._open_below: dict[bytes, str] = {}
        # A dry run deletes nothing, so it would meet a run again through each ancestor.
        self._counted: set[bytes] = set()
        # By the uid of a parent: the last report of a child that an earlier generation had.
        self._forgotten: dict[bytes, int] = {}

    def delete(
        self, matching: Iterator[Run], limit: int | None, progress: Callable[[int], object] | None
    ) -> int:
        deletable, deleted = self._deletable(matching), 0
        while batch := list(
            islice(deletable, _BATCH if limit is None else min(_BATCH, limit - deleted))
        ):
            count = len(batch) if self._dry_run else self._deleting.finished(batch)
            deleted += count
            if progress:
                progress(count)
        return deleted

    def _deletable(self, matching: Iterator[Run]) -> Iterator[Deletable]:
        while page := list(islice(matching, _BATCH)):
            needed = self._needed(page)
            free = {run.uid: run for run in page if run.uid not in needed}
            yield from self._families([run for run in free.values() if run.parent not in free])
            for run in page:
                if self._kept and (other := needed.get(run.uid) or self._open_below.get(run.uid)):
                    self._kept(run.id, other)

    def keepers(self, runs: list[Run]) -> dict[bytes, str]:
        """Gives by uid those that an open run above them needs, each with the id of that run."""
        return {uid: keeper for page in batches(runs) for uid, keeper in self._needed(page).items()}

    def _needed(self, page: list[Run]) -> dict[bytes, str]:
        """Gives the runs that an open ancestor or a young relative keeps, each with its keeper."""
        parents, tops = self._climb(page)
        self._keepers |= self._keepers_of(tops)
        for run in page:
            line = [run.uid]
            while line[-1] not in self._keepers:
                line.append(parents[line[-1]])
            self._keepers |= dict.fromkeys(line, self._keepers[line[-1]])
        # Only the answers for ancestors are of use to later pages.
        return {run.uid: keeper for run in page if (keeper := self._keepers.pop(run.uid, None))}

    def _climb(self, level: list[Run]) -> tuple[dict[bytes, bytes], list[Run]]:
        """Walks up from these runs, and gives the uid of each run's parent and the top runs.

        A run is at the top if it is open, or if no parent holds it.
        """
        parents: dict[bytes, bytes] = {}
        tops: dict[bytes, Run] = {}
        while level := [r for r in level if r.uid not in self._keepers and r.uid not in parents]:
            ids = {run.parent_id for run in level if run.parent and run.status in FINAL}
            found = {parent.uid: parent for parent in self._deleting.runs(ids)}
            for run in level:
                parent = found.get(run.parent or b"")
                if parent and run.status in FINAL and not self._has_let_go(parent, run):
                    parents[run.uid] = parent.uid
                else:
                    tops[run.uid] = run
            level = [found[uid] for uid in {parents[r.uid] for r in level if r.uid in parents}]
        return parents, list(tops.values())

    def _has_let_go(self, parent: Run, child: Run) -> bool:
        """Whether the parent has continued as new since the child ended, and so forgotten it."""
        if parent.generation and parent.uid not in self._forgotten:
            self._forgotten[parent.uid] = 0
            with suppress(CodecError):
                start = Start.read(self._listing.payload(parent, "start") or b"")
                self._forgotten[parent.uid] = start.reports or 0
        return 0 < (child.report or 0) <= self._forgotten.get(parent.uid, 0)

    def _keepers_of(self, tops: list[Run]) -> dict[bytes, str | None]:
        """Gives for each of these runs the id of a run that keeps its whole family, if one does."""
        keepers = {top.uid: self._recent(top) for top in tops}
        if self._ended_by is None:
            return keepers
        top_of, stack = {top.uid: top.uid for top in tops}, [tops]
        while stack:
            owners = [r for r in stack.pop() if _may_own(r) and not keepers[top_of[r.uid]]]
            for members in self._below(owners):
                for run, owner in members:
                    top_of[run.uid] = top_of[owner or run.uid]
                    if recent := self._recent(run):
                        keepers[top_of[run.uid]] = recent
                stack.append([run for run, _ in members if _may_own(run)])
        return keepers

    def _recent(self, run: Run) -> str | None:
        """Gives its id or a rerun's, if that is open or young. Callers reach a rerun through it."""
        line = (run, *restarting.reruns_of(self._store, run))
        return next((one.id for one in line if self._is_recent(one)), None)

    def _is_recent(self, run: Run) -> bool:
        is_young = self._ended_by is not None and run.updated_at > self._ended_by
        return is_young or run.status not in FINAL

    def _families(self, tops: list[Run]) -> Iterator[Deletable]:
        """Gives these runs and their descendants, bottom up, but for those above an open run."""
        # A family may be deeper than Python's stack, so this keeps a stack of its own.
        stack = [self._level([_Member(run, None) for run in tops])]
        while stack:
            members, below = stack[-1]
            if (batch := next(below, None)) is not None:
                stack.append(self._level(batch))
                continue
            stack.pop()
            for run, owner in members:
                if open := self._open_below.get(run.uid) if run.status in FINAL else run.id:
                    if owner:
                        self._open_below[owner] = open
                elif run.uid not in self._counted:
                    if self._dry_run and (run.parent or run.workflow.startswith(DELAYED)):
                        self._counted.add(run.uid)
                    yield deletable_of(run)

    def _level(self, members: list[_Member]) -> tuple[list[_Member], Iterator[list[_Member]]]:
        owners = [
            run
            for run, _ in members
            if _may_own(run) and run.uid not in self._counted and run.uid not in self._open_below
        ]
        return members, self._below(owners)

    def _below(self, owners: list[Run]) -> Iterator[list[_Member]]:
        uids = {run.uid for run in owners}
        ids = self._deleting.children(uids)
        while batch := list(islice(ids, _BATCH)):
            # Another process may have purged a child since, and used its id again.
            yield [_Member(r, r.parent) for r in self._deleting.runs(batch) if r.parent in uids]
        replied = {id: run.uid for run in owners if (id := _reply_id(run))}
        if replies := self._deleting.runs(replied):
            yield [_Member(reply, replied[reply.id]) for reply in replies]


def deletable_of(run: Run) -> Deletable:
    return Deletable(run.id, run.uid, run.parent, _reply_id(run), run.rerun)


def _may_own(run: Run) -> bool:
    """Whether to look below it. An open run needs its descendants; a delayed action has none."""
    return run.status in FINAL and not run.workflow.startswith(DELAYED)


def _reply_id(run: Run) -> str | None:
    """Gives the id of the run that `Start.then` leads to, which has no parent in its row."""
    if run.workflow.startswith(DELAYED):
        return None
    return f"{run.id[:160]}/{keys.uuid4(run, 'then', 0).hex}"
