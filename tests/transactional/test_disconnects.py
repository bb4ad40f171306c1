"""The database ends its connections, between actions and during them."""

import pytest
import sqlalchemy as sa

import skipper_celery as sk
from tests.support import eventually
from tests.transactional.books import entries, outcomes, start

pytestmark = pytest.mark.parametrize("database", ["postgresql", "mariadb"])


@pytest.fixture
def disconnect(request, books, database):
    server, name = request.getfixturevalue(f"{database}_server"), books.engine.url.database
    left = {
        "postgresql": "SELECT 1 FROM pg_stat_activity WHERE datname = :name",
        "mariadb": "SELECT 1 FROM information_schema.processlist WHERE db = :name",
    }

    def disconnect():
        server.disconnect(name)
        eventually(lambda: not server.execute(left[database], name=name))

    return disconnect


def test_between_actions_it_costs_no_attempt(books, disconnect):
    @sk.action(transactional=True, retry=sk.Retry(attempts=1))
    def post(label: str) -> None:
        books.write(label)

    @sk.workflow
    def twice():
        post("a")
        with sk.unchecked():
            disconnect()
        post("b")

    run = twice.handle().start()
    run.result()

    assert (books.rows(), outcomes(run)) == (["a", "b"], ["ok", "ok"])


@pytest.mark.parametrize("writes_on", [True, False])
def test_during_an_action_it_is_retried(h, books, disconnect, writes_on):
    @sk.action(transactional=True)
    def post() -> None:
        books.write(f"attempt {sk.attempt()}")
        if sk.attempt() == 1:
            disconnect()
            if writes_on:
                books.write("more")

    run = start(post)
    h.advance(10)

    assert (books.rows(), outcomes(run)) == (["attempt 2"], ["retry", "ok"])


def test_a_cancel_in_the_backoff_finds_nothing_written_and_nothing_to_undo(h, books, disconnect):
    calls = []

    @sk.action(transactional=True)
    def post() -> None:
        calls.append("post")
        books.write("posted")
        disconnect()

    @post.compensate
    def unpost(_: None) -> None:
        calls.append("unpost")

    run = start(post)
    h.drain()
    run.cancel()
    h.advance(10)

    assert (calls, books.rows(), outcomes(run)) == (["post"], [], ["retry", "cancelled"])
    assert run.describe().status == sk.Status.CANCELLED


@pytest.mark.parametrize("way", ["flask"])
def test_an_ordinary_action_is_retried_too(h, books, disconnect):
    @sk.action
    def post() -> None:
        books.write(f"attempt {sk.attempt()}")
        if sk.attempt() == 1:
            disconnect()
        books.db.session.commit()

    run = start(post)
    h.advance(10)

    assert (books.rows(), outcomes(run)) == (["attempt 2"], ["retry", "ok"])


@pytest.mark.parametrize("way", ["engine"])
@pytest.mark.parametrize("transactional", [True, False])
def test_a_database_that_refuses_connections_fails_no_run(h, books, transactional):
    outages, refusals = ["Connection refused"], []

    @sa.event.listens_for(books.engine, "do_connect")
    def refuse(dialect, *_):
        if refusals:
            raise dialect.loaded_dbapi.OperationalError(2003, refusals.pop())

    @sk.action(transactional=transactional)
    def post() -> None:
        with books.engine.begin() as connection:
            connection.execute(entries.insert().values(label="a"))

    @sk.workflow
    def unlucky():
        if outages:
            books.engine.dispose()
            refusals.append(outages.pop())
        post()

    run = unlucky.handle().start()
    h.advance(10)

    assert outcomes(run) == ["retry", "ok"]
    assert books.rows() == ["a"]
