"""An action's writes and its checkpoint are committed together, or not at all."""

from contextvars import Context

import pytest
import sqlalchemy as sa

import skipper_celery as sk
from skipper_engine.clock import FOREVER
from tests.store.helpers import sql
from tests.support.asserting import assert_blocked
from tests.transactional.books import outcomes, start


class Declined(Exception):
    pass


@pytest.fixture
def post(books):
    @sk.action(transactional=True)
    def post(label: str) -> str:
        books.write(label)
        return label.upper()

    @post.compensate(transactional=True)
    def reverse(result: str, label: str) -> None:
        books.write(f"reverse {result}")
        if sk.attempt() == 1:
            raise ConnectionError

    return post


def test_the_writes_and_the_checkpoint_appear_together(books, post, monkeypatch):
    seen, commit = [], books.engine.dialect.do_commit

    def look():
        # In an empty context, or the handle would read on the action's own connection.
        seen.append((books.rows(), Context().run(outcomes, run)))

    def watched(connection):
        look()
        commit(connection)
        look()

    run = start(post, "a")
    monkeypatch.setattr(books.engine.dialect, "do_commit", watched)

    assert run.result() == "A"
    assert seen == [([], []), (["a"], ["ok"])]


@pytest.mark.parametrize("mode", [sk.IMMEDIATE, sk.EVENTUAL])
def test_called_delayed_and_undone_each_writes_once(h, books, post, mode):
    @sk.workflow(checkpoint_mode=mode)
    def doomed():
        post("a")
        post.delay("b").result()
        raise Declined

    run = doomed.handle().start()
    h.advance(10)

    assert run.describe().status == sk.Status.FAILED
    assert books.rows() == ["a", "b", "reverse A", "reverse B"]


def test_eventual_results_before_it_are_durable_with_it(h, books, process):
    drawn = []

    @sk.action
    def draw() -> int:
        drawn.append(1)
        return len(drawn)

    @sk.action(transactional=True)
    def keep(number: int) -> None:
        books.write(f"number {number}")

    @sk.workflow(checkpoint_mode=sk.EVENTUAL)
    def lottery():
        keep(draw())
        return process.die() if draw() == 2 else "done"

    run = lottery.handle().start()
    with process.dies():
        h.drain()
    process.recover()

    assert run.result() == "done"
    assert books.rows() == ["number 1"]


def test_a_history_that_outgrows_the_row_replays(h, books):
    @sk.action(transactional=True)
    def note(number: int) -> str:
        books.write(str(number))
        return str(number) * 3000

    @sk.workflow
    def wordy():
        notes = [note(number) for number in range(5)]
        sk.sleep(1)
        return [text[0] for text in notes]

    run = wordy.handle().start()
    h.advance(1)

    assert run.result() == books.rows() == list("01234")
    assert outcomes(run) == ["ok"] * 5


def test_what_goes_wrong_leaves_no_rows(h, books):
    @sk.action(transactional=True, timeout=5, retry=sk.Retry(attempts=1))
    def faulty(fault: str):
        books.write(fault)
        if fault == "raises":
            raise Declined
        h.advance(6 if fault == "overruns" else 0)
        return object() if fault == "unstorable" else None

    @sk.workflow
    def trying(fault: str):
        try:
            faulty(fault)
        except Exception as error:
            return type(error).__name__

    assert trying.handle().start("raises").result() == "Declined"
    assert trying.handle().start("overruns").result() == "TimeoutError"
    unstorable = trying.handle().start("unstorable")
    assert trying.handle().start("fine").result() is None
    assert_blocked(unstorable, "faulty", "CodecError")
    assert books.rows() == ["fine"]


@pytest.mark.parametrize("database", ["sqlite", "postgresql"])  # MariaDB defers no constraint
def test_a_constraint_that_fails_at_the_commit_fails_the_action(books, database):
    books.set_up(
        "CREATE TABLE owners (id INT PRIMARY KEY)",
        "CREATE TABLE pets (owner INT REFERENCES owners DEFERRABLE INITIALLY DEFERRED)",
    )
    if database == "sqlite":
        sa.event.listen(books.engine, "connect", lambda c, _: c.execute("PRAGMA foreign_keys=ON"))
    returned = []

    @sk.action(transactional=True, fail_on=sa.exc.IntegrityError)
    def adopt() -> None:
        books.write("a")
        books.sql("INSERT INTO pets VALUES (7)")
        returned.append(True)

    run = start(adopt)

    with pytest.raises(sk.RunFailed, match="IntegrityError"):
        run.result()
    assert (returned, books.rows(), outcomes(run)) == ([True], [], ["failed"])


