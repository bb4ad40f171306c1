"""Limited actions and a schedule, for real workers. The journal is the ledger that judges them."""

import os
import time

import skipper_celery as sk
from tests.support import journal

AT_ONCE, RATE, PER = 2, 12, 2
provider = sk.Limit("workers.provider", rate=RATE, per=PER, share="tenant")
each = sk.Limit("workers.tenant", concurrency=AT_ONCE, key="tenant")


@sk.action(name="workers.fetch", limits=[provider, each])
def fetch(tenant: str, page: int) -> int:
    call = {"tenant": tenant, "call": os.urandom(8).hex()}
    journal.note("fetching", page=page, **call)
    journal.pass_gate(tenant, page)
    time.sleep(0.05)
    journal.note("fetched", **call)
    return page


@sk.workflow(name="workers.sync", limits=[sk.Limit("workers.sync", concurrency=1, key="tenant")])
def sync(tenant: str, pages: list[int]) -> int:
    return sum(sk.gather([fetch.delay(tenant, page) for page in pages]))


@sk.action(name="workers.hang", limits=[sk.Limit("workers.one", concurrency=1)], timeout=0.2)
def hang(name: str) -> None:
    journal.note("hung", name=name)
    journal.pass_gate(name, "hang")


@sk.workflow(name="workers.hanging")
def hanging(name: str) -> None:
    hang(name)


@sk.action(name="workers.note_tick")
def note_tick(second: float) -> None:
    journal.note("tick", second=second, run=sk.run_id())


@sk.workflow(name="workers.beat", schedule=sk.Cron("* * * * * *", catch_up=True))
def beat() -> None:
    note_tick(sk.scheduled_at().timestamp())
