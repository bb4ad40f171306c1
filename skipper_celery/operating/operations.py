"""These methods of a Skipper deal with runs of any kind, and with many at once."""

from collections.abc import Callable, Iterable, Mapping
from datetime import datetime
from functools import partial
from typing import Any, TypedDict, Unpack

from skipper_celery import hosts
from skipper_celery.client.machine_handles import MachineHandle
from skipper_celery.client.options import checked_tags
from skipper_celery.operating.flow import FlowOperations, checked_by, name_of
from skipper_celery.operating.notation import this_user
from skipper_engine.client import (
    Erasure,
    ErasureChoice,
    Overview,
    RekeyReport,
    ReplayReport,
    RunList,
    check,
    erasing,
    overview,
    pausing,
    rekeying,
)
from skipper_engine.clock import Duration, instant, nanos
from skipper_engine.errors import did_you_mean
from skipper_engine.host import Engine
from skipper_engine.limits import checked_name
from skipper_engine.logs import log
from skipper_engine.status import Status
from skipper_engine.store import Filter


class Filters(TypedDict, total=False):
    """These filters choose runs. A run must match all that are given."""

    status: str | Iterable[str] | None
    workflow: object
    # The one that a retrying or blocked run is stuck at.
    action: object
    tags: Mapping[str, str] | None
    # A part of the id, the whole value of any tag, or a tag as NAME=VALUE.
    search: str | None
    # A part of `describe().reason`, or the `cause` of a group in the overview.
    reason: str | None
    queue: str | None
    parent: str | None
    created_after: datetime | None
    created_before: datetime | None
    ended_after: datetime | None


class Operations(FlowOperations):
    """This base class has the operators' methods of a Skipper. The admin site needs no others."""

    def handle(self, id: str) -> MachineHandle[Any, Any, Any, Any]:
        """Return a handle on the run with this id, whatever its workflow. This does no I/O.

        The handle can't start a run. Give it signals and queries by their names.
        """
        return MachineHandle(None, id, host=self)

    def runs(self, **filters: Unpack[Filters]) -> RunList:
        """Find the runs that match, newest first. Iterate the list, or use its `count` or `page`.

        Args:
            **filters: The command line's filters as keywords, as in `status="BLOCKED"` or
                `tags={"customer": "7"}`. Times are `datetime` objects. A run must match them all.
        """
        return _find(self._engine_for("runs"), filters)

    def overview(self) -> Overview:
        """Return a summary of all runs: their counts, why some are stuck, and what is paused."""
        return overview.overview(self._engine_for("overview"))

    def pause(self, workflow: object, *, by: str | None = None) -> None:
        """Hold all runs of a workflow before their next action or undo, until `resume`.

        An action that has begun is finished. Runs can still be started, signalled and cancelled.

        Args:
            by: Who to record as having paused it.

        Raises:
            DefinitionError: There is no such workflow.
        """
        who = checked_by(by)
        pausing.pause(self._engine_for("pause"), name_of(workflow), who)

    def resume(self, workflow: object) -> int:
        """End a workflow's pause, and return the number of runs that were held."""
        return pausing.resume(self._engine_for("resume"), name_of(workflow))

    def paused(self) -> list[pausing.Pause]:
        """Return the paused workflows, each with who paused it and when."""
        return pausing.paused(self._engine_for("paused"))

    def purge(
        self,
        older_than: Duration,
        *,
        limit: int | None = None,
        dry_run: bool = False,
        progress: Callable[[int], object] | None = None,
        kept: Callable[[str, str], object] | None = None,
        **filters: Unpack[Filters],
    ) -> int:
        """Delete old runs that have ended, with their descendants, and return how many in all.

        A family of runs stays until its youngest is old enough. Even with an age of 0, a run stays
        while a run below it is open, or one above it that could undo it.

        Args:
            older_than: How long ago a run must have ended.
            limit: The most runs to delete.
            dry_run: Only count them.
            progress: A function that is called with the size of each batch.
            kept: A function that is called for each run that matches but stays, with its id and
                that of the run that it waits for.
            **filters: The filters of `runs`, to delete only those that match.
        """
        age = nanos("older_than", older_than)
        if age < 0 or (limit is not None and limit < 0):
            raise ValueError("older_than and limit can't be negative.")
        engine = self._engine_for("purge")
        ended_by = engine.clock.now() - age
        found = _find(engine, filters, ended_by)
        # An age of 0 erases all that it can, even a child that a faster clock has stamped.
        family_ended_by = ended_by if age else None
        # A purge by age alone is routine, and its next round takes what this one leaves.
        if kept or dry_run or all(value is None for value in filters.values()):
            return found.purge(limit, dry_run, progress, kept, family_ended_by)
        waiting: dict[str, str] = {}
        deleted = found.purge(limit, dry_run, progress, waiting.__setitem__, family_ended_by)
        if waiting:
            log.warning("A purge left runs that match. %s", why_kept(waiting))
        return deleted

    def erase(
        self,
        *ids: str | Iterable[str],
        cancel: bool = False,
        timeout: Duration = 60,
        dry_run: bool = False,
        by: str | None = None,
        **filters: Unpack[Filters],
    ) -> Erasure:
        """Delete chosen runs whatever their age, as when a customer asks you to delete their data.

        Their descendants, reruns and streams go too, and so do early signals and schedules that
        have those ids or that match. This returns the counts, which `erasures` also keeps.

        Args:
            *ids: The ids of the runs. Give either these or filters.
            cancel: First cancel the runs that are still open, and wait for their undos.
            timeout: How long to wait for those.
            dry_run: Only report what would go.
            by: Who to record as having erased them. The default is `user@host`.
            **filters: The filters of `runs`.

        Raises:
            RunConflict: A run is open, or a schedule would start more, and `cancel` is false.
            TimeoutError: The cancelled runs have not ended in time. The runs are kept.
        """
        named = [id for one in ids for id in ([one] if isinstance(one, str) else _each(one))]
        given = [name for name, value in filters.items() if value is not None]
        for name in filters.keys() - given:
            raise ValueError(f"{name} is None, and would so match every run. Leave it out.")
        if bool(ids) == bool(given) or filters.get("tags") == {}:
            raise ValueError("Say which runs to erase: either their ids, or filters.")
        engine, patience = self._engine_for("erase"), nanos("timeout", timeout)
        choice = ErasureChoice([checked_name("A run's id", id) for id in named])
        if given:
            choice = ErasureChoice((), _filter(engine, filters), filters.get("reason"))
        erase = erasing.Erase(engine, choice, checked_by(by) or this_user())
        if dry_run:
            return erase.dry_run()
        return erase.run(bool(cancel), partial(hosts.current(self).wait_for, timeout=patience))

    def erasures(self, limit: int = 100) -> list[Erasure]:
        """Return who made each `erase`, when, and how much it deleted, the latest first."""
        return erasing.erasures(self._engine_for("erasures").store, limit)

    def rekey(
        self, *, dry_run: bool = False, progress: Callable[[int], object] | None = None
    ) -> RekeyReport:
        """Encrypt all stored data with the first of `encryption_keys`, if it has another or none.

        Workers may go on meanwhile. It is safe to interrupt and to repeat.

        Args:
            dry_run: Only count what would be encrypted.
            progress: A function that is called with the size of each batch of runs.
        """
        return rekeying.rekey(self._engine_for("rekey"), dry_run, progress)

    def check_replay(self, progress: Callable[[int, int], None] | None = None) -> ReplayReport:
        """Replay the open runs against this process's code, and report which of them would block.

        Call it on new code before a deploy. It runs no action and writes nothing.

        Args:
            progress: A function that is called with how many runs are done, and how many there are.
        """
        return check(self._engine_for("check_replay"), progress)


