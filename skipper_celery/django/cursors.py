"""This module makes a SQLAlchemy engine that connects to nothing, and borrows Django's cursors."""

from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects import registry
from sqlalchemy.dialects.postgresql.psycopg2 import PGDialect_psycopg2

from skipper_celery.django import aliases

_NOT_LENT = ("commit", "rollback", "close", "create_function", "add_notice_handler")
_OPTIONS: dict[str, dict[str, Any]] = {
    "postgresql": {"use_native_hstore": False},
    "sqlite": {"paramstyle": "format"},
}


def borrowing_engine() -> sa.Engine:
    wrapper = aliases.current()
    pool = sa.QueuePool(_Connection, max_overflow=-1)
    options = _OPTIONS.get(wrapper.vendor, {})
    url = aliases.url_of(wrapper)
    if url.get_driver_name() == "psycopg2":
        url = url.set(drivername="postgresql+skipper_psycopg2")
    return sa.create_engine(url, pool=pool, hide_parameters=True, **options)


class _Psycopg2(PGDialect_psycopg2):
    supports_statement_cache = True

    def on_connect(self) -> None:
        """Skip SQLAlchemy's registering of types, which only a real connection takes."""


registry.register("postgresql.skipper_psycopg2", __name__, "_Psycopg2")


class _Connection:
    """This connection has no state, so any thread may take it and get its own Django cursors."""

    def cursor(self) -> Any:
        # Below Django's wrapper, which would write runs' data to the query log.
        return _Cursor(aliases.current().cursor().cursor)

    def __getattr__(self, name: str) -> Any:
        if name in _NOT_LENT:
            return lambda *args, **kwargs: None
        return getattr(aliases.current().connection, name)


class _Cursor:
    def __init__(self, cursor: Any) -> None:
        self._cursor = cursor

    def execute(self, statement: str, *parameters: Any) -> None:
        if not statement.startswith("SET NAMES"):  # it would reset the app's collation
            self._cursor.execute(statement, *parameters)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._cursor, name)
