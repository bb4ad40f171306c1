"""Databases and brokers for every test. Each server starts when a test first needs it."""

import gc
import os
from collections import defaultdict
from contextlib import ExitStack

import hypothesis
import pytest

from tests.support.brokers import RabbitMQServer, RedisServer
from tests.support.databases import DATABASES, MariaDBServer, PostgreSQLServer

pytest_plugins = ["tests.support.harnessed"]

# A test needs a server if it uses one of these fixtures, or has one of these kinds as a parameter.
SERVER_FIXTURES = {"shared_server", "redis_server", "cluster"}
SERVER_KINDS = ("postgresql", "mariadb", "redis", "rabbitmq")

hypothesis.settings.register_profile(
    "quick",
    max_examples=60,
    derandomize=True,
    database=None,
    # Tests share few cores with servers and workers, so timings say nothing.
    deadline=None,
    suppress_health_check=[hypothesis.HealthCheck.too_slow],
)
hypothesis.settings.load_profile("quick")


def pytest_configure():
    # These would point the tests at the developer's own servers. Celery even prefers
    # CELERY_BROKER_URL to an app's explicit setting.
    for name in list(os.environ):
        if name.startswith(("CELERY_", "SKIPPER_", "PG")) and "SKIPPER_TESTS_" not in name:
            del os.environ[name]


@pytest.hookimpl(tryfirst=True)  # before `-m` reads the markers
def pytest_collection_modifyitems(items):
    cases = defaultdict(list)
    for item in items:
        if _needs_a_server(item):
            item.add_marker(pytest.mark.server)
        elif not item.get_closest_marker("server"):
            cases[item.nodeid.partition("[")[0]].append(item)
        # The command's tests run a few seeds, and the others up to hundreds.
        if item.path.parent.name == "simulation" and not item.name.startswith("test_the_command"):
            item.add_marker(pytest.mark.slow)
    for of_one_test in cases.values():
        middle = of_one_test[len(of_one_test) // 2]
        for item in of_one_test[1:-1]:
            if item is not middle:
                item.add_marker(pytest.mark.extra_case)


def _needs_a_server(item):
    parameters = item.callspec.params.values() if hasattr(item, "callspec") else ()
    # A fixture that picks its server by a parameter asks for it too late to be in `fixturenames`.
    names_a_kind = any(isinstance(value, str) and value in SERVER_KINDS for value in parameters)
    return names_a_kind or not SERVER_FIXTURES.isdisjoint(item.fixturenames)


def pytest_collection_finish():
    # Or every full collection of garbage would go through all the tests and all that they import.
    gc.collect()
    gc.freeze()


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport():
    return _fail_if_skipped((yield))


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_make_collect_report():
    return _fail_if_skipped((yield))


def _fail_if_skipped(report):
    forbidden = os.environ.get("SKIPPER_TESTS_NO_SKIP") == "1"
    if forbidden and report.skipped and not hasattr(report, "wasxfail"):
        _path, _line, reason = report.longrepr
        report.outcome = "failed"
        report.longrepr = f"{reason} (SKIPPER_TESTS_NO_SKIP=1 makes a skip a failure)"
    return report


@pytest.fixture(params=DATABASES)
def database_url(request):
    """A fresh, empty database of each kind in turn."""
    return request.getfixturevalue(f"{request.param}_url")


@pytest.fixture
def sqlite_url(tmp_path):
    return f"sqlite:///{tmp_path / 'skipper.db'}"


@pytest.fixture
def postgresql_url(postgresql_server):
    with postgresql_server.fresh_database() as url:
        yield url


@pytest.fixture
def mariadb_url(mariadb_server):
    with mariadb_server.fresh_database() as url:
        yield url


@pytest.fixture
def rabbitmq_url(rabbitmq_server):
    with rabbitmq_server.fresh_vhost() as url:
        yield url


@pytest.fixture
def redis_server():
    with RedisServer() as server:
        yield server


@pytest.fixture(scope="session")
def shared_server():
    """Returns the running server of a class. These are too slow to start for each test."""
    servers = {}

    def running(server_class):
        if server_class not in servers:
            servers[server_class] = stack.enter_context(server_class())
        # An earlier test may have left it stopped or frozen.
        servers[server_class].start()
        return servers[server_class]

    with ExitStack() as stack:
        yield running


@pytest.fixture
def postgresql_server(shared_server):
    return shared_server(PostgreSQLServer)


@pytest.fixture
def mariadb_server(shared_server):
    return shared_server(MariaDBServer)


@pytest.fixture
def rabbitmq_server(shared_server):
    return shared_server(RabbitMQServer)
