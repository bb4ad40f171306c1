from decimal import Decimal

import pytest
from celery import Celery
from werkzeug import Client

import skipper_celery as sk
from skipper_celery.admin.server import StandaloneSite
from skipper_engine.store import schema
from tests.admin import shop as shops
from tests.admin.operators import AtATerminal, AtTheApi, AtTheSite
from tests.admin.reader import Visitor

ORDER = shops.Order("acme", Decimal("49.90"))


@pytest.fixture
def skipper(h, monkeypatch):
    monkeypatch.setenv("LOGNAME", "ann")
    return sk.Skipper(Celery(broker="memory://", set_as_current=False))


@pytest.fixture
def shop(h):
    return shops.define(h)


@pytest.fixture
def site(skipper):
    app = StandaloneSite(skipper)
    client = Client(app)
    client.get(f"/?token={app.token}")
    return Visitor(client)


@pytest.fixture
def waiting(h, shop):
    run = shop.Checkout.handle("waiting", tags={"customer": "acme"}).start(ORDER)
    h.drain()
    return run


@pytest.fixture
def blocked(h, shop):
    shop.faults["blocked", "charge"] = ConnectionError("the gateway is down")
    run = shop.Checkout.handle("blocked").start(ORDER)
    h.advance(600)
    return run


@pytest.fixture
def machine(h, shop):
    """It has stayed once, fired a hook, and timed out into SUSPENDED."""
    run = shop.Dunning.handle("machine").start(ORDER)
    run.send(shops.CardUpdated("expired-1"))
    h.advance(8 * shops.DAY)
    return run


@pytest.fixture
def overwrite(h):
    def overwrite(id, **columns):
        update = schema.runs.update().where(schema.runs.c.id == id).values(columns)
        h.engine.store.database.statement(lambda connection: connection.execute(update))

    return overwrite


@pytest.fixture
def operators(site, skipper):
    return {"site": AtTheSite(site), "api": AtTheApi(site), "cli": AtATerminal(skipper)}
