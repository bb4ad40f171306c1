"""Pauses and resumes a workflow, which holds all of its runs between actions."""

from dataclasses import dataclass
from datetime import datetime

from skipper_engine.clock import to_datetime
from skipper_engine.definitions.workflow import WORKFLOWS
from skipper_engine.errors import DefinitionError, did_you_mean
from skipper_engine.host.engine import Engine
from skipper_engine.store.listing import Filter
from skipper_engine.store.pauses import Paused
from skipper_engine.store.rows import DELAYED


@dataclass(frozen=True)
class Pause:
    """The pause of a workflow, from `skipper.paused()` or `Overview.paused`.

    Attributes:
        workflow: The name of the workflow.
        since: When it was paused.
        by: Who paused it, if that was given.
    """

    workflow: str
    since: datetime
    by: str | None


def pause(engine: Engine, workflow: str, by: str | None) -> None:
    _check_known(engine, workflow)
    engine.store.pauses.add(Paused(workflow, engine.clock.now(), by))


def resume(engine: Engine, workflow: str) -> int:
    _check_known(engine, workflow)
    return engine.store.pauses.lift(workflow, engine.clock.now())


def paused(engine: Engine) -> list[Pause]:
    return [Pause(p.workflow, to_datetime(p.at), p.who) for p in engine.store.pauses.all()]


def _check_known(engine: Engine, workflow: str) -> None:
    """Refuses a misspelt name, whose pause would stop nothing and seem to have worked."""
    if workflow.startswith(DELAYED):
        raise DefinitionError(f"{workflow} is a delayed action. Pause the workflow that calls it.")
    known = [*(d.name for d in WORKFLOWS), *(p.workflow for p in engine.store.pauses.all())]
    stored = Filter(equal={"workflow": workflow})
    if workflow not in known and not engine.store.listing.page(stored, None, 1):
        raise DefinitionError(f"There is no workflow {workflow!r}.{did_you_mean(workflow, known)}")
