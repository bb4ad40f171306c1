"""One trial: start everything, deal the faults under load, let it settle, gather the evidence."""

import os
import random
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack
from typing import NamedTuple

import sqlalchemy as sa

import skipper_celery as sk
from skipper_engine.store import schema
from tests.chaos import ledger, orders, setups
from tests.chaos.customers import Customers
from tests.chaos.faults import LEASE, RUNS_A_ROUND, Faults
from tests.chaos.judge import Evidence
from tests.chaos.saga import Payment, books
from tests.support import journal
from tests.support.cluster import Cluster, WorkerOptions

# With the size of each. The turns in a pool of threads share their commits.
POOLS = {"prefork": 3, "threads": 16}
WORKERS = WorkerOptions(
    app="tests.chaos.app",
    settings={"skipper_lease": LEASE, "skipper_sweep_interval": 0.5},
)


class Outcome(NamedTuple):
    evidence: Evidence
    seconds: float
    faults: Counter
    mishaps: Counter
    retried: int


def run(setup, pool, runs, seed, folder):
    """The seed fixes the orders and the faults. Where each fault lands is up to the machine."""
    rng = random.Random(seed)
    planned = orders.draw(rng, runs)
    os.environ[journal.FOLDER] = str(folder)
    with ExitStack() as stack:
        servers = setups.Servers(setup, stack)
        workers = WORKERS.updated(pool=pool, concurrency=POOLS[pool])
        cluster = Cluster(
            folder, servers.profile, servers.broker_url, servers.database_url, workers
        )
        stack.callback(cluster.close)
        sk.Skipper(cluster.app).migrate()
        database = servers.direct_engine()
        books.create(database)
        faults = Faults(cluster, servers, database, 3 if runs >= RUNS_A_ROUND else 2, rng)

        began = time.monotonic()
        customers = Customers(planned, database, deadline=began + 300 + runs / 10)
        shopping = stack.enter_context(ThreadPoolExecutor(1)).submit(customers.shop)
        stack.callback(customers.stopping.set)
        _deal(faults, customers, shopping, runs, rng)
        while wait([shopping], 0.5).not_done:
            faults.replace_the_dead()
        shopping.result()
        seconds = time.monotonic() - began

        evidence = _gather(planned, database)
        return Outcome(evidence, seconds, faults.dealt, faults.mishaps, len(customers.retried))


def _deal(faults, customers, shopping, runs, rng):
    """Each fault has an equal batch of orders, and strikes at a random point in it."""
    plan = faults.plan(runs)
    for number, name in enumerate(plan):
        first, last = runs * number // len(plan), runs * (number + 1) // len(plan)
        customers.allowed = last
        strike_at = rng.randint(first + (last - first) // 2, last)
        while customers.placed < strike_at:
            if wait([shopping], 0.01).done:
                return
        if number + 1 < len(plan) and runs >= RUNS_A_ROUND:
            # So that orders keep coming during the fault.
            customers.allowed += (last - first) // 2
        faults.deal(name)


def _gather(planned, database):
    with database.connect() as connection:
        statuses = connection.execute(sa.select(schema.runs.c.id, schema.runs.c.status)).all()
        rows = connection.execute(sa.select(books)).all()
    blocked = [id for id, status in statuses if status == sk.Status.BLOCKED]
    reasons = {id: Payment.handle(id).describe().reason for id in blocked}
    return Evidence(planned, ledger.read(), rows, dict(statuses), reasons)
