"""Fixtures for tests on the real engine and store, with a fake clock."""

from contextlib import contextmanager
from datetime import UTC, datetime
from types import SimpleNamespace

import pytest

import skipper_celery as sk
from skipper_celery import hosts
from skipper_celery.testing import Harness
from skipper_engine.store.database import Database
from tests.support.asserting import raising
from tests.support.faults import Faults


@pytest.fixture(scope="session")
def empty_tables():
    """A migrated database in memory. Migrating one anew would take most of a short test's time."""
    database = Database.at("sqlite://")
    database.ensure_tables()
    yield database
    database.close()


@pytest.fixture
def h(monkeypatch, empty_tables):
    monkeypatch.setattr(hosts, "newest", None)
    with Harness(now=datetime(2030, 1, 1, tzinfo=UTC)) as harness:
        # Not `harness.engine`, whose use lets a test define its names twice.
        _copy(empty_tables, harness._engine.store.database)
        yield harness


def _copy(source, target):
    with source.engine.connect() as old, target.engine.connect() as new:
        old.connection.driver_connection.backup(new.connection.driver_connection)


@pytest.fixture
def faults(h):
    """The harness's fault points. The test fails if a hook that it attaches never fires."""
    faults = Faults(h.engine)
    yield faults
    faults.check()


@pytest.fixture
def code():
    """Workflows branch on `code.new` to stand for a deploy, or a rollback."""
    return SimpleNamespace(new=False)


class Killed(BaseException):
    pass


class Process:
    """SIGKILL, in-process: from `die()` on, nothing that the run's owner writes gets through."""

    def __init__(self, harness, faults):
        self._harness, self._faults = harness, faults
        self._death = None

    def die(self):
        if self._death is None:
            self._death = self._faults.at("before_commit", "before_abandon", do=raising(Killed))
        raise Killed

    @contextmanager
    def dies(self):
        with pytest.raises(Killed):
            yield
        self._death.detach()
        self._death = None

    def recover(self):
        self._harness.advance(40)


@pytest.fixture
def process(h, faults):
    return Process(h, faults)


@pytest.fixture
def shop(h):
    """Actions that note what they did in `done`. `shop.during[name]` runs once, inside one."""
    shop = SimpleNamespace(done=[], keys=[], during={})

    def note(name):
        shop.done.append(name)
        shop.keys.append(sk.idempotency_key())
        shop.during.pop(name, lambda: None)()

    @sk.action
    def step(name: str) -> str:
        note(name)
        return name.upper()

    @sk.action
    def notify(name: str) -> None:
        note(name)

    @sk.action
    def charge(name: str) -> str:
        note(f"charge {name}")
        return f"pay-{name}"

    @charge.compensate
    def refund(payment: str, name: str) -> None:
        note(f"refund {payment}")

    vars(shop).update(step=step, notify=notify, charge=charge, refund=refund)
    return shop
