"""This module puts Flask-SQLAlchemy's `db.session` inside a transactional action's transaction."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Self

import sqlalchemy as sa
from flask import Flask, appcontext_pushed

from skipper_engine import context
from skipper_engine.errors import DefinitionError
from skipper_engine.store import BROKEN, ActionTransaction, Database, Store

_WRITES = re.compile(r"\s*(INSERT|UPDATE|DELETE|REPLACE|MERGE)\b", re.IGNORECASE)
_TORN_DOWN = (
    "A transactional action returned, but an error had left an inner app context, whose teardown "
    "rolled back db.session and so the action's writes. Let the error out, or catch it inside "
    "that context."
)


class SessionTransaction(ActionTransaction):
    """This transaction gives its action one session throughout, whose commits are savepoints."""

    _db: Any
    _orm: Any = None
    # While an inner app context is being torn down, whether an error ended it.
    _inner_failed: bool | None = None
    _lost_writes = False

    @classmethod
    @contextmanager
    def of(cls, db: Any, store: Store) -> Iterator[Self]:
        registry, shared = db.session.registry, None
        if not isinstance(registry.createfunc, _Sessions):
            registry.createfunc = _Sessions(db, registry.createfunc)
        appcontext_pushed.connect(_watch_teardown)
        db.session.remove()  # a receiver of `appcontext_pushed` may have made an ordinary one
        try:
            with cls.on(_database_of(db, store.database), store) as shared:
                shared._db = db
                yield shared
        finally:
            if shared and shared._orm:
                del shared._orm.close
                shared._orm.close()

    def session(self, create: Callable[[], Any]) -> Any:
        self._orm = self._orm or self._adopt(create())
        return self._orm

    def prepare(self) -> None:
        if self._lost_writes:
            raise DefinitionError(_TORN_DOWN)
        if self._orm and self.in_transaction:
            if not self._orm.is_active:
                raise DefinitionError(BROKEN)
            self._orm.commit()
        super().prepare()

    def _adopt(self, session: Any) -> Any:
        choose, roll_back = session.get_bind, session.rollback

        def get_bind(*args: Any, **kwargs: Any) -> Any:
            chosen = choose(*args, **kwargs)
            return self.connection if chosen is self.connection.engine else chosen

        def began(_: Any, transaction: Any, connection: sa.Connection) -> None:
            if connection is not self.connection:
                sa.event.listen(connection, "before_cursor_execute", _refuse_writes)

        def rollback() -> None:
            # A teardown handler means to tidy its own context's session, and this is the action's.
            if self._inner_failed is not False:
                self._lost_writes |= bool(self._inner_failed and session.in_transaction())
                roll_back()

        # Flask-SQLAlchemy's sessions pick their engine themselves, and ignore `bind`.
        session.get_bind = get_bind
        session.join_transaction_mode = "create_savepoint"
        # The end of an inner app context would drop writes that the action counts on.
        session.close = lambda: None
        session.rollback = rollback
        sa.event.listen(session, "after_begin", began)
        return session


class _Sessions:
    """This factory makes `db.session` for each app context, as a task's base class may push one."""

    def __init__(self, db: Any, create: Callable[[], Any]) -> None:
        self._db = db
        self._create = create

    def __call__(self) -> Any:
        if (shared := _current()) and shared._db is self._db:
            return shared.session(self._create)
        return self._create()


class _Teardown:
    """This wrapper notes that an app context is being torn down, and whether by an error.

    Flask's signal comes after the app's handlers, too late to tell who is rolling back.
    """

    def __init__(self, tear_down: Callable[..., None]) -> None:
        self._tear_down = tear_down

    def __call__(self, *args: Any, **kwargs: Any) -> None:
        if (shared := _current()) is None:
            return self._tear_down(*args, **kwargs)
        outer = shared._inner_failed
        shared._inner_failed = any(isinstance(a, BaseException) for a in (*args, *kwargs.values()))
        try:
            self._tear_down(*args, **kwargs)
        finally:
            shared._inner_failed = outer


def _current() -> SessionTransaction | None:
    shared = getattr(context.current(), "transaction", None)
    return shared if isinstance(shared, SessionTransaction) else None


def _watch_teardown(app: Flask, **_: Any) -> None:
    if _current() and not isinstance(app.do_teardown_appcontext, _Teardown):
        vars(app)["do_teardown_appcontext"] = _Teardown(app.do_teardown_appcontext)


def _database_of(db: Any, ours: Database) -> Database:
    """Return the app's database if it is certain to hold Skipper's tables, or else Skipper's."""
    if ours.engine not in db.engines.values():
        for engine in db.engines.values():
            if ours.dialect.is_same(ours.engine.url, engine.url):
                return Database.sharing(engine)
    return ours


def _refuse_writes(_: Any, cursor: Any, sql: str, values: Any, execution: Any, many: bool) -> None:
    if getattr(execution, "is_crud", False) or _WRITES.match(sql):
        raise DefinitionError(
            "A transactional action wrote through db.session to another database than Skipper's, "
            "which can't commit with its checkpoint. Make that write in an ordinary action, or "
            "keep Skipper's tables in that database. In a test, set TESTING and open Harness() "
            "after init_app."
        )
