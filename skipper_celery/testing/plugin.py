"""This pytest plugin provides the `skipper_harness` fixture."""

from collections.abc import Iterator

import pytest

from skipper_celery.testing.harness import Harness, free_local_names

_DJANGOS_FIXTURES = ("db", "transactional_db")


@pytest.hookimpl(trylast=True)
def pytest_runtest_teardown() -> None:
    free_local_names()


@pytest.fixture
def skipper_harness(request: pytest.FixtureRequest) -> Iterator[Harness]:
    """Give the test an open `Harness`, and close it afterwards.

    Its runs are in the framework's test database if the test may use one, or else in memory.
    """
    if request.config.pluginmanager.hasplugin("django"):
        # They grant access, so they must come first wherever the test lists them.
        for name in _DJANGOS_FIXTURES:
            if name in request.fixturenames:
                request.getfixturevalue(name)
    with Harness() as harness:
        yield harness
