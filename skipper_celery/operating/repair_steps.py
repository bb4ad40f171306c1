"""This module picks the step that a repair is for, when the operator has named none."""

from skipper_celery import hosts
from skipper_celery.operating.operations import Operations
from skipper_engine.client import NO_STEP, RunInfo, ambiguity
from skipper_engine.errors import RunConflict


def seen(run: RunInfo) -> str:
    """Return the step to pass, so that a repair is refused if the run has since moved on."""
    return run.step or NO_STEP


def check_obvious(
    skipper: Operations, id: str, step: str, how: str, action: str | None = None
) -> None:
    """Refuse to resolve the step just read, if the operator may be thinking of an earlier one.

    A resolve of the wrong step would pass off as done what was never done. `how` is the caller's
    way to name a step, with `{}` in its place.
    """
    store = hosts.current(skipper).engine.store
    if step and (why := ambiguity(store, id, action)):
        raise RunConflict(
            f"Run {id!r} is now stuck at {step}, and {why}. Nothing was changed. Look at "
            f"the run again, and if this is the step that you mean, add {how.format(step)}."
        )
