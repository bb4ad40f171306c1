"""This module runs the store on Django's test database.

Everything goes through Django's connection there: a second one would not see a TestCase's writes,
and would keep the database from being dropped.
"""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import sqlalchemy as sa
from django import db
from django.core.exceptions import SynchronousOnlyOperation
from django.db import transaction

from skipper_celery.django import aliases
from skipper_celery.django.shared_connection import DjangosConnection
from skipper_engine.store import Work, migrate, schema

T = TypeVar("T")


def is_running_tests() -> bool:
    # Django's runner and pytest-django both set this, and there is no public sign.
    state = getattr(sys.modules.get("django.test.utils"), "_TestState", None)
    return hasattr(state, "saved_data")


def is_test_database(real_name: object) -> bool:
    """Whether tests have swapped the database. A new name is no proof: apps may switch too."""
    wrapper = aliases.current()
    if wrapper.vendor not in aliases.VENDORS:
        return False
    if wrapper.vendor == "sqlite" and wrapper.is_in_memory_db():
        return True
    name, test_name = wrapper.settings_dict["NAME"], wrapper.settings_dict["TEST"].get("NAME")
    return is_running_tests() and (name != real_name or name == test_name)


def may_use_database() -> bool:
    try:
        aliases.current().cursor().close()
    except (AssertionError, RuntimeError):  # from SimpleTestCase, and from pytest-django
        return False
    except SynchronousOnlyOperation:
        pass
    return True


@contextmanager
def as_if_committing() -> Iterator[None]:
    """Keep a failed query from breaking a TestCase's transaction, which a worker wouldn't have."""
    wrapper = aliases.current()
    if not wrapper.in_atomic_block:
        yield
        return
    savepoint = wrapper.savepoint()
    try:
        yield
    except Exception as error:
        if wrapper.needs_rollback or isinstance(error, db.Error):
            wrapper.needs_rollback = False
            wrapper.savepoint_rollback(savepoint)
        raise
    finally:
        if not wrapper.needs_rollback:
            wrapper.savepoint_commit(savepoint)


class DatabaseUnderTest(DjangosConnection):
    """This database does all of the engine's work on the test's own connection."""

    def transaction(self, work: Work[T]) -> T:
        # The engine's own writes come this way too, and those may be refused halfway.
        with transaction.atomic(aliases.alias()):
            return super().transaction(work)

    def create_tables(self) -> None:
        self._run(migrate.upgrade, atomic=False)

    def follow_flushes(self) -> None:
        """Have TransactionTestCase empty these tables too, though they have no models.

        No signal would do: it holds back post_migrate for serialized_rollback and available_apps.
        """
        operations = aliases.current().ops
        name, flush = aliases.database_name(), type(operations).execute_sql_flush

        def flush_all(statements: Any) -> None:
            flush(operations, statements)
            if aliases.database_name() == name:  # the real one is back after the tests
                self.transaction(_empty)

        operations.execute_sql_flush = flush_all

    def _has_tables(self) -> bool:
        return self._run(migrate.is_current, atomic=False)


def _empty(connection: sa.Connection) -> None:
    for table in schema.metadata.tables.values():
        connection.execute(table.delete())
