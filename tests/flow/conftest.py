import pytest
import sqlalchemy as sa
from celery import Celery

import skipper_celery as sk
from skipper_engine.store import schema
from tests.long_work.conftest import anywhere

__all__ = ["anywhere"]


@pytest.fixture
def ops():
    """The operators' API. Like any handle, it uses the harness that is open."""
    return sk.Skipper(Celery(broker="memory://", set_as_current=False), database_url="sqlite://")


def permits_left(harness):
    """The permits that are stored, and those that the buckets have counted."""
    counts = schema.buckets.c
    queries = (
        sa.select(sa.func.count()).select_from(schema.permits),
        sa.select(sa.func.sum(counts.waiting + counts.granted + counts.used)),
    )
    database = harness.engine.store.database
    return tuple(int(database.statement(lambda c, q=q: c.scalar(q)) or 0) for q in queries)


def seconds_since(harness):
    began = harness.now
    return lambda: (harness.now - began).total_seconds()


def limited(h, *limits, **options):
    """Gives a workflow that calls one limited action, and the calls as (second, tenant, page)."""
    calls, now = [], seconds_since(h)

    @sk.action(limits=limits, **options)
    def fetch(tenant: str, page: int = 0) -> int:
        calls.append((now(), tenant, page))
        return page

    @sk.workflow
    def sync(tenant: str, page: int) -> int:
        return fetch(tenant, page)

    sync.fetch = fetch
    return sync, calls


def start(h, sync, tenant, pages, **options):
    runs = []
    for page in range(pages):
        runs.append(sync.handle(f"{tenant}-{page}", **options).start(tenant, page))
        h.drain()
    return runs
