"""Django's connections go silent or read-only. They pass through a proxy in this process."""

import pytest
from django.db import connection, connections
from django.db.transaction import atomic

import skipper_celery as sk
from skipper_engine.execution.draining import run_due
from tests.django_app.inner.tools import stored
from tests.django_app.project.celery import skipper
from tests.django_app.project.ledger.models import Entry, labels
from tests.django_app.project.ledger.workflows import echo
from tests.support import eventually
from tests.support.proxy import Proxy

pytestmark = pytest.mark.usefixtures("migrated")


@pytest.fixture
def proxy(monkeypatch):
    with Proxy(connection.settings_dict["PORT"]) as proxy:
        monkeypatch.setitem(connection.settings_dict, "PORT", proxy.port)
        connection.close()
        yield proxy
    connections.close_all()
    skipper.engine.store.database.close()


def test_a_start_goes_on_over_a_new_connection(proxy, id):
    echo.handle().start(0)
    proxy.silence()

    echo.handle(id).start(1)
    assert stored(id).status == sk.Status.PENDING


def test_a_start_in_a_transaction_fails_with_it(proxy, id):
    with pytest.raises(sk.StoreError, match="went silent"), atomic():
        echo.handle().start(0)
        proxy.silence()
        echo.handle(id).start(1)

    assert stored(id) is None


@sk.action(transactional=True, retry=sk.Retry(attempts=1))
def post(trouble: str) -> None:
    if sk.attempt() == 1:
        TROUBLES[trouble]()
    Entry.objects.create(run=sk.run_id(), label="posted")


@sk.workflow
def posting(trouble: str) -> None:
    post(trouble)


def become_read_only():
    """As after a switchover, only a new connection can write."""
    with connection.cursor() as cursor:
        if connection.vendor == "postgresql":
            cursor.execute("SET TRANSACTION READ ONLY")
        else:
            cursor.execute("SIGNAL SQLSTATE 'HY000' SET MYSQL_ERRNO = 1290")


TROUBLES = {"read-only": become_read_only}


@pytest.mark.parametrize("trouble", ["read-only", "silence"])
def test_a_transactional_action_goes_on_over_a_new_connection(proxy, id, trouble):
    TROUBLES["silence"] = proxy.silence
    connection.ensure_connection()
    first = connection.connection

    run = posting.handle(id).start_inline(trouble)
    eventually(lambda: run_due(skipper.engine) is None)

    assert [entry.outcome for entry in run.history()] == ["retry", "ok"]
    assert labels(id) == ["posted"]
    assert connection.connection is not first
