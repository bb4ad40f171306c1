"""Recognises the errors of a database in trouble, whichever driver or library has raised them.

Such an error says nothing about the statement that met it, which may well succeed later.
"""

import sqlite3

import sqlalchemy as sa

from skipper_engine.errors import RowHeld, StoreError, StoreUnavailable
from skipper_engine.store import conflicts
from skipper_engine.store.conflicts import chain, class_names, is_conflict, is_disconnect, sqlstate

SILENT = "The database connection went silent, so it was dropped."

# PostgreSQL's SQLSTATEs and their classes, MySQL's and MariaDB's numbers, and SQLite's names.
_READ_ONLY = ("25006", 1290, 1792, 1836, "SQLITE_READONLY")
_LOCK_TIMEOUT = ("55P03", conflicts.MYSQL_LOCK_TIMEOUT, 3572)
_CONNECTION_LOST = ("08", "57P", "25P03", "25P04", 1047, 1053, 1927, 2002, 2003, 2006, 2013, 4031)
_OUT_OF_CONNECTIONS = ("53300", 1040, 1135, 1203, 1226)
_OUT_OF_ROOM = ("53", 3, 1021, 1037, 1041, 1114, "SQLITE_FULL", "SQLITE_NOMEM")
_STORAGE_FAILED = ("58", 1026, 1030, 1180, "SQLITE_IOERR")
_STATEMENT_TIMEOUT = ("57014", 1317, 1969, 3024, *conflicts.SQLITE_BUSY)
_OVERLOADED = (*_LOCK_TIMEOUT, *_STATEMENT_TIMEOUT, *_OUT_OF_CONNECTIONS, *_OUT_OF_ROOM)
_ALL = (*_READ_ONLY, *_CONNECTION_LOST, *_STORAGE_FAILED, *_OVERLOADED)
_NO_ANSWER = "08006"
# What a rollback meets when an earlier error has taken its transaction along.
_AFTERMATH = ("3B001", 1305)
# These come with the code of an outage, or with none, and never pass.
_MISTAKES = ("number of parameters", "--secure-file-priv")


def is_outage(error: BaseException) -> bool:
    """Whether the database is in trouble. An error that the app raised in its place isn't that."""
    is_a_pools = isinstance(error, sa.exc.TimeoutError)
    return is_a_pools or is_disconnect(error) or _says(error, _ALL)


def is_read_only(error: BaseException) -> bool:
    return _says(error, _READ_ONLY)


def is_lock_timeout(error: BaseException) -> bool:
    return _says(error, _LOCK_TIMEOUT)


def is_connection_lost(error: BaseException) -> bool:
    return _says(error, _CONNECTION_LOST)


def as_store_error(error: BaseException) -> StoreError:
    """Translates the error of one of the store's own statements.

    It has the driver's words only: SQLAlchemy's would quote the statement and users' data.
    """
    words = f"The database failed: {getattr(error, 'orig', error)}".strip()
    if SILENT in getattr(error, "__notes__", ()):
        return StoreUnavailable(SILENT)  # the driver would blame the server
    if is_lock_timeout(error):
        return RowHeld("Another transaction has locked a run's row.")
    # Drivers raise an InterfaceError for a connection that they already know to be closed.
    is_passing = is_outage(error) or is_conflict(error) or "InterfaceError" in class_names(error)
    return StoreUnavailable(words) if is_passing else StoreError(words)


def _says(error: BaseException, codes: tuple[str | int, ...]) -> bool:
    if class_names(error).isdisjoint(("DatabaseError", "InterfaceError", "DBAPIError")):
        return False
    # The latest error decides. Those before it may have been handled.
    coded = ((link, code) for link in chain(error) if (code := _code(link)))
    link, found = next((one for one in coded if one[1] not in _AFTERMATH), (error, 0))
    prefixes = tuple(code for code in codes if isinstance(code, str))
    is_listed = found.startswith(prefixes) if isinstance(found, str) else found in codes
    return is_listed and not any(words in str(link) for words in _MISTAKES)


def _code(error: BaseException) -> str | int | None:
    if isinstance(error, sqlite3.Error):
        return getattr(error, "sqlite_errorname", None)
    if type(error).__module__.startswith("psycopg"):
        return sqlstate(error) or (_NO_ANSWER if "OperationalError" in class_names(error) else None)
    is_numbered = "DatabaseError" in class_names(error) and error.args
    return error.args[0] if is_numbered and type(error.args[0]) is int else None
