"""This module decides which transaction a handle works in, and so when its wake-up goes out."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any, Protocol

from skipper_engine import context
from skipper_engine.clock import SECOND
from skipper_engine.errors import DefinitionError
from skipper_engine.host import Engine, InAction
from skipper_engine.store import Caller, CallerTransaction, Tables, WakeUp

# A connection announces its commit beforehand, so the worker is asked to come a little later.
_COMMIT_TAKES = SECOND // 20
_alone: ContextVar[bool] = ContextVar("skipper_alone", default=False)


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
        self._source = source

    def open(self, engine: Engine) -> tuple[Tables, Wake]:
        """Return the tables to write to, and what to call afterwards with the runs to wake."""
        if self._source is None:
            caller = _ambient(engine, to_write=True)
        else:
            caller = CallerTransaction(engine.store, self._source)

        def send(due: list[WakeUp], committed: bool) -> None:
            soonest = 0 if committed else engine.clock.now() + _COMMIT_TAKES
            engine.waker.wake([run._replace(due_at=max(run.due_at, soonest)) for run in due])

        def wake(*wake_ups: WakeUp | None) -> None:
            due = [*filter(None, wake_ups)]
            if caller:
                caller.wrote(self._ids, partial(send, due) if due else None)
            elif due:
                engine.waker.wake(due)

        return caller or engine.store, wake

    def reads(self, engine: Engine) -> Tables:
        """Return the tables to read from, in which the caller sees its own writes."""
        return self._caller(engine) or engine.store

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


def _ambient(engine: Engine, to_write: bool = False) -> Caller | None:
    inside = context.current()
    # In eager mode, such a call goes on to run actions, whose transactions are their own.
    if _alone.get() and not isinstance(inside, InAction):
        return None
    # The handle may be one of another Skipper's, whose runs are stored elsewhere.
    if isinstance(inside, InAction) and inside.transaction and inside.store is engine.store:
        return inside.transaction
    return engine.environment.join(engine) if to_write else engine.environment.caller(engine)
