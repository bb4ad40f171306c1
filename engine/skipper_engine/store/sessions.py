"""Asks a server about its sessions, to tell a slow statement from a silent connection."""

from collections.abc import Sequence
from enum import IntEnum
from typing import Any, NamedTuple

import sqlalchemy as sa

# A session that has been idle for this long is not working for anyone who waits.
IDLE_SECONDS = 3
# How far the server's account of a statement's age may be from ours. MySQL's is in whole seconds.
_SLACK_SECONDS = 1.5

_ON_POSTGRESQL = """
    SELECT pid, state, wait_event_type = 'Client', extract(epoch FROM now() - state_change),
        extract(epoch FROM now() - query_start), extract(epoch FROM now() - xact_start)
    FROM pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid()
"""
_ON_MYSQL = "SELECT id, command, state, time FROM information_schema.processlist"
_MYSQL_TRANSFERS = (
    "Writing to net",
    "Reading from net",
    "Sending to client",
    "Receiving from client",
)


class Activity(IntEnum):
    """What a session is doing, as its server tells it."""

    IDLE = 0
    # It waits to send or to receive, which it does on a slow line and on a silent one alike.
    TRANSFERRING = 1
    WORKING = 2


class Session(NamedTuple):
    """One session of the server, and for how many seconds it has been at its work."""

    id: int
    activity: Activity
    statement_age: float
    transaction_age: float


class Sessions:
    """The server's sessions at one moment, read through a connection in autocommit mode."""

    def __init__(self, connection: sa.Connection) -> None:
        self._connection = connection
        self._on_postgresql = connection.dialect.name == "postgresql"
        self._all = self._read_postgresql() if self._on_postgresql else self._read_mysql()

    def activity(self, id: int, age: float) -> Activity:
        """Says what the server is doing for a call that began `age` seconds ago in that session."""
        own = self._own(id)
        if own and (own.activity or self._on_postgresql):
            return own.activity
        # A pooler makes its ids up, so any session whose times fit may be this call's. MySQL's
        # ids are small numbers, which another session may have by chance.
        fitting = (
            session.activity
            for session in self._all
            if session.transaction_age >= age - _SLACK_SECONDS
            and session.statement_age <= age + _SLACK_SECONDS
        )
        return max(fitting, default=Activity.IDLE)

    def end(self, id: int, age: float) -> None:
        """Free the locks of a transaction that nobody can reach, where its session is certain."""
        own = self._own(id) if self._on_postgresql else None
        # After a failover another session may have the id, but hardly so old a transaction too.
        if own and own.transaction_age >= age - _SLACK_SECONDS:
            self._as_the_login(f"SELECT pg_terminate_backend({own.id:d})")

    def _own(self, id: int) -> Session | None:
        return next((session for session in self._all if session.id == id), None)

    def _read_postgresql(self) -> list[Session]:
        return [
            Session(
                id,
                _activity((state or "").startswith("idle"), is_transfer, float(since or 0)),
                float(statement_age or 0),
                float(transaction_age or 0),
            )
            for id, state, is_transfer, since, statement_age, transaction_age in (
                self._as_the_login(_ON_POSTGRESQL)
            )
        ]

    def _read_mysql(self) -> list[Session]:
        rows: Sequence[Any] = self._connection.exec_driver_sql(_ON_MYSQL).all()
        return [
            Session(
                id,
                _activity(command == "Sleep", state in _MYSQL_TRANSFERS, since),
                since,
                0 if command == "Sleep" else since,
            )
            for id, command, state, since in rows
        ]

    def _as_the_login(self, query: str) -> Sequence[Any]:
        """Runs a query as the role that logged in, whose sessions an assumed role can't see."""
        self._connection.exec_driver_sql("BEGIN; SET LOCAL ROLE NONE")
        rows = self._connection.exec_driver_sql(query).all()
        self._connection.exec_driver_sql("COMMIT")
        return rows


def _activity(is_idle: bool, is_transfer: bool, since: float) -> Activity:
    if is_idle:  # a call may have many statements, and MySQL rounds down to whole seconds
        return Activity.WORKING if since < IDLE_SECONDS - 1 else Activity.IDLE
    return Activity.TRANSFERRING if is_transfer else Activity.WORKING
