"""Real workers on a database that is read-only or silent for a while."""

import pytest

from tests.support import eventually, journal
from tests.support.proxy import Proxy
from tests.workers import shop
from tests.workers.runs import SHORT_LEASE, outcomes, outlast_the_lease

pytestmark = [
    pytest.mark.cluster(settings=SHORT_LEASE),
    pytest.mark.parametrize("database", ["postgresql", "mariadb"]),
]


@pytest.fixture
def server(request, database):
    return request.getfixturevalue(f"{database}_server")


@pytest.fixture
def proxy(server):
    with Proxy(server.port) as proxy:
        yield proxy


@pytest.fixture
def database_url(request, database, server, proxy):
    return proxy.url(server.as_an_ordinary_user(request.getfixturevalue(f"{database}_url")))


@pytest.fixture
def busy(celery_setup):
    """A run that is in the middle of its second action."""
    journal.hold("busy", "b")
    run = shop.steps.handle("busy").start("a", "b", "c")
    journal.wait_until_held("busy", "b")
    return run


def assert_nothing_was_lost(busy):
    busy.result(60)
    assert (journal.effects("busy"), outcomes(busy)) == (["a", "b", "c"], ["ok"] * 3)


def test_a_read_only_spell_that_outlasts_the_lease(busy, celery_setup, server, skipper):
    server.set_read_only(True)
    try:
        journal.release("busy", "b")
        celery_setup.worker.wait_for_log("Run 'busy' is set aside")
        outlast_the_lease()
    finally:
        server.set_read_only(False)

    assert_nothing_was_lost(busy)


@pytest.mark.cluster(concurrency=1, settings={"worker_max_tasks_per_child": 1})
def test_a_child_that_is_recycled_meanwhile_loses_no_result(busy, celery_setup, server):
    server.set_read_only(True)
    try:
        journal.release("busy", "b")
        celery_setup.app.send_task("plain", ["by the next child"])
        eventually(lambda: journal.read("plain"))
        outlast_the_lease()
    finally:
        server.set_read_only(False)

    assert_nothing_was_lost(busy)


def test_connections_that_go_silent(busy, celery_setup, proxy):
    proxy.silence()
    journal.release("busy", "b")

    shop.sleeper.handle("new").start(1).result(60)
    busy.result(60)
    assert journal.effects("new") == ["before", "after"]
    assert journal.effects("busy") in (["a", "b", "c"], ["a", "b", "b", "c"])
    celery_setup.worker.assert_log_exists("has been silent")
