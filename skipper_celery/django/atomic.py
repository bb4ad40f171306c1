"""A handle's writes join the Django transaction that this thread has open, if any."""

from collections.abc import Collection

from skipper_celery.django import aliases
from skipper_celery.django.shared_connection import DjangosConnection, is_in_transaction
from skipper_engine.host import Engine
from skipper_engine.store import Callback, Caller


class Atomic(Caller):
    """This caller writes on Django's connection, and holds wake-ups back until it commits."""

    def __init__(self, database: DjangosConnection, engine: Engine) -> None:
        super().__init__(database, engine.store)
        self.connection = aliases.current()
        self._engine = engine

    @property
    def in_transaction(self) -> bool:
        if blocks := self.connection.atomic_blocks:
            # The blocks that TestCase wraps around a test are not the app's.
            return any(not getattr(block, "_from_testcase", False) for block in blocks)
        return is_in_transaction(self.connection)

    def wrote(self, ids: Collection[str], on_commit: Callback | None) -> None:
        committed = _Committed(ids, on_commit)
        if self._engine.waker.runs_here and not self.in_transaction:
            committed()  # also in a TestCase, whose commit never comes
        elif self.connection.in_atomic_block or not self.in_transaction:
            self.connection.on_commit(committed)
        # Django has no hook for a commit by hand. The sweeper finds the run.

    def holds_back(self, id: str) -> bool:
        # Django drops callbacks with their savepoint, so they show what is still uncommitted.
        callbacks = (callback for _, callback, *_ in self.connection.run_on_commit)
        is_written = any(isinstance(c, _Committed) and id in c.ids for c in callbacks)
        return is_written and (self.in_transaction or not self._engine.waker.runs_here)


class _Committed:
    def __init__(self, ids: Collection[str], callback: Callback | None) -> None:
        self.ids = ids
        self._callback = callback

    def __call__(self) -> None:
        if self._callback:
            self._callback(True)
