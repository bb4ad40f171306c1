"""A process's unreliable line to the database. Anything can happen between two statements."""

import sqlite3
from contextlib import nullcontext
from types import SimpleNamespace

import sqlalchemy as sa
from greenlet import getcurrent

from skipper_engine.errors import StoreUnavailable
from skipper_engine.store.database import Database
from tests.simulation.scheduler import MILLISECOND, Killed


class Line(Database):
    def __init__(self, process):
        super().__init__(process.world.database.latest.engine)
        self.is_ready = True
        self._process = process
        self.connections = SimpleNamespace(
            take=lambda _: _Connection(process), using=nullcontext, give_back=lambda *_, **__: None
        )

    def _run(self, work, atomic):
        world = self._process.world
        result = super()._run(work, atomic)
        is_lost = world.observer.look() and world.faults.strike("lost replies")
        self._process.step()
        if not is_lost:
            return result
        # As after a dropped connection: the store repeats a lone statement, and never a commit.
        if not atomic and world.random.random() < 0.5:
            return self._run(work, atomic)
        raise StoreUnavailable("The database failed: its reply was lost.")


def _refusal():
    error = sqlite3.OperationalError("it was refused")
    error.sqlite_errorname = "SQLITE_FULL"
    return error


class _Connection:
    """As much of SQLAlchemy's as the store uses."""

    invalidated = False

    def __init__(self, process):
        self._process, self._world = process, process.world
        self._database = process.world.database
        self.connection = self._database.latest.connection
        self.dialect = self._database.latest.dialect

    def execute(self, statement, *args, **options):
        self._reach_the_database(writes=not statement.is_select)
        if self._database.is_locked:
            self._world.count("reads during another's transaction")
            return self._database.committed.execute(statement, *args, **options)
        return self._database.latest.execute(statement, *args, **options)

    def get_execution_options(self):
        return {}

    def schema_for_object(self, table):
        return None

    def scalar(self, *args):
        return self.execute(*args).scalar()

    def scalars(self, *args):
        return self.execute(*args).scalars()

    def exec_driver_sql(self, sql, *parameters):
        database = self._database
        if sql == "ROLLBACK":
            if not self._process.alive:  # it was rolled back for the process, when that died
                raise Killed
            if database.writer is getcurrent():
                self._world.count("transactions that the store rolled back")
                database.roll_back()
                self._world.observer.look()
            return
        self._reach_the_database(writes=True)
        if sql.startswith("BEGIN"):
            database.lock()
        result = database.latest.exec_driver_sql(sql, *parameters)
        if sql == "COMMIT":
            database.writer = None
        return result

    def _reach_the_database(self, writes):
        world = self._world
        world.observer.look()  # at the statement before, while its writer is still known
        self._process.step()
        if world.faults.strike("refused statements"):
            raise sa.exc.OperationalError(None, None, _refusal())
        if writes and self._database.is_locked:
            world.count("waits for the write lock")
            # As SQLite's busy handler does. No freeze here outlasts its timeout.
            pause = MILLISECOND
            while self._database.is_locked:
                self._process.sleep(pause)
                pause = min(2 * pause, 100 * MILLISECOND)
