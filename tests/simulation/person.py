"""The operator, who looks at the provider's books and then repairs a blocked run."""

from contextlib import suppress

import skipper_celery as sk
from skipper_engine.definitions.action import ACTIONS
from skipper_engine.runs import reading


def repair(world, run):
    """`run` is what the person saw. It may have moved on, so each repair names its step."""
    handle, step = sk.Handle(None, run.id), reading.step_of(run, reading.detail_of(run))
    label = _result_in_the_books(world, run)
    with suppress(sk.RunConflict):
        if label and world.random.random() < 0.5:
            handle.resolve(label, step=step)
            world.count("resolves by a person")
        else:
            handle.retry(step=step)
            world.count("retries by a person")


def _result_in_the_books(world, run):
    """The result of the call that the run is stuck at, if the provider has acted on it."""
    detail = reading.detail_of(run)
    if detail.child:
        child = world.observer.runs[detail.child]
        is_as_seen = child.revision == detail.child_revision
        return _result_in_the_books(world, child) if is_as_seen else None
    if detail.step is None or world.observer.runs[run.id].revision != run.revision:
        return None
    step = list(world.observer.history(run).steps.values())[detail.step]
    if not (step.arguments and (action := ACTIONS.get(step.last.action))):
        return None
    (label,), effects = action.signature.decode(step.arguments).args, world.provider.effects
    return label if any(label in effects[kind] for kind in ("charge", "ship", "notify")) else None
