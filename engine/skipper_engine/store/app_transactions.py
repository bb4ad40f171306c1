"""Lets the store write inside a transaction that the app has open."""

from collections.abc import Callable, Collection
from typing import Any, Protocol

import sqlalchemy as sa

from skipper_engine.errors import ConfigurationError
from skipper_engine.store.database import Database, Joined
from skipper_engine.store.dialects import dialect_of
from skipper_engine.store.rows import Run
from skipper_engine.store.schema import THIS_RUN, runs
from skipper_engine.store.store import Store, Tables

# It is told whether the commit is done: a connection only says that it is about to commit.
Callback = Callable[[bool], None]

# Attributes of a session or connection. A connection's `info` would outlive its listeners.
_LATEST = "_skipper_transaction"
_HOOKS = "_skipper_hooks"

# An update, because SQLite has no other way to take its lock in mid-transaction.
_LOCK = runs.update().where(THIS_RUN, runs.c.epoch == sa.bindparam("_epoch"))


class Caller(Tables):
    """The store's operations on a connection of the app's."""

    # What `sk.connection()` gives to a transactional action.
    connection: Any

    def __init__(self, database: Database | Joined, store: Store) -> None:
        super().__init__(database, store.namespace, store.cipher)
        self._joined = database
        self._namespace = store.namespace

    @property
    def in_transaction(self) -> bool:
        raise NotImplementedError

    def wrote(self, ids: Collection[str], on_commit: Callback | None) -> None:
        """Note a write to the runs. `on_commit` is called if and when that is committed."""
        raise NotImplementedError

    def holds_back(self, id: str) -> bool:
        """Whether a write to the run is uncommitted, so that no worker can see it."""
        raise NotImplementedError

    def lock(self, run: Run) -> None:
        """Keep every other writer off the run's row until this transaction ends."""
        values = {"_namespace": self._namespace, "_id": run.id, "_epoch": run.epoch}
        self._joined.statement(lambda c: c.execute(_LOCK, {**values, "epoch": run.epoch}))

    def prepare(self) -> None:
        """Raises if a transactional action's checkpoint could not commit with its writes."""


class CallerTransaction(Caller):
    """The transaction that a SQLAlchemy session or connection has open, or opens now."""

    def __init__(self, store: Store, source: Any) -> None:
        source = _unscoped(source)
        connection = source if isinstance(source, sa.Connection) else source.connection()
        _check_same_database(store.database.engine, connection.engine)
        if not connection.in_transaction():
            connection.begin()
        if not store.database.dialect.join(connection):
            raise ConfigurationError(
                "using() was given a connection in autocommit mode, which has no transaction to "
                "join. Leave using() out, or pass one with another isolation level."
            )
        self._transaction = connection.get_transaction()
        self.connection = connection
        # A session on a connection that someone else opened may not be the one that commits.
        bind = getattr(source, "bind", None)
        self._session = None if connection in (source, bind) else source
        vars(source)[_LATEST] = self
        super().__init__(Joined(store.database, connection), store)

    @staticmethod
    def open_in(source: Any) -> "CallerTransaction | None":
        """Gives the transaction of `source`, if Skipper has written in it and it is open."""
        latest: CallerTransaction | None = vars(_unscoped(source)).get(_LATEST)
        return latest if latest and latest.in_transaction else None

    @property
    def in_transaction(self) -> bool:
        return self._transaction is not None and self._transaction.is_active

    def holds_back(self, id: str) -> bool:
        return self.in_transaction

    def wrote(self, ids: Collection[str], on_commit: Callback | None) -> None:
        if on_commit is not None:
            self._hooks().callbacks.append(on_commit)

    def _hooks(self, committer: "_Committer | None" = None) -> "_ConnectionHooks":
        state = vars(self.connection)
        if _HOOKS not in state:
            session = None if self._session is None else _SessionHooks.of(self._session)
            state[_HOOKS] = _ConnectionHooks(self.connection, committer or session)
        hooks: _ConnectionHooks = state[_HOOKS]
        return hooks


class _Committer(Protocol):
    """Something that sees the commit succeed, and then calls the callbacks in `committing`."""

    committing: list[Callback]


class _ConnectionHooks:
    """Keeps callbacks for as long as the writes that they belong to may still commit."""

    def __init__(self, connection: sa.Connection, committer: _Committer | None) -> None:
        self.callbacks: list[Callback] = []
        # How many callbacks there were at each savepoint. Older savepoints had none.
        self._marks: list[int] = []
        self._committer = committer
        for event, listener in {
            "savepoint": lambda *_: self._marks.append(len(self.callbacks)),
            "release_savepoint": lambda *_: self._last_mark(),
            "rollback_savepoint": self._back_to_savepoint,
            "rollback": lambda *_: self._take(),
            "rollback_twophase": lambda *_: self._take(),
            "commit": self._committing,
            "commit_twophase": self._committing,
        }.items():
            sa.event.listen(connection, event, listener)

    def _last_mark(self) -> int:
        return self._marks.pop() if self._marks else 0

    def _back_to_savepoint(self, *_: Any) -> None:
        del self.callbacks[self._last_mark() :]

    def _take(self) -> list[Callback]:
        taken, self.callbacks, self._marks = self.callbacks, [], []
        return taken

    def _committing(self, *_: Any) -> None:
        if self._committer:
            self._committer.committing += self._take()
        else:
            for callback in self._take():
                callback(False)


class _SessionHooks:
    """Runs callbacks once the commit is done, and the session can be used again."""

    def __init__(self, session: Any) -> None:
        self.committing: list[Callback] = []
        self._committed: list[Callback] = []
        sa.event.listen(session, "after_commit", self._after_commit)
        sa.event.listen(session, "after_transaction_end", self._after_end)

    @classmethod
    def of(cls, session: Any) -> "_SessionHooks":
        hooks: _SessionHooks = vars(session).get(_HOOKS) or cls(session)
        vars(session)[_HOOKS] = hooks
        return hooks

    def _after_commit(self, _: Any) -> None:
        self._committed = self.committing

    def _after_end(self, *_: Any) -> None:
        due, self._committed, self.committing = self._committed, [], []
        for callback in due:
            callback(True)


def _unscoped(source: Any) -> Any:
    if isinstance(source, sa.Connection):
        return source
    # Imported here, because an app that passes a connection may never load the ORM.
    from sqlalchemy.orm import Session, scoped_session

    source = source() if isinstance(source, scoped_session) else source
    if not isinstance(source, Session):
        raise TypeError(
            f"using() takes a SQLAlchemy Session or Connection, or an async one, "
            f"not {type(source).__name__}."
        )
    return source


def _check_same_database(ours: sa.Engine, theirs: sa.Engine) -> None:
    """Refuses another database, where no worker would ever see the run."""
    if ours.pool is not theirs.pool and not dialect_of(ours.url).may_be_same(ours.url, theirs.url):
        raise ConfigurationError(
            "using() was given a session or connection of another database than Skipper's. "
            "Point both at the same one; in a test, with Harness(database_url=...)."
        )
