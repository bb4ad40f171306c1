"""This module gives actions a Flask app context, and Skipper Flask-SQLAlchemy's database."""

import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any, TypeVar

import sqlalchemy as sa
from flask import Flask, current_app, has_app_context

from skipper_celery.flask import session_writes
from skipper_celery.flask.action_session import SessionTransaction
from skipper_celery.frameworks import Framework
from skipper_engine.definitions import WRITES_NEED_A_COMMIT
from skipper_engine.errors import ConfigurationError
from skipper_engine.host import Engine
from skipper_engine.store import Caller, Database, erase, in_memory, schema

T = TypeVar("T")

# Starts the namespace of each harness of this process.
_HARNESS = f"harness-{uuid.uuid4().hex}-"


class FlaskFramework(Framework):
    """This class gives a Skipper the settings, the context and the database of one Flask app.

    `Skipper.init_app` makes one, so an app has no need to.
    """

    def __init__(self, app: Flask) -> None:
        if not isinstance(app, Flask):
            raise ConfigurationError(f"init_app takes the Flask app, not {app!r}.")
        self._app = app
        session_writes.watch()

    def settings(self) -> dict[str, Any]:
        return self._app.config.get_namespace("SKIPPER_")

    def database(self) -> Database | None:
        if self._db is None:
            return None
        # The end of another context would close a db.session that the whole thread shares.
        with nullcontext() if self.is_current() else self._app.app_context():
            engine = self._db.engines.get(None)
        return engine and Database.sharing(engine)

    def test_database(self) -> Database | None:
        database = self.database()
        if database is None or not (self._app.testing or in_memory(database.engine.url)):
            return None
        if not sa.event.contains(self._db.metadata, "after_drop", _forget_runs):
            sa.event.listen(self._db.metadata, "after_drop", _forget_runs)
        # Now, because on SQLite the test may hold the write lock by the time they are needed.
        database.ensure_tables()
        return database

    def test_namespace(self, database: Database) -> str | None:
        # TESTING proves nothing: it is often set on an app that still has its real database.
        url, apps = database.engine.url, self.database()
        if in_memory(url) or apps is None:
            return None
        is_the_apps = database.engine is apps.engine or apps.dialect.is_same(apps.engine.url, url)
        return _HARNESS + uuid.uuid4().hex if is_the_apps else None

    def is_current(self) -> bool:
        return has_app_context() and current_app.extensions is self._app.extensions

    def replaces(self, earlier: Framework) -> bool:
        is_same_factory = (
            isinstance(earlier, FlaskFramework) and earlier._app.name == self._app.name
        )
        return is_same_factory and self._app.testing

    def caller(self, engine: Engine) -> Caller | None:
        return session_writes.joined(engine.store)

    def join(self, engine: Engine) -> Caller | None:
        return session_writes.join(engine.store)

    async def in_thread(self, work: Callable[[], T]) -> T:
        # The work may join db.session, which two threads must not use at once.
        return work() if session_writes.are_uncommitted() else await super().in_thread(work)

    @contextmanager
    def around_action(self) -> Iterator[None]:
        token = WRITES_NEED_A_COMMIT.set(True)
        try:
            # A context of its own, so that each attempt has a fresh `g` and a fresh session.
            with super().around_action(), session_writes.none_dropped(), self._app.app_context():
                yield
        finally:
            WRITES_NEED_A_COMMIT.reset(token)

    @contextmanager
    def transaction(self, engine: Engine) -> Iterator[Caller]:
        if self._db is None:
            opened = super().transaction(engine)
        else:
            opened = SessionTransaction.of(self._db, engine.store)
        with opened as shared:
            yield shared

    @property
    def _db(self) -> Any:
        return self._app.extensions.get("sqlalchemy")


def _forget_runs(_: sa.MetaData, connection: sa.Connection, **more: Any) -> None:
    """Delete the tests' runs, and no others, when `db.drop_all()` is called."""
    if sa.inspect(connection).has_table(schema.runs.name):
        prefix = "" if in_memory(connection.engine.url) else _HARNESS
        erase(connection, lambda namespace: namespace.startswith(prefix))