def why_kept(waiting: Mapping[str, str]) -> str:
    """Explain why a purge left these runs. Each is given with the run that it waits for."""
    id, other = next(iter(waiting.items()))
    return (
        f"Kept: {len(waiting):,}, because runs of their families are open or ended too recently. "
        f"For example, {id!r} waits for {other!r}. Purge again later, or cancel the open runs "
        "and give a lower age."
    )


def _each(ids: Iterable[str]) -> Iterable[str]:
    return ids if isinstance(ids, Iterable) else [ids]  # which is then refused for its type


def _find(engine: Engine, filters: Filters, ended_by: int | None = None) -> RunList:
    return RunList(engine.store, _filter(engine, filters, ended_by), filters.get("reason"))


def _filter(engine: Engine, filters: Filters, ended_by: int | None = None) -> Filter:
    for name in filters.keys() - Filters.__annotations__.keys():
        raise TypeError(f"Runs have no filter {name}.{did_you_mean(name, Filters.__annotations__)}")
    given: dict[str, Any] = {name: value for name, value in filters.items() if value is not None}
    equal: dict[str, object] = {
        name: name_of(given[name], name) for name in given.keys() & {"workflow", "action", "queue"}
    }
    if "parent" in given:
        parent = engine.store.runs.header(checked_name("parent", given["parent"]))
        # By uid, which is indexed. Only after a purge is there none to be had.
        equal |= {"parent": parent.uid} if parent else {"parent_id": given["parent"]}
    times = {n: instant(n, given[n]) for n in given.keys() & {"created_after", "created_before"}}
    statuses = _statuses(given.get("status", Status))
    if "ended_after" in given:
        times["updated_after"] = instant("ended_after", given["ended_after"])
        statuses = [status for status in statuses if Status(status).is_final]
    wanted = Filter(
        statuses,
        equal,
        checked_tags(given.get("tags")),
        checked_name("search", given["search"]) if "search" in given else None,
        updated_before=ended_by,
        **times,
    )
    if given.get("reason") == "":
        raise ValueError("reason is empty, and so would match every run. Leave it out.")
    return wanted


def _statuses(given: Any) -> list[str]:
    names = [str(name).upper() for name in ([given] if isinstance(given, str) else given)]
    for name in set(names) - Status.__members__.keys():
        raise ValueError(f"There is no status {name!r}. The statuses are {', '.join(Status)}.")
    return sorted(set(names))
