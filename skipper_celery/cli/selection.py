"""This module selects the runs that a repair with filters is for."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

import click

from skipper_celery.cli import output
from skipper_celery.operating import repair_steps
from skipper_celery.operating.operations import Filters
from skipper_celery.skipper import Skipper
from skipper_engine.client import RunInfo
from skipper_engine.definitions import ACTIONS, WORKFLOWS
from skipper_engine.errors import (
    DefinitionError,
    did_you_mean,
)
from skipper_engine.status import Status
from skipper_engine.store import DELAYED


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


def check_names(skipper: Skipper, filters: Filters) -> None:
    """Refuse a misspelt workflow or action, which would repair nothing and seem to have worked."""
    undos = [action.undo.name for action in ACTIONS if action.undo]
    known = {"workflow": [w.name for w in WORKFLOWS], "action": [a.name for a in ACTIONS] + undos}
    for kind, names in known.items():
        name = filters.get(kind)
        if isinstance(name, str) and name not in names and not any(skipper.runs(**filters)):
            raise DefinitionError(f"There is no {kind} {name!r}.{did_you_mean(name, names)}")


def targets(skipper: Skipper, verb: str, filters: Filters, passing: Filters) -> Iterator[RunInfo]:
    for run in skipper.runs(**filters):
        if verb == "cancel":
            # To its parent, the cancel of a delayed action would be that action's failure.
            yield from [] if run.workflow.startswith(DELAYED) and run.parent else [run]
        elif run.blocked_by:
            # Not through the parent, whose retry would also reach children that don't match.
            yield from targets(skipper, verb, {**passing, "parent": run.id}, passing)
        else:
            yield run


def agreed(found: Iterator[RunInfo], verb: str, must_ask: bool) -> list[Target]:
    """Fix the runs and their steps, oldest first, so that only what was agreed to is done."""
    chosen = list({run.id: Target.of(run) for run in found}.values())
    kinds = Counter((target.workflow, target.status) for target in chosen)
    for (workflow, status), count in kinds.most_common():
        output.say(f"{count:>9,}  {status} {workflow}", aside=True)
    if chosen and must_ask:
        click.confirm(f"{verb.capitalize()} these {len(chosen):,}?", abort=True, err=True)
    return chosen[::-1]
