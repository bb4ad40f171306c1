from datetime import UTC, datetime

import pytest
from celery import Celery

import skipper_celery as sk
from skipper_celery import hosts
from skipper_celery.testing import Harness
from tests.operating.conftest import run  # noqa: F401
from tests.recovery.ledger import Ledger


@pytest.fixture
def ledger(h):
    return Ledger()


@pytest.fixture
def skipper(h):
    """Its calls go to the open harness."""
    return sk.Skipper(Celery("recovery", broker="memory://", set_as_current=False))


@pytest.fixture
def anywhere(database_url, monkeypatch):
    monkeypatch.setattr(hosts, "newest", None)
    with Harness(database_url, now=datetime(2030, 1, 1, tzinfo=UTC)) as harness:
        yield harness
