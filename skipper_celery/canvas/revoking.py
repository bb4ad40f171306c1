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
from skipper_celery.client.handles import Handle
from skipper_celery.client.sender import Sender
from skipper_celery.guards import origins
from skipper_engine import context
from skipper_engine.errors import ConfigurationError, RunFinished, RunNotFound, StoreError
from skipper_engine.store import Store


def install(app: Celery) -> None:
    if getattr(app.control_cls, "func", None) is _control:
        return
    # Making the control now would read the configuration, which may not be there yet.
    app.control_cls = partial(_control, app.control_cls)
    if "control" in vars(app):
        _extend(app.control)


def cancel(run: Handle[Any]) -> None:
    """Cancel a run. As in Celery, revoking what has ended or is unknown does nothing."""
    with suppress(RunFinished, RunNotFound):
        run.cancel("Its task was revoked.")


def _control(original: Any, **arguments: Any) -> Any:
    return _extend(instantiate(original, **arguments))


def _extend(control: Any) -> Any:
    tell_workers: Callable[..., Any] = control.revoke

    @wraps(tell_workers)
    def revoke(task_id: Any, *args: Any, **kwargs: Any) -> Any:
        if (here := context.current()).is_workflow_code:
            origin = origins.find()
            here.allow_io(f"Celery's revoke(){origin.where if origin else ''}")
        # Workers are told first, so that no plain task waits for Skipper's database. The read that
        # follows also finds the run of a message that a worker has taken meanwhile.
        try:
            return tell_workers(task_id, *args, **kwargs)
        finally:  # a run is cancelled even while the broker is down
            _cancel_stored(control.app, [*map(str, maybe_list(task_id) or ())])

    control.revoke = revoke
    return control


def _cancel_stored(app: Celery, ids: list[str]) -> None:
    """Cancel the runs that have these ids."""
    skipper = getattr(app, "skipper", None)
    if skipper is None:
        return
    try:
        engine = hosts.current(skipper).engine
    except ConfigurationError:
        return  # this process has no database for runs, and may still revoke plain tasks
    try:
        for id in dict.fromkeys([*_stored(engine.store, ids), *Sender(ids).held_back(engine)]):
            cancel(Handle(None, id, host=skipper))
    except StoreError as error:
        # Only the database knows which ids are runs, and the caller must not count on a cancel.
        raise StoreError(
            "Plain tasks are revoked as usual, but a workflow with one of these ids may not have "
            f"been cancelled. Call revoke() again once Skipper's database is back. {error}"
        ) from error


def _stored(store: Store, ids: list[str]) -> list[str]:
    # Revoking a plain task is no reason to create the tables.
    has_tables = store.database.is_ready or store.database.version()
    return store.listing.existing(ids) if has_tables else []
