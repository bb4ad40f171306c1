"""Actions that use the ORM, on the real database. Eager mode stands in for a worker."""

import pytest
from django.db import DatabaseError, IntegrityError, connection
from django.db.transaction import atomic
from django.utils import timezone, translation

import skipper_celery as sk
from skipper_engine.execution.draining import run_due
from tests.django_app.inner.tools import needs_a_server, stored
from tests.django_app.project.celery import app, skipper
from tests.django_app.project.ledger import workflows as ledger
from tests.django_app.project.ledger.models import Account, Kind, Priority, labels
from tests.support.asserting import assert_blocked

UNDONE = "undo {} in atomic: True"
needs_postgresql = pytest.mark.skipif(connection.vendor != "postgresql", reason="PostgreSQL only")


@pytest.fixture(autouse=True)
def eager(migrated):
    app.conf.task_always_eager = True


def cause_of_failure(run):
    with pytest.raises(sk.RunFailed) as failure:
        run.result(30)
    return failure.value.__cause__


def test_an_undo_is_transactional_too(id):
    run = ledger.Approval.handle(id).start()
    run.signal(ledger.Approval.decide, False)
    assert isinstance(cause_of_failure(run), ValueError)
    assert labels(id) == ["opened", UNDONE.format("opened")]


def test_a_transactional_action_emits_beside_its_transaction(id):
    @sk.action(transactional=True)
    def count() -> None:
        Account.objects.count()  # which takes its snapshot
        for number in range(200):
            sk.emit(number)

    @sk.workflow
    def counting() -> None:
        count()

    assert [item.value for item in counting.handle(id).start().stream()] == list(range(200))


def test_delayed_actions_and_their_undos(id):
    assert isinstance(cause_of_failure(ledger.delayed.handle(id).start(True)), ValueError)
    assert sorted(labels(id)) == ["a", "b", UNDONE.format("a"), UNDONE.format("b")]


def test_every_kind_of_action_has_the_workflows_language_and_zone(id):
    def locale():
        return translation.get_language(), timezone.get_current_timezone_name()

    async def awaited():
        return locale()

    kinds = [sk.action(locale), sk.action(locale, name="timed", timeout=60), sk.action(awaited)]

    @sk.workflow
    def abroad() -> set:
        with translation.override("de"), timezone.override("Asia/Tokyo"):
            return {kind() for kind in kinds}

    assert abroad.handle(id).start().result(30) == {("de", "Asia/Tokyo")}


def test_an_async_action_commits(id):
    ledger.in_async.handle(id).start(False).result(30)
    assert labels(id) == ["async"]
    assert ledger.echo.handle(f"{id}/other").result(30) == "started"


def test_an_async_action_rolls_back(id):
    assert isinstance(cause_of_failure(ledger.in_async.handle(id).start(True)), ValueError)
    assert (labels(id), stored(f"{id}/other")) == ([], None)


def test_a_plain_query_in_an_async_action_blocks_and_undoes_nothing(id):
    assert_blocked(ledger.misuse.handle(id).start(), "SynchronousOnlyOperation: ")
    assert labels(id) == ["first"]


@pytest.mark.parametrize(
    ("what", "error"),
    [
        ("raise", ValueError),
        ("start and raise", ValueError),
        ("break a foreign key", IntegrityError),
    ],
)
def test_a_failure_leaves_no_write(id, what, error):
    run = ledger.book_and.handle(id).start(what)
    assert isinstance(cause_of_failure(run), error)
    assert (labels(id), stored(f"{id}/other")) == ([], None)
    assert [entry.outcome for entry in run.history()] == ["failed"]


@pytest.mark.parametrize(
    ("what", "words"),
    [
        ("return a model", "pass its primary key"),
        ("swallow an error", "marked for rollback"),
        pytest.param("hide the end", "was ended", marks=needs_a_server),
        pytest.param("query after an error", "is aborted", marks=needs_postgresql),
        ("be durable", "durable atomic block"),
        ("write elsewhere", "write to the database 'other'"),
        ("write elsewhere in a WITH", "write to the database 'other'"),
    ],
)
def test_a_bug_blocks_and_leaves_no_write(id, what, words):
    assert_blocked(ledger.book_and.handle(id).start(what), words)
    assert labels(id) == []


@pytest.mark.parametrize("which", ledger.MISTAKES)
def test_a_django_bug_blocks_and_undoes_nothing(id, which):
    assert_blocked(ledger.mistaken.handle(id).start(which), which)
    assert labels(id) == ["first"]


@needs_postgresql
def test_a_triggers_refusal_is_no_bug(id):
    run = ledger.book_and.handle(id).start("meet a trigger")
    assert isinstance(cause_of_failure(run), DatabaseError)


@pytest.mark.parametrize("what", ["commit", "commit and time out"])
def test_sql_that_commits_blocks_and_is_not_repeated(id, what):
    assert_blocked(ledger.book_and.handle(id).start(what), "SQL that commits")
    assert labels(id) == ["booked"]


def test_another_alias_may_be_read_in_the_action_and_written_after_it(id):
    assert ledger.book_and.handle(id).start("read elsewhere").result(30) == 0
    Account.objects.using("other").create(name=id)


def test_an_error_in_on_commit_does_not_repeat_or_fail_the_action(id, caplog):
    assert ledger.book_and.handle(id).start("raise on commit").result(30) == "kept"
    assert labels(id) == ["booked"]
    assert "it went wrong" in caplog.text


def test_a_run_that_an_action_starts_is_woken_by_the_commit(id):
    ledger.book_and.handle(id).start("start")
    assert stored(f"{id}/other").status == sk.Status.COMPLETED
    assert labels(id) == ["booked"]


def test_an_action_that_could_not_commit_is_refused(id):
    app.conf.task_always_eager = False
    run = ledger.book_and.handle(id).start("start")
    with atomic():
        run_due(skipper.engine)
    assert_blocked(run, "already in a transaction")
    assert labels(id) == []


def test_the_orms_errors_are_caught_by_their_classes(id):
    assert ledger.catch_orm_errors.handle(id).start().result(30) == ["duplicate", "missing"]


def test_choices_keep_their_types(id):
    kind, priority = ledger.choices.handle(id).start(Kind.CREDIT, Priority.HIGH).result(30)
    assert kind is Kind.CREDIT
    assert priority is Priority.HIGH


@pytest.mark.parametrize("wrap", [lambda model: model, lambda model: {"accounts": [model]}])
def test_a_model_instance_is_refused(id, wrap):
    with pytest.raises(sk.SkipperError, match="pass its primary key"):
        ledger.echo.handle(id).start(wrap(Account.objects.create(name=id)))
    assert stored(id) is None
