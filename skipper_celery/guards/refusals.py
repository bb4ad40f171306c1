"""Blocking a run whose workflow code is about to have an effect."""

from typing import NamedTuple

from skipper_celery.guards import origins
from skipper_engine import context
from skipper_engine.errors import DefinitionError
from skipper_engine.execution import execution_for


class Effect(NamedTuple):
    """Something that workflow code must not do, in words, and what to do instead."""

    what: str
    remedy: str


_IN_PARALLEL = (
    "To run actions in parallel, call their delay() and sk.gather(); or do it in an action"
)
THREAD = Effect("started a thread", _IN_PARALLEL)
PROCESS = Effect("started a process", _IN_PARALLEL)
GREENLET = Effect("started a greenlet", _IN_PARALLEL)
POOL = Effect("gave work to an executor or a pool", _IN_PARALLEL)
QUERY = Effect("made a database query", "Make it in an action")


def check(effect: Effect) -> None:
    """Raises if workflow code is the cause. The run then blocks, whatever that code catches."""
    origin = origins.find()
    if origin is None or origin.is_skippers:
        return
    current = context.current()
    deed = f"{current.what} {effect.what}{origin.where}"
    way_out = "If it is safe to repeat and steers nothing, put it under `with sk.unchecked():`."
    if isinstance(current, context.Restricted):
        problem = f"{deed}, but may have no effects. Leave that to an action. {way_out}"
        current.abort(DefinitionError(problem))
    problem = f"{deed}, which every replay would do again. {effect.remedy}. {way_out}"
    execution_for(effect.what).refuse(problem)
