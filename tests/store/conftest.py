import pytest
import sqlalchemy as sa
from celery import Celery

import skipper_celery as sk
from skipper_celery import hosts
from skipper_celery.worker import publisher
from skipper_celery.worker.publisher import Publisher
from skipper_engine.store.database import Database
from skipper_engine.store.store import Store


@pytest.fixture(params=["postgresql", "mariadb"])
def server_kind(request):
    return request.param


@pytest.fixture
def server(request, server_kind):
    return request.getfixturevalue(f"{server_kind}_server")


@pytest.fixture
def server_url(request, server_kind):
    """For what SQLite doesn't have: row locks, and connections that can die."""
    return request.getfixturevalue(f"{server_kind}_url")


@pytest.fixture
def open_store(request):
    def opened(url_or_engine, namespace="default"):
        make = Database.at if isinstance(url_or_engine, str) else Database.sharing
        database = make(url_or_engine)
        request.addfinalizer(database.close)
        return Store(database, namespace)

    return opened


@pytest.fixture
def store(database_url, open_store):
    return open_store(database_url)


@pytest.fixture
def app_engine(request):
    """Makes engines with the settings that an app would have."""

    def made(url, **options):
        engine = sa.create_engine(url, **options)
        request.addfinalizer(engine.dispose)
        return engine

    return made


@pytest.fixture
def messages(monkeypatch):
    """The ids of the runs that a message was sent for."""
    sent = []

    def send(_, messages):
        for id, _due_at, *more in (message.args for message in messages):
            sent.extend([id, *(more[0] if more else ())])

    monkeypatch.setattr(Publisher, "send", send)
    monkeypatch.setattr(publisher, "BURST_GAP_SECONDS", -1)
    return sent


@pytest.fixture
def make_skipper(request, monkeypatch, messages):
    monkeypatch.setattr(hosts, "newest", None)

    def made(**settings):
        app = Celery("store", broker="memory://", set_as_current=False)
        skipper = sk.Skipper(app, **settings)
        request.addfinalizer(skipper.engine.store.database.close)
        return skipper

    return made
