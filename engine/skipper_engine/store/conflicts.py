"""Tells lock conflicts, violations and bugs apart, whichever library has wrapped the error."""

import re
from collections.abc import Iterator

import sqlalchemy as sa

# A serialization failure, and a deadlock.
_SQLSTATES = ("40001", "40P01")
_MYSQL_RECORD_CHANGED, MYSQL_LOCK_TIMEOUT, _MYSQL_DEADLOCK = 1020, 1205, 1213
_MYSQL_CODES = (_MYSQL_RECORD_CHANGED, MYSQL_LOCK_TIMEOUT, _MYSQL_DEADLOCK)
SQLITE_BUSY = ("SQLITE_BUSY", "SQLITE_LOCKED")
# An unknown table, an unknown column, and a table that doesn't exist.
_MYSQL_MISSING = (1051, 1054, 1146)
_SQLITE_BUG = re.compile(r"no such (table|column): |table .+ has no column named |.*syntax error")


def is_conflict(error: BaseException) -> bool:
    """Whether the transaction lost to another, and may well succeed if it is made again."""
    return any(
        sqlstate(link) in _SQLSTATES
        or getattr(link, "sqlite_errorname", "").startswith(SQLITE_BUSY)
        or (type(link).__name__ == "OperationalError" and link.args[:1] in zip(_MYSQL_CODES))
        for link in chain(error)
    )


def is_deadlock(error: BaseException) -> bool:
    """Whether the driver's own error says that the server rolled back one of two rivals."""
    return sqlstate(error) in _SQLSTATES or error.args[:1] == (_MYSQL_DEADLOCK,)


def is_violation(error: BaseException) -> bool:
    """Whether a constraint or a PostgreSQL trigger refused the transaction."""
    return "IntegrityError" in class_names(error) or sqlstate(error.__cause__) == "P0001"


def is_disconnect(error: BaseException) -> bool:
    """Whether a connection was lost, or could not be made."""
    if not isinstance(error, sa.exc.DBAPIError):
        return False
    is_connecting = isinstance(error, sa.exc.OperationalError) and error.statement is None
    return error.connection_invalidated or (is_connecting and not is_conflict(error))


def is_a_databases(error: BaseException) -> bool:
    """Whether a database or its driver raised the error, or one that led to it."""
    kinds = {name for link in chain(error) for name in class_names(link)}
    return not kinds.isdisjoint(("DatabaseError", "InterfaceError"))


def is_bug(error: BaseException) -> bool:
    """Whether the code is wrong or ahead of its migration, which is no business outcome."""
    if isinstance(error, RuntimeError):  # Flask's, which has no class of its own
        return str(error).startswith("Working outside of ")
    kinds, said = class_names(error), drivers_own(error)
    if "ProgrammingError" in kinds:
        # psycopg files a trigger's RAISE here, and that is a refusal.
        return "P0001" not in map(sqlstate, (said, error.__cause__)) and not is_conflict(error)
    if "OperationalError" not in kinds:
        return False
    return said.args[:1] in zip(_MYSQL_MISSING) or bool(_SQLITE_BUG.match(str(said)))


def drivers_own(error: BaseException) -> BaseException:
    """Gives the error without SQLAlchemy's wrapping, which quotes the statement and its values."""
    return (error.orig or error) if isinstance(error, sa.exc.DBAPIError) else error


def sqlstate(error: BaseException | None) -> str | None:
    return getattr(error, "sqlstate", getattr(error, "pgcode", None))


def class_names(error: BaseException) -> set[str]:
    """Gives the names of the error's classes, which the DB-API makes alike in every driver."""
    return {base.__name__ for base in type(error).__mro__}


def chain(error: BaseException | None) -> Iterator[BaseException]:
    # The context too: a deadlock on MySQL takes savepoints with it, and their rollback then fails.
    for _ in range(10):
        if error is not None:
            yield error
            error = error.__cause__ or error.__context__
