"""This module runs the store on this thread's Django connection, and so in its transaction."""

import time
from contextlib import closing, nullcontext
from typing import Any, TypeVar

import sqlalchemy as sa
from django import db
from django.db import transaction

from skipper_celery.django import aliases, dead_connections, pool, timeouts
from skipper_celery.django.cursors import borrowing_engine
from skipper_engine.errors import ConfigurationError, SkipperError, StoreUnavailable
from skipper_engine.store import (
    RETRY_SECONDS,
    TRIES,
    Database,
    Work,
    as_store_error,
    dialect_of,
    is_conflict,
    is_lock_timeout,
    migrate,
)

T = TypeVar("T")


def is_in_transaction(wrapper: Any) -> bool:
    """Whether it is in atomic() or has autocommit off. Unlike Django's, this never connects."""
    if wrapper.connection is None:
        return bool(wrapper.in_atomic_block or not wrapper.settings_dict["AUTOCOMMIT"])
    return bool(wrapper.in_atomic_block or not wrapper.autocommit)


class DjangosConnection(Database):
    """This database borrows the calling thread's Django connection for each piece of work."""

    in_callers_hands = True

    def __init__(self) -> None:
        self.engine = borrowing_engine()
        self.dialect = dialect_of(self.engine.url)
        self.is_ready = False

    def statement(self, work: Work[T]) -> T:
        self.ensure_tables()
        return self._run(work, atomic=False)

    def transaction(self, work: Work[T]) -> T:
        self.ensure_tables()
        return self._run(work, atomic=True)

    def ensure_tables(self) -> None:
        if not self.is_ready and not self._has_tables():
            if is_in_transaction(aliases.current()):
                raise ConfigurationError("Skipper's tables are missing. Run manage.py migrate.")
            self.create_tables()
        self.is_ready = True

    def create_tables(self) -> None:
        with closing(pool.own_pool(aliases.current())) as own:
            own.ensure_tables()

    def close(self) -> None:
        pass

    def drop_stale_connections(self, error: BaseException) -> None:
        """Do nothing, because Django's connections are checked around each action."""

    def _has_tables(self) -> bool:
        if self.dialect.has_row_locks:
            return self._run(migrate.is_current, atomic=False)
        # A SQLite transaction that has read can no longer wait for the write lock.
        with closing(pool.own_pool(aliases.current())) as own:
            return own._run(migrate.is_current, atomic=False)

    def _run(self, work: Work[T], atomic: bool) -> T:
        wrapper = aliases.current()
        if is_in_transaction(wrapper):
            return self._join(wrapper, work)
        tries, began = TRIES, time.monotonic()
        while True:
            committing = False
            try:
                timeouts.connect(wrapper)
                block = transaction.atomic(wrapper.alias) if atomic else nullcontext()
                with timeouts.watching(wrapper), block:
                    result = self._execute(wrapper, work)
                    committing = atomic
                return result
            except db.Error as error:
                is_passing = dead_connections.recover_from(error) or is_conflict(error)
                tries -= 1
                if is_lock_timeout(error):  # the wait for a held row goes on
                    tries, began, is_passing = TRIES, time.monotonic(), True
                may_retry = is_passing and tries and time.monotonic() - began < RETRY_SECONDS
                # A commit that gave no answer may have taken effect, so it is never repeated.
                if committing or not may_retry:
                    raise as_store_error(error) from error

    def _join(self, wrapper: Any, work: Work[T]) -> T:
        """Do the work in the transaction of the caller, who expects Django's errors."""
        wrapper.validate_no_broken_transaction()
        try:
            timeouts.connect(wrapper)
            with timeouts.watching(wrapper, raises=True):
                return self._execute(wrapper, work)
        except BaseException as error:
            # A refusal comes before any write, so no savepoint is needed.
            is_a_refusal = isinstance(error, SkipperError) and not isinstance(
                error, StoreUnavailable
            )
            if wrapper.in_atomic_block and not is_a_refusal:
                wrapper.needs_rollback = True  # half of a signal must never be committed
            raise

    def _execute(self, wrapper: Any, work: Work[T]) -> T:
        with wrapper.wrap_database_errors:
            try:
                with self.engine.connect() as connection:
                    return work(connection)
            except sa.exc.StatementError as error:
                raise error.orig or error from None
