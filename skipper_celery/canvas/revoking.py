"""Revoking a workflow's task cancels its run.

Celery's own results, of tasks and of groups, all revoke through `app.control.revoke`. Workers only
drop a message for that, and a stored run has none, so the sender cancels the run itself.
"""

from collections.abc import Callable
from contextlib import suppress
from functools import partial, wraps
from typing import Any

from celery import Celery
from celery.utils.functional import maybe_list
from celery.utils.imports import instantiate

from skipper_celery import hosts
from skipper_celery.handles import Handle
from skipper_celery.sending import Sender
from skipper_engine import context
from skipper_engine.errors import ConfigurationError, RunFinished, RunNotFound


def install(app: Celery) -> None:
    if getattr(app.control_cls, "func", None) is _control:
        return
    # Making the control now would read the configuration, which may not be there yet.
    app.control_cls = partial(_control, app.control_cls)
    if "control" in vars(app):
        _extend(app.control)


def cancel(run: Handle[Any]) -> None:
    """As in Celery, revoking what has ended or is unknown does nothing."""
    with suppress(RunFinished, RunNotFound):
        run.cancel("Its task was revoked.")


def _control(original: Any, **arguments: Any) -> Any:
    return _extend(instantiate(original, **arguments))


def _extend(control: Any) -> Any:
    tell_workers: Callable[..., Any] = control.revoke

    @wraps(tell_workers)
    def revoke(task_id: Any, *args: Any, **kwargs: Any) -> Any:
        try:
            rest = _cancel_stored(control.app, maybe_list(task_id) or [])
        finally:  # plain tasks are revoked even while Skipper's database is down
            replies = tell_workers(task_id, *args, **kwargs)
        _cancel_stored(control.app, rest)  # a worker may have taken a message meanwhile
        return replies

    control.revoke = revoke
    return control


def _cancel_stored(app: Celery, ids: list[Any]) -> list[Any]:
    """Cancel the runs that have these ids. Gives the ids that no run has."""
    skipper = getattr(app, "skipper", None)
    if skipper is None or context.current().is_workflow_code:
        return []
    try:
        engine = hosts.current(skipper).engine
    except ConfigurationError:
        return []  # this process has no database for runs, and may still revoke plain tasks
    store, rest = Sender([]).reads(engine), []
    if store is engine.store and not engine.store.database.has_tables():
        return ids
    for id in ids:
        if store.runs.get(str(id)):
            cancel(Handle(None, str(id), host=skipper))
        else:
            rest.append(id)
    return rest
