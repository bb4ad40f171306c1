"""The work on DBOS. It has one way to checkpoint, so it ignores `mode`.

With no Conductor key and no OTLP endpoint, it connects to nothing but its database.
"""

from functools import cache

import sqlalchemy as sa
from dbos import DBOS, DBOSClient, SendMessage

from benchmarks.apps.common import (
    DATABASE_URL,
    SLOTS,
    YEAR,
    act,
    from_many_callers,
    ledger,
    total_of,
)

NAME = "benchmark"
POLL = 0.02
CONCURRENCY = SLOTS or 8
RUNS_A_COMMIT = 100

work = DBOS.step(name="work")(act)


@DBOS.workflow(name="steps")
def steps(first, actions):
    return DBOS.workflow_id, total_of(work, first, actions)


@DBOS.workflow(name="listener")
def listener(signals, stopwatch):
    if stopwatch is not None:
        ledger.stamp(stopwatch)
    total = sum(work(DBOS.recv(timeout_seconds=YEAR))["slot"] for _ in range(signals))
    return DBOS.workflow_id, total


@cache
def _launch(executor):
    DBOS(
        config={
            "name": NAME,
            "system_database_url": DATABASE_URL,
            "executor_id": executor,
            "application_version": "1",
            "enable_otlp": False,
            "log_level": "WARNING",
        }
    )
    DBOS.launch()


@cache
def _client():
    return DBOSClient(system_database_url=DATABASE_URL, application_name=NAME)


@cache
def _engine():
    return sa.create_engine(DATABASE_URL)


def serve(executor):
    """Be a worker. One with the name of a dead one recovers its runs."""
    _launch(executor)
    DBOS.register_queue("steps", worker_concurrency=CONCURRENCY, polling_interval_sec=POLL)


def run_inline(firsts, actions, mode):
    _launch("inline")
    return [steps(first, actions)[0] for first in firsts]


def start_each(firsts, actions, mode):
    options = {"queue_name": "steps", "workflow_name": "steps"}
    return [_client().enqueue(options, first, actions).workflow_id for first in firsts]


start_from_many = from_many_callers(start_each)


def round_trip(first, actions):
    [id] = start_each([first], actions, None)
    return _client().retrieve_workflow(id).get_result(polling_interval_sec=0.002)[1]


def start_in_bulk(firsts, actions, mode):
    """It has no bulk start, but its starts can share a commit."""
    options, handles = {"queue_name": "steps", "workflow_name": "steps"}, []
    for at in range(0, len(firsts), RUNS_A_COMMIT):
        with _engine().begin() as connection:
            for first in firsts[at : at + RUNS_A_COMMIT]:
                handles += [_client().enqueue_in_transaction(connection, options, first, actions)]
    return [handle.workflow_id for handle in handles]


def is_idle():
    return not _client().list_workflows(status=["ENQUEUED", "PENDING"], limit=1)


def results(ids):
    handles = map(_client().retrieve_workflow, ids)
    return [handle.get_result(polling_interval_sec=POLL)[1] for handle in handles]


def start_listeners(count, signals, stopwatch=None):
    """Each execution of a listener notes when it began in the slot `stopwatch`."""
    # With no limit, as a run that waits keeps its place.
    _client().register_queue("listeners", polling_interval_sec=POLL)
    options = {"queue_name": "listeners", "workflow_name": "listener"}
    return [_client().enqueue(options, signals, stopwatch).workflow_id for _ in range(count)]


def are_parked(ids):
    # A recv() that has to wait records its timeout as a sleep.
    last_step = sa.text(
        "SELECT function_name FROM dbos.operation_outputs WHERE workflow_uuid = :id "
        "ORDER BY function_id DESC LIMIT 1"
    )
    with _engine().connect() as connection:
        return all(connection.scalar(last_step, {"id": id}) == "DBOS.sleep" for id in ids)


def signal(id, slots):
    _client().send_bulk([SendMessage(id, slot) for slot in slots])
