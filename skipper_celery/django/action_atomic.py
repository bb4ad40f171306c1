"""A transactional action runs in a Django `atomic()`, which also writes its checkpoint."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from django import db
from django.db import transaction

from skipper_celery.django import aliases, other_aliases, timeouts
from skipper_celery.django.atomic import Atomic
from skipper_engine.errors import DefinitionError
from skipper_engine.store import BEFORE_A_CHECKPOINT, Run, is_conflict, is_outage, sqlstate

_IN_ERROR = 3  # libpq's status of a transaction that can only be rolled back
_NO_SUCH_SAVEPOINT = ("3B001", "25P01", 1305)  # with psycopg 3, with psycopg2, and on MySQL
_ENDED = (
    "A transactional action's transaction was ended: by a database error that it caught, or by SQL "
    "that commits, whose earlier writes stay. Leave the commit to Skipper, and let the error out."
)


class ActionAtomic(Atomic):
    """This transaction commits an action's writes with its checkpoint, or refuses to."""

    _to_lock: Run | None = None
    _has_begun = False
    _savepoint: str | None = None

    @contextmanager
    def opened(self) -> Iterator[None]:
        wrapper = self.connection
        timeouts.connect(wrapper)
        with (
            timeouts.watching_the_end(wrapper),
            transaction.atomic(wrapper.alias),
            aliases.intercepting(wrapper, self._before_query),
            other_aliases.read_only(),
        ):
            try:
                yield
            except Exception as error:
                # After a commit, a retry would repeat the writes and a failure would leave them.
                if self._was_ended_before(error):
                    raise DefinitionError(_ENDED) from error
                raise

    def lock(self, run: Run) -> None:
        self._to_lock = run

    def prepare(self) -> None:
        if self.connection.needs_rollback or self._is_in_error():
            raise DefinitionError(
                "A transactional action returned, but its transaction is marked for rollback, or "
                "was ended. Let the database error out, or catch it around an inner atomic()."
            )
        if self._has_lost_savepoint(self.connection.ops.savepoint_commit_sql):
            raise DefinitionError(_ENDED)
        if self.connection.vendor == "postgresql":
            # The checkpoint locks the run's row, which a worker that froze now would keep.
            with self.connection.cursor() as cursor:
                cursor.execute(f"SELECT {BEFORE_A_CHECKPOINT}")

    def _before_query(self, execute: Callable[..., Any], sql: Any, *more: Any) -> Any:
        # No sooner, because SET TRANSACTION has to come before any query.
        if not self._has_begun and str(sql).lstrip()[:4].upper() != "SET ":
            self._has_begun = True
            if self._to_lock:
                super().lock(self._to_lock)
            self._savepoint = self.connection.savepoint()
        with timeouts.watching(self.connection, is_users=True):
            return execute(sql, *more)

    def _is_in_error(self) -> bool:
        """Ask PostgreSQL, since Django only marks a transaction for errors of its own writes."""
        wrapper = self.connection
        is_postgresql = wrapper.vendor == "postgresql"
        return bool(is_postgresql and wrapper.connection.info.transaction_status == _IN_ERROR)

    def _was_ended_before(self, error: Exception) -> bool:
        is_mysqls_outage = self.connection.vendor == "mysql" and is_outage(error)
        if not (is_conflict(error) or is_mysqls_outage):  # on MySQL, these end it too
            with suppress(db.Error):  # the action's own error says more
                return self._has_lost_savepoint(self.connection.ops.savepoint_rollback_sql)
        return False

    def _has_lost_savepoint(self, sql_for: Callable[[str], str]) -> bool:
        """Whether the transaction ended: at a COMMIT, or on MySQL at DDL or a deadlock."""
        savepoint, self._savepoint = self._savepoint, None
        if savepoint is None:
            return False
        try:
            # Below Django's wrapper, which sends nothing once it has marked the transaction.
            wrapper = self.connection
            with (
                timeouts.watching(wrapper),
                wrapper.wrap_database_errors,
                wrapper.cursor() as cursor,
            ):
                cursor.cursor.execute(sql_for(savepoint))
        except db.DatabaseError as error:
            codes = (sqlstate(error.__cause__), *error.args[:1])
            if any(c in _NO_SUCH_SAVEPOINT for c in codes) or "no such savepoint" in str(error):
                return True
            raise
        return False
