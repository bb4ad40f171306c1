"""A handle's calls join Flask-SQLAlchemy's `db.session` while that has uncommitted writes."""

import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import Any

import sqlalchemy as sa
from flask import current_app, has_app_context

from skipper_celery import hosts
from skipper_engine.errors import ConfigurationError, DefinitionError
from skipper_engine.logs import log
from skipper_engine.store.callers import Callback, Caller, CallerTransaction
from skipper_engine.store.store import Store

# The attribute under which a session or a connection keeps what its transaction has written.
_STATE = "_skipper_writes"
_NOT_CODE = re.compile(r"""--[^\n]*|/\*.*?\*/|'[^']*'|"[^"]*"|`[^`]*`""", re.DOTALL)
_WRITE = re.compile(
    r"\s*(INSERT|UPDATE|DELETE|REPLACE|MERGE|TRUNCATE|CALL|COPY|LOAD|DO)\b"
    r"|\s*WITH\b.*[()]\s*(INSERT|UPDATE|DELETE|MERGE)\s",
    re.IGNORECASE | re.DOTALL,
)
_SELECT = re.compile(r"\s*SELECT\b", re.IGNORECASE)
_SAVEPOINT = re.compile(r"(ROLLBACK TO )?SAVEPOINT (\S+)")
_MOST_NAMED = 5
_dropped_in_action: ContextVar[list[str] | None] = ContextVar("skipper_dropped", default=None)


class _Writes:
    """What one connection has written in a session's transaction, less what savepoints undid."""

    def __init__(self, connection: sa.Connection) -> None:
        self.clear()
        sa.event.listen(connection, "after_cursor_execute", self._executed)

    def clear(self) -> None:
        self.any = False
        self.runs: list[str] = []
        self._savepoints: dict[str, tuple[bool, int]] = {}

    def _executed(self, _: Any, cursor: Any, sql: str, values: Any, run: Any, many: bool) -> None:
        if savepoint := _SAVEPOINT.match(sql):
            is_rollback, name = savepoint.groups()
            if not is_rollback:
                self._savepoints[name] = self.any, len(self.runs)
            elif name in self._savepoints:
                self.any, kept = self._savepoints[name]
                del self.runs[kept:]
        elif not self.any and not _SELECT.match(sql):
            self.any = getattr(run, "is_crud", False) or bool(_WRITE.match(_NOT_CODE.sub(" ", sql)))


class _Transaction:
    """A session's outermost transaction."""

    def __init__(self) -> None:
        self.writes: list[_Writes] = []
        self.callers: dict[Store, _Joined] = {}
        # The app has committed it or rolled it back, and not just left it to be closed.
        self.is_decided = False

    @property
    def runs(self) -> list[str]:
        return [id for writes in self.writes for id in writes.runs]


class _Joined(CallerTransaction):
    def __init__(self, store: Store, session: Any, connection: sa.Connection) -> None:
        super().__init__(store, connection)
        self._session = session  # so that workers are woken after the commit, and not before
        self.writes: _Writes = vars(connection)[_STATE]

    def wrote(self, ids: Collection[str], on_commit: Callback | None) -> None:
        super().wrote(ids, on_commit)
        self.writes.any = True
        self.writes.runs += ids

    def holds_back(self, id: str) -> bool:
        return id in self.writes.runs


@cache
def watch() -> None:
    """Have Flask-SQLAlchemy's sessions keep track of their writes, which SQLAlchemy doesn't."""
    try:
        from flask_sqlalchemy.session import Session
    except ImportError:
        return
    sa.event.listen(Session, "after_begin", _began)
    sa.event.listen(Session, "after_commit", _decided)
    sa.event.listen(Session, "after_rollback", _decided)
    sa.event.listen(Session, "after_transaction_end", _ended)


def join(store: Store) -> Caller | None:
    """The session's transaction, if it has uncommitted writes and reaches the store's tables."""
    if not are_uncommitted():
        return None
    session, engines = _session(), current_app.extensions["sqlalchemy"].engines.values()
    engine = next((one for one in engines if hosts.is_on(store, one.engine)), None)
    if engine is None:
        return None
    # A transactional action's session puts its own connection in the place of the engine.
    connection = session.connection(bind_arguments={"bind": session.get_bind(bind=engine)})
    _began(session, None, connection)  # in case the transaction is older than init_app
    try:
        caller = vars(session)[_STATE].callers[store] = _Joined(store, session, connection)
    except ConfigurationError:
        return None  # the engine is in autocommit mode, so there is no transaction to join
    return caller


def joined(store: Store) -> Caller | None:
    """The session's transaction, if it holds writes to runs that only it can see."""
    transaction = _transaction()
    caller = transaction.callers.get(store) if transaction else None
    return caller if caller and caller.writes.runs else None


def are_uncommitted() -> bool:
    session = _session()
    if session is None:
        return False
    if (transaction := _transaction()) and any(writes.any for writes in transaction.writes):
        return True
    if session.new or session.deleted or CallerTransaction.open_in(session):
        return True
    return any(map(session.is_modified, session.dirty))


@contextmanager
def none_dropped() -> Iterator[None]:
    """Surrounds an action, which must not count as done if it has lost a start or a signal."""
    dropped: list[str] = []
    token = _dropped_in_action.set(dropped)
    try:
        yield
    finally:
        _dropped_in_action.reset(token)
    if dropped:
        raise DefinitionError(
            "An action returned without committing db.session, which dropped its writes and what "
            f"it sent to {_named(dropped)}. Call db.session.commit() in it, or make it "
            "transactional=True."
        )


def _session() -> Any:
    """The app context's session, if it has one that can be used. This never creates one."""
    db = current_app.extensions.get("sqlalchemy") if has_app_context() else None
    session = db.session() if db and db.session.registry.has() else None
    # It is inactive after a failed flush, and in the app's `after_commit` listeners.
    return session if session is not None and session.is_active else None


def _transaction() -> _Transaction | None:
    session = _session()
    return None if session is None else vars(session).get(_STATE)


def _began(session: Any, _: Any, connection: sa.Connection) -> None:
    transaction = vars(session).setdefault(_STATE, _Transaction())
    writes = vars(connection)[_STATE] = vars(connection).get(_STATE) or _Writes(connection)
    if writes not in transaction.writes:  # each savepoint begins on the connection again
        writes.clear()
        transaction.writes.append(writes)


def _decided(session: Any) -> None:
    if (transaction := vars(session).get(_STATE)) and not session.in_nested_transaction():
        transaction.is_decided = True


def _ended(session: Any, ended: Any) -> None:
    transaction = vars(session).pop(_STATE, None) if ended.parent is None else None
    if not transaction or not transaction.runs or transaction.is_decided:
        return
    if (dropped := _dropped_in_action.get()) is not None:
        dropped += transaction.runs
    else:
        log.warning(
            "db.session was closed without a commit, so what was sent to %s is dropped with its "
            "other writes. To keep them, call db.session.commit() after the start or the signal.",
            _named(transaction.runs),
        )


def _named(ids: list[str]) -> str:
    names = [*map(repr, dict.fromkeys(ids))]
    more = f" and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
    return f"the run{'s' * (len(names) > 1)} {', '.join(names[:_MOST_NAMED])}{more}"