@pytest.mark.parametrize("database", ["postgresql"])
def test_a_trigger_that_raises_at_the_commit_is_the_actions_error(h, books, post):
    books.set_up(
        "CREATE FUNCTION f() RETURNS trigger AS $$BEGIN RAISE 'unbalanced'; END$$ LANGUAGE plpgsql",
        "CREATE CONSTRAINT TRIGGER balanced AFTER INSERT ON entries INITIALLY DEFERRED "
        "FOR EACH ROW EXECUTE FUNCTION f()",
    )

    run = start(post, "a")
    h.drain()

    assert_blocked(run, "post #1 raised", "unbalanced")
    assert books.rows() == []


@pytest.mark.parametrize("arrives", [True, False])
def test_a_commit_with_no_reply_writes_once(h, books, post, monkeypatch, arrives):
    dialect = books.engine.dialect
    commit = dialect.do_commit

    def unanswered(connection):
        monkeypatch.setattr(dialect, "do_commit", commit)
        if arrives:
            commit(connection)
        raise dialect.loaded_dbapi.OperationalError(2013, "Lost connection")

    run = start(post, "a")
    monkeypatch.setattr(dialect, "do_commit", unanswered)
    h.advance(10)

    assert run.result() == "A"
    assert books.rows() == ["a"]
    assert outcomes(run) == (["ok"] if arrives else ["lost", "ok"])


@pytest.mark.parametrize("database", ["postgresql", "mariadb"])  # SQLite admits no second writer
def test_an_action_whose_run_was_claimed_meanwhile_writes_nothing(h, books):
    @sk.action(transactional=True)
    def stale() -> None:
        books.write("a")
        books.set_up(f"UPDATE skipper_runs SET epoch = epoch + 1, due_at = {FOREVER}")

    run = start(stale)
    h.drain()

    assert books.rows() == outcomes(run) == []


def test_connections_go_back_to_the_pool_as_they_were(books, post, database):
    def modes():
        with books.engine.connect() as connection:
            raw = connection.connection.dbapi_connection
            if database == "sqlite":
                return raw, raw.isolation_level is None, raw.in_transaction
            if database == "postgresql":
                idle = connection.exec_driver_sql("SHOW idle_in_transaction_session_timeout")
                return raw, raw.autocommit, idle.scalar()
            idle = connection.exec_driver_sql("SELECT @@idle_transaction_timeout")
            return raw, raw.get_autocommit(), idle.scalar()

    books.skipper.runs().count()  # the store keeps the first connection that it uses for itself
    before = modes()
    start(post, "a").result()

    assert modes() == before
    assert before[1] == (books.way == "database_url")


@pytest.mark.parametrize("way", ["engine", "flask"])
@pytest.mark.parametrize("engine_options", [{"isolation_level": "AUTOCOMMIT"}])
def test_an_engine_in_autocommit_still_gives_a_transaction(h, books):
    @sk.action(transactional=True)
    def shaky() -> None:
        books.write(f"attempt {sk.attempt()}")
        if sk.attempt() == 1:
            raise ConnectionError

    start(shaky)
    h.advance(10)

    assert books.rows() == ["attempt 2"]


@pytest.mark.parametrize(("database", "way"), [("postgresql", "database_url")])
def test_a_new_column_does_not_fail_an_action(h, books):
    @sk.action(transactional=True)
    def columns() -> int:
        return len(sk.connection().exec_driver_sql("SELECT * FROM widening").keys())

    counting = sk.workflow(name="counting")(lambda: [columns() for _ in range(4)])
    for change, expected in (
        ("CREATE TABLE widening (a INT)", 1),
        ("ALTER TABLE widening ADD b INT", 2),
    ):
        sql(h.engine.store, change)
        assert counting.handle().start().result() == [expected] * 4
