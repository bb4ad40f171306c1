"""A contender: a client process, its workers, and a database and a broker of its own."""

import os
import secrets
import sys
from contextlib import contextmanager
from pathlib import Path

import sqlalchemy as sa

from benchmarks.rig.remote import Remote
from tests.support.processes import Process

ROOT = Path(__file__).parents[2]


class Contender:
    module = None
    settings = ()

    def __init__(self, name, database, broker_url, ledger, settings=()):
        self.name = name
        self.database = database
        self.workers = []
        self._log = ledger.path.with_name(f"{name}.log")
        # DBOS takes a cloud address, a key or a collector from the environment if they are there.
        inherited = {k: v for k, v in os.environ.items() if not k.startswith(("DBOS", "OTEL"))}
        self._environment = inherited | {
            "CELERY_BROKER_URL": broker_url,
            "SKIPPER_DATABASE_URL": database.url,
            "BENCHMARK_LEDGER": str(ledger.path),
            **dict(self.settings),
            **dict(settings),
        }
        self.client = Remote(self.module, self._spawn)

    @property
    def processes(self):
        return [self.client.process, *self.workers]

    def start_workers(self, processes):
        """With BENCHMARK_SLOTS, each process is a threads or gevent pool of that size."""
        command = ["-m", "celery", "-A", self.module, "worker"]
        quiet = ["--without-mingle", "--without-gossip", "--without-heartbeat"]
        if slots := self._environment.get("BENCHMARK_SLOTS"):
            pool = self._environment.get("BENCHMARK_POOL", "threads")
            command += [*quiet, f"--pool={pool}", f"--concurrency={slots}"]
            self.workers = [self._spawn([*command, f"--hostname=w{n}"]) for n in range(processes)]
        else:
            self.workers = [self._spawn([*command, *quiet, f"--concurrency={processes}"])]

    def stop_workers(self):
        while self.workers:
            self.workers.pop().kill()

    def freeze(self):
        for process in self.processes:
            process.freeze()

    def thaw(self):
        for process in self.processes:
            process.thaw()

    @contextmanager
    def connect(self):
        """A connection to its database, on which each statement commits."""
        options = {"poolclass": sa.NullPool, "isolation_level": "AUTOCOMMIT"}
        with sa.create_engine(self.database.url, **options).connect() as connection:
            yield connection

    def log(self):
        return self._log.read_text(errors="replace")

    def close(self):
        self.stop_workers()
        self.client.process.kill()

    def _spawn(self, arguments, **options):
        command = [sys.executable, *arguments]
        return Process(command, self._log, cwd=ROOT, env=self._environment, **options)


class Skipper(Contender):
    label = "Skipper"
    module = "benchmarks.apps.on_skipper"


class Green(Skipper):
    label = "Skipper, gevent"
    settings = (("BENCHMARK_POOL", "gevent"), ("BENCHMARK_SLOTS", "32"))


class Encrypted(Skipper):
    label = "Skipper with a key"
    settings = (("BENCHMARK_KEY", secrets.token_urlsafe(32)),)


class LongWork(Skipper):
    module = "benchmarks.apps.long_work"


class Flow(Skipper):
    module = "benchmarks.apps.flow"


class Chain(Contender):
    label = "Celery chain"
    module = "benchmarks.apps.on_chain"


class Floor(Contender):
    label = "Floor"
    module = "benchmarks.apps.on_nothing"


class Dbos(Contender):
    label = "DBOS"
    module = "benchmarks.apps.on_dbos"

    def start_workers(self, processes):
        remotes = [Remote(self.module, self._spawn) for _ in range(processes)]
        self.workers = [remote.process for remote in remotes]
        self._remotes = remotes  # A worker would exit if its pipe were closed.
        for number, remote in enumerate(remotes):
            remote.serve(f"worker-{number}")
