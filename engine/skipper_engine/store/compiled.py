"""The store's most frequent writes, compiled once and then sent straight to the driver.

On PostgreSQL, an inline run of five actions takes 10% longer without the bare cursor, and 22%
longer with SQLAlchemy's cached statements. The price is that only `Exact` columns are converted.
"""

import logging
from collections.abc import Callable, Mapping, Sequence
from itertools import groupby
from typing import Any

import sqlalchemy as sa

from skipper_engine.store.types import Exact

Values = Mapping[str, Any]

# An execution option: a cursor to use again, on a connection whose owner takes the driver's errors.
OWN_CURSOR = "skipper_cursor"
# Listeners for `do_execute` that have no need to see Skipper's own statements.
BYSTANDERS: set[Callable[..., Any]] = set()

_COUNTED = {"preserve_rowcount": True}
_CONSTANTS = {None: sa.null(), True: sa.true(), False: sa.false()}
_VARIES = object()


class Compiled:
    """An INSERT or UPDATE, compiled once for each set of columns that it is given."""

    def __init__(self, table: sa.Table, build: Callable[[dict[str, Any]], Any]) -> None:
        """`build` makes the statement that sets the columns it is given."""
        self._table = table
        self._build = build
        self._forms: dict[object, _Form] = {}

    def execute(self, connection: sa.Connection, columns: Values, **others: Any) -> int:
        """Runs the write and gives its row count. `others` are the statement's own parameters."""
        form = self._form(connection.dialect, columns)
        values = {**columns, **others}
        options = connection.get_execution_options()
        cursor = options.get(OWN_CURSOR)
        if cursor is None or options.get("schema_translate_map") or _is_watched(connection):
            return form.execute(connection, [values])
        cursor.execute(form.sql, form.for_the_driver(values))
        return int(cursor.rowcount)

    def execute_many(self, connection: sa.Connection, rows: Sequence[Values]) -> int:
        forms = groupby(rows, lambda row: self._form(connection.dialect, row))
        return sum(form.execute(connection, [*map(dict, alike)]) for form, alike in forms)

    def _form(self, dialect: sa.Dialect, columns: Values) -> "_Form":
        # Nulls, flags and zeros go into the SQL: a driver takes its time over each parameter.
        shape = [v if v is None or v is True or v == 0 else _VARIES for v in columns.values()]
        key = (type(dialect), dialect.paramstyle, dialect.server_version_info, *columns, *shape)
        if key not in self._forms:
            given = {
                name: self._expression(name, v) for name, v in zip(columns, shape, strict=True)
            }
            self._forms[key] = _Form(self._build(given), dialect)
        return self._forms[key]

    def _expression(self, name: str, value: Any) -> Any:
        kind = self._table.c[name].type
        if value is _VARIES:
            return sa.bindparam(name, type_=kind)
        is_zero = value is not None and not isinstance(kind, sa.Boolean)
        return sa.literal_column("0") if is_zero else _CONSTANTS[value]


class _Form:
    """The SQL for one set of columns on one database, and the order of its parameters."""

    def __init__(self, statement: Any, dialect: sa.Dialect) -> None:
        compiled = statement.compile(dialect=dialect)
        binds = {name: bind for bind, name in compiled.bind_names.items()}
        self.sql = str(compiled)
        self._order: Sequence[str] = compiled.positiontup or list(binds)
        self._is_positional = compiled.positional
        self._fixed = {name: bind.value for name, bind in binds.items() if not bind.required}
        self._texts = [(n, b.type) for n, b in binds.items() if isinstance(b.type, Exact)]
        self._statement, self._dialect = statement, dialect

    def execute(self, connection: sa.Connection, rows: list[dict[str, Any]]) -> int:
        if connection.get_execution_options().get("schema_translate_map"):
            given = [{name: row[name] for name in self._order if name in row} for row in rows]
            return connection.execute(self._statement, given, execution_options=_COUNTED).rowcount
        parameters = [self.for_the_driver(row) for row in rows]
        return connection.exec_driver_sql(self.sql, parameters, _COUNTED).rowcount

    def for_the_driver(self, values: dict[str, Any]) -> Any:
        values |= self._fixed
        for name, kind in self._texts:
            values[name] = kind.process_bind_param(values[name], self._dialect)
        if self._is_positional:
            return tuple([values[name] for name in self._order])
        return {name: values[name] for name in self._order}


def _is_watched(connection: Any) -> bool:
    """Whether anything traces or logs statements, and so must not be bypassed."""
    events = connection.dispatch
    return bool(
        events.before_cursor_execute
        or events.after_cursor_execute
        or not BYSTANDERS.issuperset(connection.dialect.dispatch.do_execute)
        or connection.engine.logger.isEnabledFor(logging.INFO)
    )
