"""This module chooses the runs for a repair of many, and works through them at a pace."""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any, NamedTuple, cast

from skipper_celery.client.machine_handles import MachineHandle
from skipper_celery.operating import repair_steps
from skipper_celery.operating.operations import Filters, Operations
from skipper_engine.client import RunInfo, overview
from skipper_engine.definitions import ACTIONS, WORKFLOWS
from skipper_engine.errors import (
    DefinitionError,
    RunNotFound,
    SkipperError,
    StoreError,
    did_you_mean,
)
from skipper_engine.status import Status
from skipper_engine.store import DELAYED

AnyHandle = MachineHandle[Any, Any, Any, Any]

_STUCK = [Status.BLOCKED, Status.RETRYING]
# The statuses that each repair is for, unless the filters name others.
USUAL_STATUSES = {
    "cancel": [status for status in Status if not status.is_final],
    "retry": _STUCK,
    "resolve": _STUCK,
    "discard": [Status.BLOCKED],
    "rerun": [Status.FAILED],
}


class Target(NamedTuple):
    """A target is a run as it was when chosen. It holds no values, as there may be very many."""

    id: str
    workflow: str
    status: Status
    action: str | None
    step: str

    @classmethod
    def of(cls, run: RunInfo) -> "Target":
        return cls(run.id, run.workflow, run.status, run.action, repair_steps.seen(run))


# It gives False if the run needed nothing.
Repair = Callable[[AnyHandle, Target], bool | None]


@dataclass
class Tally:
    """A tally says what became of each run in a repair."""

    done: list[str] = field(default_factory=list)
    # They had stopped matching the filters when their turn came, or needed nothing.
    skipped: list[str] = field(default_factory=list)
    refused: dict[str, str] = field(default_factory=dict)


class Selection:
    """A selection has the runs that some filters find, for one kind of repair."""

    def __init__(
        self, skipper: Operations, verb: str, filters: Filters, again: bool = False
    ) -> None:
        """A rerun that has failed matches the same filters, so it is only taken `again`."""
        self._skipper, self._verb, self._again = skipper, verb, again
        self.reruns_left_out: set[str] = set()
        # An undo that is backing off leaves its run COMPENSATING.
        undoing = [Status.COMPENSATING] if filters.get("action") and verb != "rerun" else []
        self._filters = filters | {
            "status": filters.get("status") or [*USUAL_STATUSES[verb], *undoing]
        }
        # These may stop holding for a run while it waits for its turn.
        passing = {k: v for k, v in self._filters.items() if k in ("status", "action", "reason")}
        self._passing = cast(Filters, passing)
        self._has_completed = cache(self._is_completed)

    def targets(self) -> list[Target]:
        """Fix the runs and their steps, oldest first, so that only what was agreed to is done."""
        self._check_names()
        return list({run.id: Target.of(run) for run in self._found(self._filters)}.values())[::-1]

    def still_has(self, id: str) -> bool:
        return id in self._skipper.runs(**self._passing)

    def _check_names(self) -> None:
        """Refuse a misspelt workflow or action, which would repair nothing and seem to work."""
        undos = [action.undo.name for action in ACTIONS if action.undo]
        actions = [action.name for action in ACTIONS] + undos
        for kind, names in {"workflow": [w.name for w in WORKFLOWS], "action": actions}.items():
            name = self._filters.get(kind)
            is_unknown = isinstance(name, str) and name not in names
            if is_unknown and not any(self._skipper.runs(**self._filters)):
                raise DefinitionError(
                    f"There is no {kind} {name!r}.{did_you_mean(str(name), names)}"
                )

    def _found(self, filters: Filters) -> Iterator[RunInfo]:
        for run in self._skipper.runs(**filters):
            if self._verb == "cancel":
                # To its parent, the cancel of a delayed action would be that action's failure.
                yield from [] if run.workflow.startswith(DELAYED) and run.parent else [run]
            elif self._verb == "rerun":
                # A child that has brought its parent down is rerun with that.
                is_free = run.parent is None or self._has_completed(run.parent)
                if is_free and overview.may_be_rerun(run):
                    if run.rerun_of and not self._again:
                        self.reruns_left_out.add(run.id)
                    else:
                        yield run
            elif run.blocked_by:
                # Not through the parent, whose retry would also reach children that don't match.
                yield from self._found({**self._passing, "parent": run.id})
            else:
                yield run

    def _is_completed(self, id: str) -> bool:
        """A parent that has continued as new may have let go of the child, which `rerun` knows."""
        try:
            parent = self._skipper.handle(id).describe()
        except RunNotFound:
            return True
        return parent.status == Status.COMPLETED or parent.generation > 0


def work_through(
    skipper: Operations,
    targets: Sequence[Target],
    repair: Repair,
    tally: Tally,
    *,
    selection: Selection | None,
    rate: float,
    by: str,
) -> Iterator[Target]:
    """Repair them one by one, at most `rate` a second. Yield each once it is in the tally."""
    for target in targets:
        next_at = time.monotonic() + 1 / rate
        try:
            is_wanted = selection is None or selection.still_has(target.id)
            is_done = is_wanted and repair(skipper.handle(target.id).by(by), target) is not False
            (tally.done if is_done else tally.skipped).append(target.id)
        except StoreError:
            raise
        except (SkipperError, ValueError) as error:
            tally.refused[target.id] = str(error)
        if target is not targets[-1]:
            time.sleep(max(0, next_at - time.monotonic()))
        yield target


def cancel(run: AnyHandle, reason: str, compensate: bool, force: bool) -> bool:
    """Cancel a run, and return whether that asks for anything that it wasn't doing already."""
    before = run.describe()
    run.cancel(reason, compensate, force=force)
    if (asked := before.pending_cancel) is None:
        return before.ending is None or force or not compensate
    return (force and not asked.force) or (asked.compensate and not compensate)
