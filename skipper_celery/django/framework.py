"""This module gives Skipper Django's database and transactions, and tends its connections."""

import os
import threading
from collections.abc import Callable, Coroutine, Iterator
from contextlib import contextmanager, nullcontext, suppress
from typing import Any, TypeVar
from weakref import WeakSet

from asgiref.sync import SyncToAsync, async_to_sync, sync_to_async
from django import db
from django.core.cache import caches
from django.db import connections
from django.utils import timezone, translation

from skipper_celery.django import aliases, bugs, dead_connections, under_test
from skipper_celery.django.action_atomic import ActionAtomic
from skipper_celery.django.atomic import Atomic
from skipper_celery.django.pool import own_pool
from skipper_celery.django.shared_connection import DjangosConnection, is_in_transaction
from skipper_celery.django.under_test import DatabaseUnderTest
from skipper_celery.frameworks import Framework
from skipper_engine import event_loop
from skipper_engine.clock import ACTION_THREAD
from skipper_engine.definitions import Again
from skipper_engine.errors import ConfigurationError
from skipper_engine.host import Engine
from skipper_engine.store import Caller, Database

T = TypeVar("T")


class DjangoFramework(Framework):
    """This is the framework of a process that has "skipper_celery.django" installed."""

    def __init__(self) -> None:
        self._real_name = aliases.database_name()
        self._pools: WeakSet[Database] = WeakSet()
        self._borrowed: dict[object, DjangosConnection] = {}

    def database(self) -> Database:
        if self._is_under_test():
            return self._connection()
        if under_test.is_running_tests():
            # A runner only swaps the databases that tests ask for, and can't guard a pool of ours.
            raise ConfigurationError(
                f"Tests are running, but {aliases.alias()!r} has no test database, and Skipper "
                "won't use the real one. Use skipper_celery.testing.Harness, or a TestCase with "
                "that alias in its `databases`, or pytest's django_db mark."
            )
        pool = own_pool(aliases.current())
        self._pools.add(pool)
        return pool

    def test_database(self) -> Database | None:
        is_usable = self._is_under_test() and under_test.may_use_database()
        return self._connection() if is_usable else None

    def stamp(self) -> object:
        return aliases.database_name(), self._is_under_test(), under_test.is_running_tests()

    def migrate(self, has_own_database: bool) -> None:
        # The harness takes the test database even then.
        if not has_own_database or self._is_under_test():
            self._connection().create_tables()

    def caller(self, engine: Engine) -> Caller | None:
        database = self._connection_to(engine.store.database)
        return Atomic(database, engine) if database else None

    @contextmanager
    def transaction(self, engine: Engine) -> Iterator[Caller]:
        database = self._connection_to(engine.store.database)
        if database is None:
            raise ConfigurationError(
                "A transactional action needs Skipper's tables in Django's database. Remove "
                "database_url; in a test, allow database access."
            )
        if engine.store.database in self._pools and is_in_transaction(aliases.current()):
            raise ConfigurationError(
                "A transactional action must commit, but Django's connection is already in a "
                "transaction. Don't run workflows inside atomic(), or with AUTOCOMMIT off."
            )
        shared = ActionAtomic(database, engine)
        with shared.opened():
            yield shared

    @contextmanager
    def around_action(self) -> Iterator[None]:
        dead_connections.close_dead_connections()
        shield = under_test.as_if_committing() if self._is_under_test() else nullcontext()
        try:
            with super().around_action(), shield:
                try:
                    yield
                except (db.OperationalError, db.InterfaceError, db.InternalError) as error:
                    if dead_connections.recover_from(error):
                        raise Again(error) from error
                    raise
        finally:
            if threading.current_thread().name == ACTION_THREAD:
                connections.close_all()

    def is_bug(self, error: Exception) -> bool:
        return bugs.is_djangos(error) or super().is_bug(error)

    def before_turn(self) -> None:
        # Django keeps a cache's client in the context, so each action would connect anew.
        with suppress(Exception):  # a cache that can't be set up fails the code that uses it
            caches.all()

    def for_another_thread(self, fn: Callable[..., T]) -> Callable[..., T]:
        # Django's language and time zone belong to a thread, whatever context it is given.
        language, zone = translation.get_language(), timezone.get_current_timezone()
        moved: Callable[..., T] = translation.override(language)(timezone.override(zone)(fn))
        return moved

    def run_coroutine(self, coroutine: Coroutine[Any, Any, Any], in_a_transaction: bool) -> Any:
        if event_loop.running_loop() or event_loop.is_green():
            return super().run_coroutine(coroutine, in_a_transaction)
        # This way the ORM's calls come back to this thread, and so to its transaction. asgiref
        # runs the coroutine on the loop that it takes for this thread's caller.
        here, running = vars(SyncToAsync.threadlocal), event_loop.Running(coroutine)
        before = here.copy()
        here.update(main_event_loop=event_loop.shared_loop(), main_event_loop_pid=os.getpid())
        try:
            return async_to_sync(running.to_its_end)()
        finally:
            running.cancel()  # which does nothing unless the wait was interrupted
            here.clear()
            here.update(before)

    async def in_thread(self, work: Callable[[], T]) -> T:
        return await sync_to_async(work)()

    def _is_under_test(self) -> bool:
        return aliases.alias() in connections and under_test.is_test_database(self._real_name)

    def _connection_to(self, database: Database) -> DjangosConnection | None:
        if isinstance(database, DatabaseUnderTest):
            return database
        return self._connection() if database in self._pools else None

    def _connection(self) -> DjangosConnection:
        stamp = self.stamp()
        if stamp not in self._borrowed:
            kind = DatabaseUnderTest if self._is_under_test() else DjangosConnection
            self._borrowed[stamp] = kind()
        if isinstance(borrowed := self._borrowed[stamp], DatabaseUnderTest):
            borrowed.follow_flushes()
        return borrowed
