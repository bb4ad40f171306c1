"""Limits and schedules on real workers, which are killed while their broker is flushed."""

import time
from itertools import accumulate

import pytest
import sqlalchemy as sa

from skipper_engine.store import schema
from tests.support import eventually, journal
from tests.workers import syncing
from tests.workers.runs import NO_SWEEPS, SHORT_LEASE, reaches

pytestmark = pytest.mark.cluster(app="tests.workers.sync_app", settings=SHORT_LEASE, concurrency=3)


def most_at_once(tenant, killed_at):
    ends = {note.call: note.at for note in journal.read("fetched")}
    calls = journal.read("fetching", tenant=tenant)
    changes = [(one.at, 1) for one in calls] + [
        (ends.get(one.call, killed_at), -1) for one in calls
    ]
    return max(accumulate(change for _, change in sorted(changes)))


@pytest.mark.parametrize(
    ("database", "pool"), [("sqlite", "prefork"), ("postgresql", "threads"), ("mariadb", "prefork")]
)
def test_no_limit_is_exceeded_and_no_permit_or_tick_is_lost(
    cluster, skipper, redis_server, database, pool
):
    workers = cluster.start_workers(2)
    journal.hold("a", 4)
    parts = [(tenant, [*range(first, first + 6)]) for tenant in "abc" for first in (0, 6)]
    runs = syncing.sync.start_many(parts)
    journal.wait_until_held("a", 4)
    for worker in workers:
        worker.kill()
    killed_at = time.time()
    redis_server.flush()
    cluster.start_workers(2)

    assert [run.result(120) for run in runs] == [sum(pages) for _, pages in parts]
    assert [most_at_once(tenant, killed_at) <= syncing.AT_ONCE for tenant in "abc"] == [True] * 3
    # A busy machine may hold an action up between its permit and its first line.
    starts = sorted(note.at for note in journal.read("fetching"))
    spans = [last - first for first, last in zip(starts, starts[syncing.RATE :], strict=False)]
    assert min(spans) > 0.75 * syncing.PER
    for tenant in "abc":
        halves = [note.page // 6 for note in journal.read("fetching", tenant=tenant)]
        assert halves in (sorted(halves), sorted(halves, reverse=True))
    count = sa.select(sa.func.count()).select_from(schema.permits)
    assert skipper.engine.store.database.statement(lambda c: c.scalar(count)) == 0
    assert {(one.holding, one.waiting) for one in skipper.limits()} == {(0, 0)}

    eventually(lambda: journal.read("tick")[-1].second > killed_at + 1, 60)
    ticks = list({note.run: note.second for note in journal.read("tick")}.values())
    assert ticks == [ticks[0] + number for number in range(len(ticks))]


def test_an_attempt_past_its_timeout_keeps_its_permit_until_its_thread_ends(cluster):
    cluster.start_worker()
    journal.hold("slow", "hang")
    slow = syncing.hanging.handle().start("slow")
    reaches(slow, "RETRYING")
    other = syncing.hanging.handle().start("other")
    assert reaches(other, "WAITING").limit == "workers.one"
    journal.release("slow", "hang")
    assert (other.result(60), slow.result(60)) == (None, None)


@pytest.mark.cluster(
    settings={"task_default_priority": 5, "task_queue_max_priority": 9, **NO_SWEEPS},
    pool="solo",
    arguments=["--prefetch-multiplier=1"],
)
@pytest.mark.parametrize("broker", ["redis", "rabbitmq"])
def test_a_higher_priority_goes_first_on_each_broker(cluster, broker):
    runs = [syncing.hanging.handle(priority=n).start(str(n)) for n in (-4, 0, 4)]
    publisher = cluster.app.skipper.engine.waker._publisher
    publisher.flush()
    eventually(publisher._outbox.empty)
    cluster.start_worker()
    for run in runs:
        run.result(60)
    assert list(dict.fromkeys(note.name for note in journal.read("hung"))) == ["4", "0", "-4"]
