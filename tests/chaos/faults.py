"""What goes wrong. A fault returns once its server is back or its worker has a successor."""

import os
import signal
import time
from collections import Counter
from contextlib import ExitStack, suppress

import sqlalchemy as sa

import skipper_celery as sk
from skipper_engine.status import FINAL
from skipper_engine.store.schema import runs
from tests.chaos import ledger, troubles
from tests.chaos.saga import Payment
from tests.chaos.setups import DATABASE
from tests.support.databases import PostgreSQLServer

LEASE = 3
RUNS_A_ROUND = 2000
EXITED = "workers that exited unasked"


class Faults:
    def __init__(self, cluster, servers, database, workers, rng):
        self.dealt = Counter()
        self.mishaps = Counter()  # What workers did unasked.
        self._cluster = cluster
        self._servers = servers
        self._database = database
        self._rng = rng
        self._workers = cluster.start_workers(workers)

    def plan(self, count):
        """Every kind comes up in each round, so that even a small trial has them all."""
        has_standbys = isinstance(self._servers.database, PostgreSQLServer)
        deck = [name for name in _KINDS if has_standbys or name != "standby promoted"]
        if count >= RUNS_A_ROUND:
            deck += ["SIGKILL"] * 3
        rounds = max(count // RUNS_A_ROUND, 1)
        return [name for _ in range(rounds) for name in self._rng.sample(deck, len(deck))]

    def deal(self, name):
        _KINDS[name](self)
        self.dealt[name] += 1
        self.replace_the_dead()

    def replace_the_dead(self):
        """As a service manager would."""
        for slot, worker in enumerate(self._workers):
            if not worker.running:
                self.mishaps[EXITED] += 1
                worker.kill()
                self._workers[slot] = self._cluster.start_worker()

    def _kill(self):
        slot = self._rng.randrange(len(self._workers))
        ledger.note_fault("kill", self._workers[slot].pid)
        self._workers[slot].kill()
        self._workers[slot] = self._cluster.start_worker()

    def _freeze(self):
        worker = self._rng.choice(self._workers)
        worker.freeze()
        self._outlast_the_lease()
        ledger.note_fault("thaw", worker.pid)
        worker.thaw()

    def _roll(self):
        for slot, old in enumerate(self._workers):
            old.terminate()
            self._workers[slot] = self._cluster.start_worker()
            if _exits_within(old, 20):
                continue
            with suppress(ProcessLookupError):
                os.kill(old.pid, signal.SIGUSR1)  # Celery logs where its threads are
            # Celery stops reading results if it has only tasks that no child has acknowledged.
            # The child that runs one then waits 30 s for its result to be read, which is no hang.
            if _exits_within(old, 20):
                self.mishaps["warm shutdowns of 20 to 40 s"] += 1
            else:
                self.mishaps["warm shutdowns that had to be killed"] += 1
                ledger.note_fault("kill", old.pid)
                old.kill()

    def _flush(self):
        if self._servers.profile == "redis":
            self._servers.broker.flush()
        else:
            with self._cluster.app.connection_for_write() as connection:
                connection.default_channel.queue_purge(self._cluster.app.conf.task_default_queue)

    def _restart_broker(self):
        self._servers.broker.stop()
        self._bring_back(self._servers.broker)

    def _restart_database(self):
        self._servers.database.stop()
        self._bring_back(self._servers.database)

    def _kill_database(self):
        self._servers.database.kill()
        self._bring_back(self._servers.database)

    def _stop_provider(self):
        with troubles.outage():
            time.sleep(self._rng.uniform(1, LEASE))

    def _refuse_writes(self):
        self._servers.database.set_read_only(True)
        self._outlast_the_lease()
        self._servers.database.set_read_only(False)

    def _silence(self):
        """The clients are never told. The server is, once they have had time to notice."""
        self._servers.line.silence()
        time.sleep(2 * LEASE)
        self._servers.line.tell_the_server()

    def _exhaust_connections(self):
        """Others take every connection that the server has, and those that Skipper had."""
        server = self._servers.database
        others = sa.create_engine(server.url(server.admin_database), poolclass=sa.NullPool)
        with ExitStack() as held:
            admin = held.enter_context(others.connect())
            for is_last in (False, True):
                with suppress(sa.exc.OperationalError):
                    while True:
                        held.enter_context(others.connect())
                if not is_last:
                    server.disconnect(DATABASE, admin)
                    time.sleep(0.05)  # a session takes a moment to give up its place
            self._outlast_the_lease()

    def _hold_rows(self):
        """A caller signals open runs in one transaction, and is slow to commit."""
        query = sa.select(runs.c.id).where(runs.c.status.not_in(sorted(FINAL))).limit(60)
        with self._database.begin() as connection:
            for id in connection.scalars(query).all():
                with suppress(sk.RunFinished):
                    Payment.handle(id).using(connection).signal(Payment.remark)
            self._outlast_the_lease()

    def _promote(self):
        self._servers.fail_over(lambda: time.sleep(self._rng.uniform(0.5, 2)))

    def _outlast_the_lease(self):
        time.sleep(LEASE * self._rng.uniform(1.5, 2))

    def _bring_back(self, server):
        time.sleep(self._rng.uniform(0, LEASE))
        server.start()


def _exits_within(worker, seconds):
    with suppress(AssertionError):
        worker.wait(seconds)
        return True
    return False


_KINDS = {
    "SIGKILL": Faults._kill,
    "SIGSTOP past the lease": Faults._freeze,
    "rolling SIGTERM": Faults._roll,
    "broker flush": Faults._flush,
    "broker restart": Faults._restart_broker,
    "database restart": Faults._restart_database,
    "database SIGKILL": Faults._kill_database,
    "provider outage": Faults._stop_provider,
    "read-only spell": Faults._refuse_writes,
    "silent proxy": Faults._silence,
    "exhausted connections": Faults._exhaust_connections,
    "long caller transaction": Faults._hold_rows,
    "standby promoted": Faults._promote,
}
