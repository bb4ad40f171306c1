"""What a whole run asks of the database: how many statements, and how large."""

import random

import pytest
import sqlalchemy as sa
from sqlalchemy.engine.interfaces import CacheStats

import skipper_celery as sk
from skipper_celery.testing import Harness
from skipper_engine.errors import StoreError
from skipper_engine.limits import MIB, VALUE_BYTES
from skipper_engine.store.rows import Write
from tests.store.helpers import add, sql, statements

LARGEST = VALUE_BYTES - 16


@sk.action(name="store.step")
def step(n: int) -> int:
    return n


@sk.action(name="store.reserve")
def reserve(n: int) -> int:
    return n


@reserve.compensate
def release_store_reservation(result: int, n: int) -> None:
    pass


@sk.workflow(name="store.steps")
def steps(count: int, undoable: bool) -> int:
    return sum((reserve if undoable else step)(n) for n in range(count))


@sk.action(name="store.reverse")
def reverse(data: bytes) -> bytes:
    return data[::-1]


@sk.workflow(name="store.bulky")
def bulky(data: bytes, again: bool) -> bytes:
    for _ in range(3):
        data = reverse(data)
    if again:
        sk.continue_as_new(data, False)
    sk.sleep(1)
    return reverse(data)


@pytest.mark.parametrize(
    ("mode", "actions", "undoable", "expected"),
    [
        (sk.EVENTUAL, 5, False, 2),
        (sk.EVENTUAL, 500, False, 2),
        (sk.IMMEDIATE, 5, False, 7),
        (sk.IMMEDIATE, 5, True, 7),
    ],
)
def test_an_inline_run(database_url, make_skipper, messages, mode, actions, undoable, expected):
    skipper = make_skipper(database_url=database_url, checkpoint_mode=mode)
    skipper.migrate()
    # The store sends BEGIN and COMMIT as statements, so they are counted too.
    with statements(skipper.engine.store.database.engine) as seen:
        run = steps.handle("r").start_inline(actions, undoable)
        assert run.result(0) == sum(range(actions))
    assert len(seen) == expected
    assert messages == []
    skipper.erase("r")
    with pytest.raises(sk.RunNotFound):
        run.result(0)


def test_a_claim_is_compiled_only_once(store):
    assert store.runs.claim("r", 1, 2) is None
    seen = []

    @sa.event.listens_for(store.database.engine, "before_cursor_execute")
    def note(connection, cursor, statement, parameters, context, many):
        if statement.startswith("UPDATE"):
            seen.append(context.cache_hit)

    assert store.runs.claim("r", 3, 4) is None
    assert seen == [CacheStats.CACHE_HIT]


def test_mariadb_itself_counts_no_more(mariadb_url, make_skipper):
    store = make_skipper(database_url=mariadb_url, checkpoint_mode=sk.EVENTUAL).engine.store

    def asked():
        return int(sql(store, "SHOW SESSION STATUS LIKE 'Questions'")[0][1])

    before = asked()
    steps.handle("r").start_inline(5, False)
    assert asked() - before - 1 == 2


@pytest.mark.parametrize("mode", [sk.IMMEDIATE, sk.EVENTUAL])
@pytest.mark.slow
def test_the_largest_values_pass_through(database_url, make_skipper, mode):
    make_skipper(database_url=database_url, checkpoint_mode=mode)
    data = random.Random(0).randbytes(LARGEST - 16)
    with Harness(database_url=database_url) as harness:
        run = bulky.handle("r").start(data, True)
        harness.advance(2)
        came_back_whole = run.result() == data[::-1]
    assert came_back_whole


def test_a_row_with_several_large_blobs(store):
    blobs = {
        name: random.Random(name).randbytes(size * MIB)
        for name, size in {"state": 12, "history": 4, "detail": 4}.items()
    }
    run = add(store, start=blobs["state"])
    assert store.runs.write(run, Write(blobs), if_no_news=True)
    stored = store.runs.get("r")
    assert [n for n, b in (blobs | {"start": run.start}).items() if getattr(stored, n) != b] == []


def test_a_blob_that_mariadb_cannot_hold_is_refused_whole(mariadb_url, open_store):
    store = open_store(mariadb_url)
    run = add(store)
    with pytest.raises(StoreError, match="max_allowed_packet"):
        store.runs.write(run, Write({"state": bytes(17 * MIB)}), if_no_news=True)
    assert store.runs.get("r") == run
