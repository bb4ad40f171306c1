"""start_many, on every database."""

from contextlib import nullcontext
from unittest.mock import patch

import pytest

import skipper_celery as sk
from skipper_celery.worker import publisher
from skipper_engine.store import inserts
from skipper_engine.store.inserts import Inserts
from tests.store.helpers import statements


@sk.workflow(name="store.add")
def add(a: int, b: int = 0) -> int:
    return a + b


@pytest.fixture
def skipper(make_skipper, database_url):
    skipper = make_skipper(database_url=database_url)
    skipper.migrate()
    return skipper


def test_many_runs_take_few_statements(skipper, messages, database_url):
    inputs = {f"r{n}": (n, 1) for n in range(1200)}
    with statements(skipper.engine.store.database.engine) as seen:
        handles = add.start_many(inputs, tags={"batch": "7"}, queue="bulk")
    assert len(seen) <= 12
    assert [handle.id for handle in handles] == list(inputs)
    assert sorted(messages) == sorted(inputs)[:1000]  # the sweeper sends the rest
    assert skipper.runs(tags={"batch": "7"}, queue="bulk").count() == 1200
    assert handles[5].describe().input == {"a": 5, "b": 1}


def test_a_repeat_starts_only_what_is_new_and_a_conflict_nothing(skipper, messages):
    add.start_many({"a": (1,), "b": (2,)}, tags={"x": "y"})
    add.start_many({"b": (2,), "c": (3,)}, tags={"x": "y"})
    with pytest.raises(sk.RunConflict, match="'c'"):
        add.start_many({"d": (4,), "c": (0,)})
    assert messages == sorted(skipper.runs().ids()) == ["a", "b", "c"]


@pytest.mark.parametrize(("rivals", "stored"), [(1, ["a", "b"]), (9, ["a"])])
def test_an_id_that_is_taken_at_the_last_moment(skipper, messages, monkeypatch, rivals, stored):
    add.handle("a").start(rivals)
    free, looks = Inserts._with_free_ids, []

    def blind_at_first(self, new, *rest):
        looks.append(new)
        return free(self, new, *rest) if len(looks) > 1 else list(new)

    monkeypatch.setattr(Inserts, "_with_free_ids", blind_at_first)
    with pytest.raises(sk.RunConflict) if rivals == 9 else nullcontext():
        add.start_many({"a": (1,), "b": (2,)}, tags={"x": "y"})
    assert messages == sorted(skipper.runs().ids()) == stored


def test_it_joins_a_transaction(skipper, messages, database_url, app_engine):
    with app_engine(database_url).connect() as connection:
        add.start_many([(1,), (2,)], using=connection)
        connection.rollback()
        handles = add.start_many([(3,), (4,)], using=connection)
        assert messages == []
        connection.commit()
    assert sorted(messages) == sorted(skipper.runs().ids()) == sorted(h.id for h in handles)


def test_bad_input_names_its_run_and_starts_nothing(h):
    with pytest.raises(sk.ArgumentError, match=r"because of 'b'.*should be int"):
        add.start_many({"a": (1,), "b": ("two",)})
    with pytest.raises(sk.ArgumentError, match=r"item 1 has int.*\(value,\)"):
        add.start_many([(1,), 2])
    assert (add.start_many([]), h.engine.store.schedule.count_open()) == ([], 0)
    assert [run.result() for run in add.start_many((n, n) for n in range(3))] == [0, 2, 4]


def test_a_late_conflict_leaves_nothing_in_the_callers_transaction(
    skipper, database_url, app_engine, monkeypatch
):
    monkeypatch.setattr(inserts, "_BATCH", 1)
    add.handle("b").start(9)
    with app_engine(database_url).begin() as connection, pytest.raises(sk.RunConflict):
        add.start_many({"a": (1,), "b": (2,)}, using=connection)
    assert list(skipper.runs().ids()) == ["b"]


def test_callers_with_other_ids_do_not_wait_for_each_other(make_skipper, server_url, app_engine):
    skipper, engine = make_skipper(database_url=server_url), app_engine(server_url)
    skipper.migrate()
    with engine.begin() as one, engine.begin() as other:
        add.start_many({"a": (1,), "c": (1,)}, using=one)
        add.start_many({"b": (1,), "d": (1,)}, using=other)
    assert skipper.runs().count() == 4


def test_a_translated_schema(make_skipper, postgresql_url, app_engine):
    make_skipper(database_url=postgresql_url).migrate()
    engine = app_engine(postgresql_url)
    with engine.begin() as connection:
        connection.exec_driver_sql("ALTER SCHEMA public RENAME TO shop; CREATE SCHEMA public")
    skipper = make_skipper(engine=engine.execution_options(schema_translate_map={None: "shop"}))
    skipper.engine.store.database.is_ready = True
    add.start_many([(1,), (2,)])
    assert (add.handle().start_inline(3).result(), skipper.runs().count()) == (3, 3)


def test_a_burst_of_starts_shares_messages(make_skipper, messages, monkeypatch):
    waker = make_skipper(database_url="sqlite://").engine.waker
    monkeypatch.setattr(publisher, "BURST_GAP_SECONDS", 3600)
    monkeypatch.setattr(publisher, "_BURST_SECONDS", 3600)
    ids = [add.handle().start(n).id for n in range(60)]
    assert messages == ids[:1]
    with patch.object(waker._publisher, "send", wraps=waker._publisher.send) as send:
        publisher._flush_all()
    assert (messages, len(send.call_args.args[0])) == (ids, 2)
