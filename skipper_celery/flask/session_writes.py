"""A handle's calls join Flask-SQLAlchemy's `db.session` while that has uncommitted writes."""

import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from importlib.util import find_spec
from typing import Any

import sqlalchemy as sa
from flask import current_app, has_app_context
from sqlalchemy import orm

from skipper_celery import hosts
from skipper_engine.errors import ConfigurationError, DefinitionError
from skipper_engine.logs import log
from skipper_engine.store import BYSTANDERS, Callback, Caller, CallerTransaction, Store

# The attribute under which a session or a connection keeps what its transaction has written.
_STATE = "_skipper_writes"
# The attribute that marks a session which a call has joined, and whose endings are followed.
_WATCHED = "_skipper_watched"
_NOT_CODE = re.compile(r"""--[^\n]*|/\*.*?\*/|'[^']*'|"[^"]*"|`[^`]*`""", re.DOTALL)
_WRITE = re.compile(
    r"\s*(INSERT|UPDATE|DELETE|REPLACE|MERGE|TRUNCATE|CALL|COPY|LOAD|DO)\b"
    r"|\s*WITH\b.*[()]\s*(INSERT|UPDATE|DELETE|MERGE)\s",
    re.IGNORECASE | re.DOTALL,
)
_READS = ("SELECT", "select")
_SAVEPOINT = re.compile(r"(ROLLBACK TO )?SAVEPOINT (\S+)")
_MOST_NAMED = 5
_dropped_in_action: ContextVar[list[str] | None] = ContextVar("skipper_dropped", default=None)


class _Writes:
    """This records what one connection wrote in a session's transaction, less what was undone."""

    # The execution of the first statement that wrote, or else Skipper's caller if that did.
    first: object = None

    def __init__(self) -> None:
        self.runs: list[str] = []
        self._savepoints: dict[str, tuple[object, int]] = {}

    def note(self, sql: str, execution: Any) -> None:
        if savepoint := _SAVEPOINT.match(sql):
            is_rollback, name = savepoint.groups()
            if not is_rollback:
                self._savepoints[name] = self.first, len(self.runs)
            elif name in self._savepoints:
                self.first, kept = self._savepoints[name]
                del self.runs[kept:]
        elif self.first is None and (execution.is_crud or _WRITE.match(_NOT_CODE.sub(" ", sql))):
            self.first = execution


class _Transaction:
    """This records the writes and the joined callers of a session's outermost transaction."""

    def __init__(self) -> None:
        self.connections: dict[sa.Connection, _Writes] = {}
        self.callers: dict[Store, _Joined] = {}
        # The app has committed it or rolled it back, and not just left it to be closed.
        self.is_decided = False

    @property
    def runs(self) -> list[str]:
        return [id for writes in self.connections.values() for id in writes.runs]


class _Joined(CallerTransaction):
    def __init__(self, store: Store, session: Any, connection: sa.Connection) -> None:
        super().__init__(store, connection)
        self._session = session  # so that workers are woken after the commit, and not before
        self.writes: _Writes = vars(session)[_STATE].connections[connection]

    def wrote(self, ids: Collection[str], on_commit: Callback | None) -> None:
        super().wrote(ids, on_commit)
        self.writes.first = self.writes.first or self
        self.writes.runs += ids

    def holds_back(self, id: str) -> bool:
        return id in self.writes.runs


@cache
def watch() -> None:
    """Have sessions keep track of their writes, which SQLAlchemy doesn't."""
    if not find_spec("flask_sqlalchemy"):
        return
    # Sessions of every class, because tests often put one of their own in db.session.
    sa.event.listen(orm.Session, "after_begin", _began)
    sa.event.listen(orm.Session, "after_transaction_end", _ended)
    # These are the dialect's events. Those of a connection would slow each of its transactions.
    for event in ("do_execute", "do_executemany", "do_execute_no_params"):
        sa.event.listen(sa.Engine, event, _executing)
    sa.event.listen(sa.Engine, "handle_error", _failed)
    BYSTANDERS.add(_executing)  # Skipper notes its own writes


