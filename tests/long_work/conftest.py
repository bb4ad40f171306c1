import pytest
from celery import Celery

import skipper_celery as sk
from skipper_celery import hosts
from skipper_celery.testing import Harness


@pytest.fixture
def anywhere(database_url, monkeypatch):
    """A harness on each kind of database."""
    monkeypatch.setattr(hosts, "newest", None)
    with Harness(database_url) as harness:
        yield harness


@pytest.fixture
def make_skipper(monkeypatch, request):
    """A real Skipper, with its threads, whose runs only move when a test executes them."""
    monkeypatch.setattr(hosts, "newest", None)

    def make(url):
        skipper = sk.Skipper(Celery(broker="memory://", set_as_current=False), database_url=url)
        request.addfinalizer(skipper.engine.store.database.close)
        return skipper

    return make


@pytest.fixture
def skipper(make_skipper, database_url):
    return make_skipper(database_url)
