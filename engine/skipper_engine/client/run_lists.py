"""Lists the runs that match a filter, and pages through, counts or purges them."""

from base64 import urlsafe_b64decode, urlsafe_b64encode
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

from skipper_engine.client import views
from skipper_engine.client.causes import cause_of
from skipper_engine.client.purging import Purge
from skipper_engine.client.views import RunInfo
from skipper_engine.codec import blob, failures
from skipper_engine.errors import CodecError, KeyMissing, RunNotFound
from skipper_engine.status import FINAL, Status
from skipper_engine.store.listing import SMALL_BYTES, Filter, Place
from skipper_engine.store.rows import LEFT_OUT, Run
from skipper_engine.store.store import Store

_BATCH = 200
_LONGEST_PAGE = 1000
_SHOWN = ("start", "state", "detail")


@dataclass(frozen=True)
class RunPage:
    """One page of runs, from `RunList.page`.

    Attributes:
        runs: The runs on this page, newest first.
        next: The value to pass as `after` for the next page. It is None on the last page.
    """

    runs: list[RunInfo]
    next: str | None


class RunList:
    """The runs that match the filters of `skipper.runs()`, newest first.

    Iterate over it to get a `RunInfo` for each, or ask `id in runs`. It keeps nothing: each use
    reads the database anew, a batch at a time.
    """

    def __init__(self, store: Store, wanted: Filter, reason: str | None = None) -> None:
        self._store = store
        self._wanted = wanted
        self._reason = reason

    def __iter__(self) -> Iterator[RunInfo]:
        return map(self._describe, self._rows(payloads=_SHOWN))

    def __contains__(self, id: object) -> bool:
        """Whether the run with that id matches now."""
        only = replace(self._wanted, equal={**self._wanted.equal, "id": id})
        return isinstance(id, str) and any(RunList(self._store, only, self._reason)._rows())

    def ids(self) -> Iterator[str]:
        """Iterate over the ids of the runs, which reads less than iterating over the runs does."""
        return (run.id for run in self._rows())

    def outlines(self) -> Iterator[Run]:
        """Gives their rows, without the payloads."""
        return self._rows()

    def count(self) -> int:
        """Return how many runs match now."""
        if self._reason or not self._wanted.statuses:
            return sum(1 for _ in self._rows())
        return self._store.listing.count(self._wanted)

    def page(self, limit: int = 50, after: str | None = None) -> RunPage:
        """Return one page of the runs.

        Args:
            limit: The most runs on the page, from 1 to 1,000.
            after: The `next` of the page before. Leave it out for the first page.

        Raises:
            ValueError: `limit` is out of range, or `after` is not from a page.
        """
        if type(limit) is not int or not 1 <= limit <= _LONGEST_PAGE:
            raise ValueError(f"A page has 1 to {_LONGEST_PAGE} runs, not {limit!r}.")
        batch = max(limit + 1, _BATCH if self._reason else 0)
        found = list(islice(self._rows(_place(after) if after else None, batch, _SHOWN), limit + 1))
        next = _cursor(found[limit - 1]) if len(found) > limit else None
        return RunPage([self._describe(run) for run in found[:limit]], next)

    def purge(
        self,
        limit: int | None = None,
        dry_run: bool = False,
        progress: Callable[[int], object] | None = None,
        kept: Callable[[str, str], object] | None = None,
        family_ended_by: int | None = None,
    ) -> int:
        """Delete the finished ones and their descendants, as `Operations.purge` describes."""
        finished = [status for status in self._wanted.statuses if status in FINAL]
        rows = RunList(self._store, replace(self._wanted, statuses=finished), self._reason)._rows()
        purge = Purge(self._store, family_ended_by, dry_run, kept)
        return purge.delete(rows, limit, progress)

    def _describe(self, run: Run) -> RunInfo:
        """Describes the run, leaving its large values to be loaded if they are asked for."""
        large: dict[str, Any] = {n: LEFT_OUT for n in _SHOWN if _is_large(getattr(run, n))}
        run = replace(run, **large) if large else run
        light = replace(run, detail=self._detail_for_a_list(run))

        def rest() -> RunInfo:
            listing = self._store.listing
            missing = (name for name in _SHOWN if getattr(run, name) == LEFT_OUT)
            loaded: dict[str, Any] = {name: listing.payload(run, name) for name in missing}
            if not listing.page(Filter(equal={"id": run.id, "uid": run.uid}), None, 1):
                raise RunNotFound(f"Run {run.id!r} has been deleted since it was listed.")
            return views.describe(replace(run, **loaded))

        is_whole = LEFT_OUT not in (run.start, run.state, run.detail)
        return views.describe(light) if is_whole else views.describe(light).completed_by(rest)

    def _detail_for_a_list(self, run: Run) -> bytes | None:
        """Gives the run's detail, unless that only holds a large result."""
        if run.detail != LEFT_OUT:
            return run.detail
        has_a_reason = run.status != Status.COMPLETED
        return self._store.listing.payload(run, "detail") if has_a_reason else None

    def _has_the_reason(self, run: Run) -> bool:
        if blob.is_encrypted(stored := self._detail_for_a_list(run) or b""):
            raise KeyMissing(
                f"Run {run.id!r} may have that reason, but none of this process's encryption_keys "
                "opens it. Add its key, or filter in another way."
            )
        detail = views.shown_detail(replace(run, detail=stored or None))
        if (self._reason or "") in (detail.reason or ""):
            return True
        with suppress(CodecError):
            error = failures.summary(detail.error) if detail.error else None
            return self._reason in cause_of(detail.reason, error)
        return False

    def _rows(
        self, after: Place | None = None, batch: int = _BATCH, payloads: Sequence[str] = ()
    ) -> Iterator[Run]:
        payloads = payloads or ["detail"] * bool(self._reason)
        while self._wanted.statuses:
            found = self._store.listing.page(self._wanted, after, batch, payloads)
            for run in found:
                if not self._reason or self._has_the_reason(run):
                    yield run
            if len(found) < batch:
                return
            after = Place(found[-1].created_at, found[-1].workflow, found[-1].id)


def _is_large(stored: bytes | None) -> bool:
    """Goes by the expanded size, since a blob that is small when stored may hold megabytes."""
    return stored is not None and blob.size(stored) > SMALL_BYTES


def _cursor(run: Run) -> str:
    return urlsafe_b64encode(blob.pack([run.created_at, run.workflow, run.id])).decode().rstrip("=")


def _place(cursor: str) -> Place:
    try:
        match blob.unpack(urlsafe_b64decode(cursor + "==")):
            case [int(at), str(workflow), str(id)] if abs(at) < 2**63:
                return Place(at, workflow.encode().decode(), id.encode().decode())
    except (ValueError, CodecError):
        pass
    raise ValueError(f"after must be the `next` of an earlier page, not {cursor!r}.")
