"""`db.session` in a transactional action."""

from contextlib import suppress

import pytest
import sqlalchemy as sa

import skipper_celery as sk
from tests.support.asserting import assert_blocked
from tests.transactional.books import start


def fail_once():
    if sk.attempt() == 1:
        raise ConnectionError


def test_its_commits_and_rollbacks_stay_inside_the_actions_transaction(site, h):
    session, Note = site.db.session, site.Note

    @sk.action(transactional=True)
    def jot() -> list[str]:
        session.add(Note(text=f"committed {sk.attempt()}"))
        session.commit()
        session.add(Note(text="rolled back"))
        session.flush()
        session.rollback()
        with session.begin():
            session.add(Note(text=f"begun {sk.attempt()}"))
        sk.connection().execute(sa.insert(Note).values(text=f"direct {sk.attempt()}"))
        seen = sorted(note.text for note in Note.query)
        session.add(Note(text="pending"))
        fail_once()
        return seen

    run = start(jot)
    h.advance(10)

    assert run.result() == ["begun 2", "committed 2", "direct 2"]
    assert site.notes() == [*run.result(), "pending"]


def test_a_pending_row_that_breaks_a_constraint_fails_the_action(site, h):
    @sk.action(transactional=True)
    def jot() -> None:
        site.db.session.add(site.Note(text="a"))
        site.db.session.commit()
        site.db.session.add(site.Note(text="a"))

    with pytest.raises(sk.RunBlocked, match="IntegrityError"):
        start(jot).result()
    assert site.notes() == []


@pytest.mark.parametrize("rolls_back", [True, False])
def test_a_failed_flush_that_is_caught_needs_a_rollback(site, h, rolls_back):
    @sk.action(transactional=True)
    def jot() -> None:
        for _ in range(2):
            site.db.session.add(site.Note(text="a"))
            with suppress(sa.exc.IntegrityError):
                site.db.session.flush()
                site.db.session.commit()
        if rolls_back:
            site.db.session.rollback()

    run = start(jot)
    h.drain()

    assert run.describe().status == ("COMPLETED" if rolls_back else "BLOCKED")
    assert site.notes() == ["a"] * rolls_back


@pytest.mark.parametrize("commits", [True, False])
def test_a_task_whose_base_class_pushes_an_app_context(site, h, commits):
    class FlaskTask(site.celery.Task):
        def __call__(self, *args, **kwargs):
            with site.app.app_context():
                return self.run(*args, **kwargs)

    @sk.action(transactional=True)
    @site.celery.task(base=FlaskTask, shared=False)
    def jot() -> None:
        site.db.session.add(site.Note(text=f"attempt {sk.attempt()}"))
        if commits:
            site.db.session.commit()
        fail_once()

    start(jot)
    h.advance(10)

    assert site.notes() == ["attempt 2"]


def test_another_bind_may_be_read_but_not_written(site, h):
    with site.app.app_context():
        site.db.session.add(site.Archived())
        site.db.session.commit()

    @sk.action(transactional=True)
    def jot(writes: bool) -> int:
        site.db.session.add(site.Note(text=str(writes)))
        count = site.Archived.query.count()
        if writes:
            site.db.session.add(site.Archived())
        return count

    @sk.workflow
    def jotting(writes: bool) -> int:
        return jot(writes)

    writer = jotting.handle().start(True)
    h.drain()

    assert_blocked(writer, "another database", "ordinary action")
    assert jotting.handle().start(False).result() == 1
    assert site.notes() == ["False"]


def test_an_ordinary_action_afterwards_has_an_ordinary_session(site, h):
    @sk.action(transactional=True)
    def first() -> None:
        site.db.session.add(site.Note(text="first"))

    @sk.action
    def second() -> None:
        site.db.session.add_all([site.Note(text="second"), site.Archived()])
        site.db.session.commit()
        site.db.session.add(site.Note(text="never committed"))

    start(lambda: (first(), second())).result()

    assert site.notes() == ["first", "second"]


@pytest.mark.parametrize("url", ["sqlite://"])
@pytest.mark.parametrize("fails", [False, True])
def test_a_teardown_that_rolls_back_loses_nothing_silently(site, h, fails):
    site.app.teardown_appcontext(lambda error: site.db.session.rollback())

    @sk.action(transactional=True)
    def jot() -> None:
        site.db.session.add(site.Note(text="outer"))
        with suppress(ValueError), site.app.app_context():
            site.db.session.add(site.Note(text="inner"))
            if fails:
                raise ValueError

    run = start(jot)
    h.drain()

    if fails:
        assert_blocked(run, "teardown", "Let the error out")
    assert site.notes() == ([] if fails else ["inner", "outer"])


@pytest.mark.parametrize("url", ["sqlite://"])
@pytest.mark.parametrize("transactional", [False, True])
def test_only_an_action_with_a_transaction_may_call_a_transactional_one(site, h, transactional):
    @sk.action(transactional=True)
    def jot() -> None:
        site.db.session.add(site.Note(text="a"))

    @sk.action(transactional=transactional)
    def outer() -> None:
        jot()

    run = start(outer)
    h.drain()

    if not transactional:
        assert_blocked(run, "Call jot from the workflow")
    assert site.notes() == ["a"] * transactional
    with site.app.app_context():
        jot()
        assert len(site.db.session.new) == 1
