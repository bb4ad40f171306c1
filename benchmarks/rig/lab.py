"""What one case works with. All that it starts is removed when the case ends."""

import tempfile
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

from benchmarks.rig.ledger import Ledger
from benchmarks.rig.meters import metered
from tests.support.databases import DatabaseServer


class Database(NamedTuple):
    url: str
    server: DatabaseServer | None = None


class Lab(ExitStack):
    def __init__(self, postgresql, redis, rounds, quick):
        super().__init__()
        self.postgresql = postgresql
        self.redis = redis
        self.rounds = rounds
        self.quick = quick
        self.folder = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="skipper-bench-")))
        self.ledger = Ledger(self.folder / "ledger")
        self.contenders = []

    def size(self, full, quick):
        return quick if self.quick else full

    def database(self, server=None):
        server = server or self.postgresql
        return Database(self.enter_context(server.fresh_database()), server)

    def enter(self, kind, name=None, *, workers=0, database=None, settings=()):
        """Start a contender, by default on a fresh PostgreSQL database."""
        database = database or self.database()
        place = database, self.redis.fresh_broker(), self.ledger
        contender = kind(name or kind.label, *place, settings=settings)
        self.callback(contender.close)
        self.contenders.append(contender)
        if workers:
            contender.start_workers(workers)
        return contender

    def metered(self, contender):
        return metered(contender, self.redis)