def join(store: Store) -> Caller | None:
    """Join the session's transaction, if it has uncommitted writes and reaches the tables."""
    if not are_uncommitted():
        return None
    session = _session()
    bind = next((one for one in _binds(session) if hosts.is_on(store, one.engine)), None)
    if bind is None:
        return None
    # A transactional action's session puts its own connection in the place of the engine.
    connection = session.connection(bind_arguments={"bind": session.get_bind(bind=bind)})
    _began(session, None, connection)  # in case the transaction is older than init_app
    if _WATCHED not in vars(session):
        vars(session)[_WATCHED] = True
        sa.event.listen(session, "after_commit", _decided)
        sa.event.listen(session, "after_rollback", _decided)
    try:
        caller = vars(session)[_STATE].callers[store] = _Joined(store, session, connection)
    except ConfigurationError:
        return None  # the engine is in autocommit mode, so there is no transaction to join
    return caller


def joined(store: Store) -> Caller | None:
    """Return the session's transaction, if it holds writes to runs that only it can see."""
    transaction = _transaction()
    caller = transaction.callers.get(store) if transaction else None
    return caller if caller and caller.writes.runs else None


def are_uncommitted() -> bool:
    session = _session()
    if session is None:
        return False
    transaction = _transaction()
    if transaction and any(writes.first for writes in transaction.connections.values()):
        return True
    if session.new or session.deleted or CallerTransaction.open_in(session):
        return True
    return any(map(session.is_modified, session.dirty))


@contextmanager
def none_dropped() -> Iterator[None]:
    """Surround an action, which must not count as done if it has lost a start or a signal."""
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
    """Return the app context's session, if it has a usable one. This never creates one."""
    db = current_app.extensions.get("sqlalchemy") if has_app_context() else None
    session = db and db.session
    if isinstance(session, orm.scoped_session):
        session = session() if session.registry.has() else None
    # It is inactive after a failed flush, and in the app's `after_commit` listeners.
    return session if isinstance(session, orm.Session) and session.is_active else None


def _binds(session: orm.Session) -> list[sa.Engine | sa.Connection]:
    """Return what the session writes through. Flask-SQLAlchemy's own class ignores `bind`."""
    from flask_sqlalchemy.session import Session  # it is an extra

    if session.bind and not isinstance(session, Session):
        return [session.bind]
    return [*current_app.extensions["sqlalchemy"].engines.values()]


def _transaction() -> _Transaction | None:
    session = _session()
    return None if session is None else vars(session).get(_STATE)


def _began(session: Any, _: Any, connection: sa.Connection) -> None:
    transaction = vars(session).get(_STATE)
    if transaction is None:
        transaction = vars(session)[_STATE] = _Transaction()
    # Each savepoint begins on the connection again, and several sessions may share it.
    if connection not in transaction.connections:
        writes = transaction.connections[connection] = _Writes()
        vars(connection).setdefault(_STATE, []).append(writes)


def _executing(cursor: Any, sql: str, *more: Any) -> None:
    if not sql.startswith(_READS):
        for writes in _kept_by(execution := more[-1]):
            writes.note(sql, execution)


def _failed(failure: Any) -> None:
    """Forget a statement that failed. It was noted before it ran, but has written nothing."""
    execution = failure.execution_context
    for writes in _kept_by(execution):
        if writes.first is execution:
            writes.first = None


def _kept_by(execution: Any) -> Sequence[_Writes]:
    return getattr(execution.root_connection, _STATE, ()) if execution else ()


def _decided(session: Any) -> None:
    if (transaction := vars(session).get(_STATE)) and not session.in_nested_transaction():
        transaction.is_decided = True


def _ended(session: Any, ended: Any) -> None:
    transaction = vars(session).pop(_STATE, None) if ended.parent is None else None
    if transaction is None:
        return
    for connection, writes in transaction.connections.items():
        vars(connection)[_STATE].remove(writes)
    if not transaction.callers or transaction.is_decided or not transaction.runs:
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
