"""Runs a transactional action in a transaction that only Skipper may end."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, Self

import sqlalchemy as sa

from skipper_engine.errors import DefinitionError
from skipper_engine.store import conflicts, outages
from skipper_engine.store.app_transactions import Callback, CallerTransaction
from skipper_engine.store.database import Database
from skipper_engine.store.rows import Run
from skipper_engine.store.store import Store

_WATCH = "_skipper_watch"
_ENDED = (
    "A transactional action tried to commit or roll back sk.connection(), but its writes and its "
    "checkpoint must be one commit. Leave that to Skipper: return to commit, raise to roll back."
)
BROKEN = (
    "A transactional action returned, but its transaction had been ended: by a database error "
    "that it caught, or by SQL that commits. Let the error out, or catch it around begin_nested()."
)


class ActionTransaction(CallerTransaction):
    """A transaction that holds an action's own writes and its checkpoint, so both commit as one."""

    def __init__(self, store: Store, connection: sa.Connection) -> None:
        super().__init__(store, connection)
        self._dialect = store.database.dialect
        self._is_sealed = False
        self._to_lock: Run | None = None
        self.committing: list[Callback] = []
        self._hooks(self)
        # Before the commit, so that nothing is written without its checkpoint.
        sa.event.listen(connection, "commit", self._refuse)
        sa.event.listen(connection, "begin", self._refuse)

    @classmethod
    @contextmanager
    def on(cls, database: Database, store: Store) -> Iterator[Self]:
        """Opens the transaction, and commits it on the way out unless there is an error."""
        with database.connection_for_users() as connection:
            shared = cls(store, connection)
            with _watching_statements(database, connection):
                yield shared
            with database.connections.watching(connection):
                connection.commit()
        for callback in shared.committing:
            callback(True)

    def lock(self, run: Run) -> None:
        self._to_lock = run
        sa.event.listen(self.connection, "before_cursor_execute", self._lock_first)

    def prepare(self) -> None:
        if not self.in_transaction:
            raise DefinitionError(_ENDED)
        # On MySQL a deadlock undoes the earlier writes, and lets later ones commit without them.
        try:
            self._is_sealed = self._dialect.seal_action(self.connection)
        except sa.exc.DBAPIError as error:
            if outages.is_outage(error) or conflicts.is_conflict(error):
                raise
        if not self._is_sealed:
            raise DefinitionError(BROKEN)

    def _refuse(self, _: sa.Connection) -> None:
        if not self._is_sealed:
            raise DefinitionError(_ENDED)

    def _lock_first(self, _: sa.Connection, cursor: Any, statement: str, *more: Any) -> None:
        # No sooner, because SET TRANSACTION has to come before any query.
        if self._to_lock and statement.lstrip()[:4].upper() != "SET ":
            run, self._to_lock = self._to_lock, None
            super().lock(run)


@contextmanager
def _watching_statements(database: Database, connection: sa.Connection) -> Iterator[None]:
    """Has the watchdog watch each statement, but not the action's own time between them."""
    with ExitStack() as watch:

        def begin(*_: Any) -> None:
            watch.close()
            watch.enter_context(database.connections.watching(connection, is_users=True))

        vars(connection)[_WATCH] = watch
        sa.event.listen(connection, "before_cursor_execute", begin)
        sa.event.listen(connection, "after_cursor_execute", lambda *_: watch.close())
        if not sa.event.contains(connection.engine, "handle_error", _end_the_watch):
            sa.event.listen(connection.engine, "handle_error", _end_the_watch)
        yield


def _end_the_watch(failure: sa.engine.ExceptionContext) -> None:
    if watch := getattr(failure.connection, _WATCH, None):
        watch.close()
