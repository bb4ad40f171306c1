"""The guards on SQLAlchemy's and Django's queries, through the hooks that those declare."""

from collections.abc import Callable
from functools import partial
from types import ModuleType
from typing import Any

import sqlalchemy as sa

from skipper_celery.guards import refusals
from skipper_celery.guards.imports import after_import
from skipper_engine import context
from skipper_engine.store import BYSTANDERS
from skipper_engine.turn import Suspend

_REFUSALS = (Suspend, context.Aborted)


def install() -> None:
    # These are a dialect's events. One of a connection's would slow every engine's transactions.
    for event in ("do_execute", "do_executemany", "do_execute_no_params"):
        sa.event.listen(sa.Engine, event, _before_statement, insert=True)
    sa.event.listen(sa.Engine, "handle_error", _keep_connection)
    BYSTANDERS.add(_before_statement)
    after_import("django.db.backends.signals", _guard_django)


def _before_statement(*_: Any) -> None:
    if context.current().is_workflow_code:
        refusals.check(refusals.QUERY)


def _keep_connection(failure: Any) -> None:
    """SQLAlchemy drops a connection at any BaseException, but nothing was sent on this one."""
    if isinstance(failure.original_exception, _REFUSALS):
        failure.is_disconnect = False


def _guard_django(signals: ModuleType) -> None:
    from django.conf import settings
    from django.db import connections

    signals.connection_created.connect(_wrap, dispatch_uid="skipper_guard")
    # Until something has read the settings of `connections`, there is no connection.
    if settings.configured and "settings" in vars(connections):
        for connection in connections.all(initialized_only=True):
            _wrap(connection)


def _wrap(connection: Any, **_: Any) -> None:
    if _execute not in connection.execute_wrappers:
        # It goes first, because an execute_wrapper() block that is open will remove the last.
        connection.execute_wrappers.insert(0, _execute)


def _execute(execute: Callable[..., Any], sql: Any, params: Any, many: bool, about: Any) -> Any:
    if (current := context.current()).is_workflow_code:
        try:
            refusals.check(refusals.QUERY)
        except _REFUSALS:
            # On its way out the ORM may mark a test's own transaction as broken, which it is not.
            connection = about["connection"]
            mend = partial(setattr, connection, "needs_rollback", connection.needs_rollback)
            current.at_exit(mend)
            raise
    return execute(sql, params, many, about)
