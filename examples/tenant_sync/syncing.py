"""Copies each tenant's contacts from a provider, within the provider's limits."""

import provider
from celery import Celery
from kombu.transport.sqlalchemy import Transport

import skipper_celery as sk

# A broker that needs no server, and by default looks once a second. In production, use Redis or
# RabbitMQ.
app = Celery("syncing", broker="sqla+sqlite:///broker.db")
Transport.polling_interval = 0.02
skipper = sk.Skipper(app, database_url="sqlite:///sync.db")

provider_rate = sk.Limit("provider", rate=provider.RATE, per=1, share=lambda tenant, **_: tenant)
each_tenant = sk.Limit("tenant", concurrency=provider.AT_ONCE, key=lambda tenant, **_: tenant)
one_sync = sk.Limit("sync", concurrency=1, key="tenant")


@sk.action(limits=[provider_rate, each_tenant])
def fetch(tenant: str, page: int) -> int:
    return len(provider.get_page(tenant, page))


@sk.workflow(limits=[one_sync])
def sync(tenant: str) -> int:
    return sum(sk.gather([fetch.delay(tenant, page) for page in range(provider.PAGES[tenant])]))


def subscribe(tenant: str, zone: str) -> None:
    """Sync this tenant every night, at half past two in its own time zone."""
    sync.handle(f"nightly-{tenant}").schedule(sk.Cron("30 2 * * *", tz=zone), tenant)


def changed(tenant: str):
    """The provider's webhook calls this for each contact that has changed."""
    return sync.handle(f"changes-{tenant}", debounce=0.5, max_wait=60).start(tenant)
