"""Purging finished runs, each with its descendants.

A descendant is only found through the runs above it, so it is deleted before them. A purge that
is cut short therefore leaves every family whole from the top, and the next one finds the rest.
"""

from collections.abc import Callable, Iterator
from itertools import islice
from typing import NamedTuple

from skipper_engine.errors import CodecError
from skipper_engine.history.documents import Start
from skipper_engine.runtime import seeds
from skipper_engine.status import FINAL
from skipper_engine.store.deleting import Deleting, Doomed
from skipper_engine.store.rows import DELEGATED, Run

_BATCH = 200


class _Member(NamedTuple):
    run: Run
    # The uid of the run that it was found through: its parent, or the run that it replies for.
    owner: bytes | None


class Purge:
    """One pass over the finished runs that match."""

    def __init__(
        self, deleting: Deleting, dry_run: bool, kept: Callable[[str, str], object] | None
    ) -> None:
        self._deleting = deleting
        self._dry_run = dry_run
        self._kept = kept
        # By the uid of a finished run: the id of the open run above it that could undo it, if any.
        self._open_above: dict[bytes, str | None] = {}
        # By the uid of a finished run: the id of an open run below it.
        self._open_below: dict[bytes, str] = {}
        # A dry run deletes nothing, so it would meet a run again through each ancestor.
        self._counted: set[bytes] = set()

    def delete(
        self, matching: Iterator[Run], limit: int | None, progress: Callable[[int], object] | None
    ) -> int:
        doomed, deleted = self._doomed(matching), 0
        while batch := list(
            islice(doomed, _BATCH if limit is None else min(_BATCH, limit - deleted))
        ):
            count = len(batch) if self._dry_run else self._deleting.finished(batch)
            deleted += count
            if progress:
                progress(count)
        return deleted

    def _doomed(self, matching: Iterator[Run]) -> Iterator[Doomed]:
        while page := list(islice(matching, _BATCH)):
            needed = self._needed(page)
            free = {run.uid: run for run in page if run.uid not in needed}
            yield from self._families([run for run in free.values() if run.parent not in free])
            for run in page:
                if self._kept and (open := needed.get(run.uid) or self._open_below.get(run.uid)):
                    self._kept(run.id, open)

    def _needed(self, page: list[Run]) -> dict[bytes, str]:
        """The runs that an open ancestor could still undo, each with that ancestor's id."""
        known = self._open_above
        finished_parents: dict[bytes, bytes] = {}
        level = [run for run in page if run.parent]
        while level := [r for r in level if r.uid not in known and r.uid not in finished_parents]:
            parents = {p.uid: p for p in self._deleting.runs({run.parent_id for run in level})}
            above = {}
            for run in level:
                parent = parents.get(run.parent or b"")
                if parent is None or _has_let_go(parent, run):
                    known[run.uid] = None
                elif parent.status not in FINAL:
                    known[run.uid] = parent.id
                else:
                    finished_parents[run.uid], above[parent.uid] = parent.uid, parent
            level = [parent for parent in above.values() if parent.parent]
        for uid in list(finished_parents):
            path = []
            while uid in finished_parents:
                path.append(uid)
                uid = finished_parents.pop(uid)
            known.update(dict.fromkeys(path, known.get(uid)))
        # Only the answers for ancestors are of use to later pages.
        return {run.uid: open for run in page if (open := known.pop(run.uid, None))}

    def _families(self, tops: list[Run]) -> Iterator[Doomed]:
        """These runs and their descendants, from the bottom up, but for those above an open run."""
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
                    if self._dry_run and (run.parent or run.workflow.startswith(DELEGATED)):
                        self._counted.add(run.uid)
                    yield Doomed(run.id, run.uid, run.parent, _reply_id(run))

    def _level(self, members: list[_Member]) -> tuple[list[_Member], Iterator[list[_Member]]]:
        # An open run needs its own descendants, and a delayed action has none.
        owners = [
            run
            for run, _ in members
            if run.status in FINAL
            and not run.workflow.startswith(DELEGATED)
            and run.uid not in self._counted
            and run.uid not in self._open_below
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


def _has_let_go(parent: Run, child: Run) -> bool:
    """A parent that has continued as new has forgotten the children that ended before."""
    if not parent.generation:
        return False
    try:
        return 0 < (child.report or 0) <= (Start.read(parent.start).reports or 0)
    except CodecError:
        return False


def _reply_id(run: Run) -> str | None:
    """The id that `Turn.finish` gives the run of `Start.then`, which has no parent in its row."""
    if run.workflow.startswith(DELEGATED):
        return None
    return f"{run.id[:160]}/{seeds.uuid4(run, 'then', 0).hex}"
