"""Limits how long the store waits for a row that another transaction has locked.

A statement waits for a moment. The app's calls then try again, for as long as it takes. A worker's
own work is impatient, and gets `RowHeld`, so that a caller's transaction never takes up a worker.
"""

from contextvars import ContextVar
from typing import Any

from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.functions import FunctionElement

POSTGRESQL_MOMENT = "500ms"
# The least that MySQL takes.
MYSQL_MOMENT_SECONDS = 1

_impatient = ContextVar("skipper_impatient", default=False)
is_impatient = _impatient.get


class impatient:
    """A block in which a held row raises `RowHeld`. It is a class because generators cost more."""

    def __init__(self, is_on: bool = True) -> None:
        self._is_on = is_on

    def __enter__(self) -> None:
        self._token = _impatient.set(self._is_on)

    def __exit__(self, *_: object) -> None:
        _impatient.reset(self._token)


class WithinAMoment(FunctionElement[bool]):
    """A condition that always holds, and limits the statement's wait for locks on PostgreSQL.

    A lone statement has no transaction to set that in, and a pooler keeps no session's settings.
    """

    # A bare ColumnElement has no cache key, so each statement with one would be compiled anew.
    inherit_cache = True


@compiles(WithinAMoment)
def _elsewhere(*_: Any, **__: Any) -> str:
    return "1 = 1"


@compiles(WithinAMoment, "postgresql")
def _on_postgresql(*_: Any, **__: Any) -> str:
    return f"(SELECT set_config('lock_timeout', '{POSTGRESQL_MOMENT}', true)) <> ''"
