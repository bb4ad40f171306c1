"""`books` is an app on each database, in each of the three ways. `h` runs its workflows."""

import pytest

from tests.support.databases import DATABASES
from tests.transactional.books import WAYS, Books


@pytest.fixture(params=DATABASES)
def database(request):
    return request.param


@pytest.fixture(params=WAYS)
def way(request):
    return request.param


@pytest.fixture
def engine_options():
    return {}


@pytest.fixture
def books(request, h, database, way, engine_options):
    books = Books(request.getfixturevalue(f"{database}_url"), way, **engine_options)
    h.engine.store = books.skipper.engine.store
    h.engine.environment = books.skipper.framework
    yield books
    assert books.engine.pool.checkedout() == 0
