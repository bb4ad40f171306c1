"""This module decides which transaction a handle works in, and so when its wake-up goes out."""

import asyncio
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any, Protocol, TypeVar, cast

from skipper_celery import hosts
from skipper_celery.client.waiting import in_thread
from skipper_celery.hosts import Host
from skipper_engine import context
from skipper_engine.clock import SECOND
from skipper_engine.errors import DefinitionError
from skipper_engine.host import Engine, InAction
from skipper_engine.store import Caller, CallerTransaction, Tables, WakeUp

R = TypeVar("R")

# A connection announces its commit beforehand, so the worker is asked to come a little later.
_COMMIT_TAKES = SECOND // 20
# This is true inside `committing_alone`.
_alone: ContextVar[bool] = ContextVar("skipper_alone", default=False)
# This is true inside an async session's `run_sync`, the only place where its plain session works.
_is_awaited: ContextVar[bool] = ContextVar("skipper_is_awaited", default=False)


class Wake(Protocol):
    """This callback sends wake-ups, as soon as the writes that they are for have committed."""

    def __call__(self, *wake_ups: WakeUp | None) -> None: ...


class Sender:
    """A sender chooses the transaction in which a handle reads and writes.

    That is the one given to `using`; or else a transactional action's, or the app's; or else one of
    its own.
    """

    def __init__(self, ids: Sequence[str], source: Any = None) -> None:
        self._ids = ids
        self._async_source, self._source = _async_and_plain(source)

    async def write(self, host: Host | None, work: Callable[[], R]) -> R:
        """Make a handle's call for a coroutine: on the async session, or else in a thread."""
        if self._async_source is None:
            return await in_thread(work)
        database = hosts.current(host).engine.store.database
        # On SQLite the session may hold the write lock, and so makes the tables itself.
        if database.dialect.has_row_locks and not database.is_ready:
            await in_thread(database.ensure_tables)
        return await self._on_the_async_source(work)

    async def read(self, work: Callable[[], R]) -> R:
        is_its_own = self._async_source is not None and CallerTransaction.open_in(self._source)
        return await (self._on_the_async_source(work) if is_its_own else in_thread(work))

    async def _on_the_async_source(self, work: Callable[[], R]) -> R:
        token = _is_awaited.set(True)
        try:
            return cast(R, await self._async_source.run_sync(lambda _: work()))
        finally:
            _is_awaited.reset(token)

    def _check_awaited(self) -> None:
        if self._async_source is not None and not _is_awaited.get():
            raise DefinitionError(
                f"using() was given an {type(self._async_source).__name__}, so its calls have to "
                "be awaited. Write `await handle.using(session).aio.start(...)`."
            )

    def open(self, engine: Engine) -> tuple[Tables, Wake]:
        """Return the tables to write to, and what to call afterwards with the runs to wake."""
        if self._source is None:
            caller = _ambient(engine, to_write=True)
        else:
            self._check_awaited()
            caller = CallerTransaction(engine.store, self._source)

        def send(due: list[WakeUp], committed: bool) -> None:
            soonest = 0 if committed else engine.clock.now() + _COMMIT_TAKES
            due = [run._replace(due_at=max(run.due_at, soonest)) for run in due]
            if self._async_source is None:
                engine.waker.wake(due)
            else:  # it waits a moment for the broker, which would hold up the event loop
                asyncio.get_running_loop().run_in_executor(None, engine.waker.wake, due)

        def wake(*wake_ups: WakeUp | None) -> None:
            due = [*filter(None, wake_ups)]
            if caller:
                caller.wrote(self._ids, partial(send, due) if due else None)
            elif due:
                engine.waker.wake(due)

        return caller or engine.store, wake

    def reads(self, engine: Engine) -> Tables:
        """Return the tables to read from, in which the caller sees its own writes."""
        if caller := self._caller(engine):
            self._check_awaited()
        elif self._async_source is not None and _is_awaited.get():
            caller = CallerTransaction(engine.store, self._source)  # any other would block the loop
        return caller or engine.store

    def held_back(self, engine: Engine) -> list[str]:
        """Return the runs that the caller may have written to in a transaction that is open."""
        caller = self._caller(engine)
        return [*filter(caller.holds_back, self._ids)] if caller else []

    def refuse_uncommitted(self, engine: Engine, call: str) -> None:
        if self.held_back(engine):
            raise DefinitionError(
                f"{call} would wait for ever: no worker can see the write until your "
                "transaction commits. Commit first."
            )

    def refuse_inline(self, engine: Engine) -> None:
        caller = _ambient(engine, to_write=True) if self._source is None else None
        if self._source is not None or (caller and caller.in_transaction):
            raise DefinitionError(
                "start_inline would run actions before your transaction commits. Use start(), "
                "or commit first."
            )

    def _caller(self, engine: Engine) -> Caller | None:
        # Kept with the session and not here: another handle may have made the write.
        return _ambient(engine) if self._source is None else CallerTransaction.open_in(self._source)


@contextmanager
def committing_alone() -> Iterator[None]:
    """Surround the calls that Skipper itself makes, for a message, a command or the site.

    They join no transaction that the app has left open, because nothing is going to commit it.
    """
    token = _alone.set(True)
    try:
        yield
    finally:
        _alone.reset(token)


def _async_and_plain(source: Any) -> tuple[Any, Any]:
    """Return SQLAlchemy's async session or connection, if it is one, and the plain one inside."""
    # An app without them need not load that module.
    if source is None or "sqlalchemy.ext.asyncio" not in sys.modules:
        return None, source
    from sqlalchemy.ext.asyncio import AsyncConnection, AsyncSession, async_scoped_session

    source = source() if isinstance(source, async_scoped_session) else source
    if isinstance(source, AsyncConnection):
        if source.sync_connection is None:
            raise DefinitionError("using() needs an open connection. Await engine.connect() first.")
        return source, source.sync_connection
    return (source, source.sync_session) if isinstance(source, AsyncSession) else (None, source)


def _ambient(engine: Engine, to_write: bool = False) -> Caller | None:
    """Return the transaction to join without `using`: a transactional action's, or the app's."""
    inside = context.current()
    # In eager mode, actions run inside `committing_alone`, and still join their own transactions.
    if _alone.get() and not isinstance(inside, InAction):
        return None
    # The handle may be one of another Skipper's, whose runs are stored elsewhere.
    if isinstance(inside, InAction) and inside.transaction and inside.store is engine.store:
        return inside.transaction
    return engine.environment.join(engine) if to_write else engine.environment.caller(engine)
