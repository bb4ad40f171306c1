"""Without `using`, a handle joins `db.session` while that has uncommitted writes."""

import asyncio
from contextlib import suppress

import pytest
import sqlalchemy as sa
from click.testing import CliRunner
from sqlalchemy import orm

import skipper_celery as sk
from skipper_celery.cli import main
from skipper_celery.flask import admin_blueprint
from skipper_celery.testing import Harness
from tests.canvas.test_workflows_as_tasks import deliver
from tests.machines.parts import Ev, S, Stop, stoppable
from tests.support.asserting import assert_blocked


@pytest.fixture
def flows(site):
    class Waiter(sk.Workflow):
        done: bool = sk.state_field(False)

        def run(self) -> None:
            sk.wait_until(lambda: self.done)

        @sk.signal
        def finish(self) -> None:
            self.done = True

    class Gate(sk.StateMachine[S, Ev, None]):
        initial = S.A

        def define(self, m):
            stoppable(m, S.A)

    return Waiter, Gate


@pytest.fixture
def waiter(flows):
    return flows[0]


def statuses(site):
    return {run.id: run.status for run in site.skipper.runs()}


def write(site, how):
    session, note = site.db.session, site.Note
    match how:
        case "added" | "flushed":
            session.add(note(text="new"))
            if how == "flushed":
                session.flush()
        case "changed":
            note.query.one().text = "changed"
        case "deleted":
            session.delete(note.query.one())
        case "executed":
            session.execute(sa.update(note).values(text="changed"))
        case "text":
            session.execute(sa.text("/* why */ update note set text = 'changed'"))
        case "driver":
            session.connection().exec_driver_sql("DELETE FROM note")
        case "savepoint":
            with session.begin_nested():
                session.add(note(text="new"))
        case "another bind":
            session.execute(sa.insert(site.Archived).values(id=sa.func.random() % 1000))


WRITES = ["added", "flushed", "changed", "deleted", "executed", "text", "driver", "savepoint"]


def test_a_start_commits_or_rolls_back_with_any_kind_of_write(site, h, waiter, caplog):
    woken = []
    h.engine.waker.takes = lambda due_at: True
    h.engine.waker.wake = lambda runs: woken.extend(run.id for run in runs)
    for how in [*WRITES, "another bind"]:
        for commits in (False, True):
            with site.app.app_context():
                session = site.db.session
                session.execute(sa.delete(site.Note))
                session.add(site.Note(text="old"))
                session.commit()
                write(site, how)
                waiter.handle(how).start()
                assert how not in woken
                session.commit() if commits else session.rollback()
            assert (how in statuses(site), how in woken) == (commits, commits), how
    assert caplog.messages == []


def test_every_call_that_writes_joins(site, h, flows):
    waiter, gate = flows
    signalled, cancelled = waiter.handle("signalled").start(), waiter.handle("cancelled").start()
    revoked, sent = waiter.apply_async(task_id="revoked"), gate.handle("sent").start()
    h.drain()
    before = statuses(site)

    def view(commits):
        with site.app.app_context():
            write(site, "added")
            signalled.signal(waiter.finish)
            cancelled.cancel()
            revoked.revoke()
            sent.send(Stop())
            waiter.start_many({"many": ()})
            waiter.apply_async(task_id="task")
            asyncio.run(waiter.handle("async").aio.start())
            site.db.session.commit() if commits else site.db.session.rollback()
        h.drain()
        return statuses(site)

    assert view(commits=False) == before
    assert view(commits=True) == (
        dict.fromkeys(["signalled", "sent"], "COMPLETED")
        | dict.fromkeys(["cancelled", "revoked"], "CANCELLED")
        | dict.fromkeys(["many", "task", "async"], "WAITING")
    )


@pytest.mark.parametrize("url", ["sqlite", "postgresql", "mariadb"], indirect=True)
def test_with_nothing_uncommitted_a_start_commits_at_once(site, h, url, waiter):
    session, note = site.db.session, site.Note

    def committed():
        write(site, "flushed")
        session.commit()

    def read():
        session.execute(sa.text("WITH a AS (SELECT ') update ' AS b) SELECT * FROM a"))
        same = note.query.one()
        same.text = same.text

    def rolled_back():
        write(site, "executed")
        session.rollback()

    def failed():
        with suppress(sa.exc.IntegrityError):
            write(site, "flushed")

    def refused():
        with suppress(sa.exc.IntegrityError):
            session.execute(sa.insert(note).values(text="new"))

    def undone():
        savepoint = session.begin_nested()
        write(site, "executed")
        savepoint.rollback()

    cases = [lambda: None, committed, read, rolled_back, failed]
    if "sqlite" not in url:  # it keeps its write lock after these
        cases += [refused, undone]
    for number, case in enumerate(cases):
        with site.app.app_context():
            case()
            waiter.handle(str(number)).start()
        assert str(number) in statuses(site), case


def test_a_view_that_never_commits_is_told_what_it_lost(site, h, waiter, caplog):
    @site.app.post("/")
    def view():
        write(site, "added")
        with site.db.session.begin_nested():
            waiter.handle("lost").start()
        with suppress(ValueError), site.db.session.begin_nested():
            waiter.handle("taken back").start()
            raise ValueError
        return ""

    site.app.test_client().post("/")

    (message,) = caplog.messages
    assert "closed without a commit, so what was sent to the run 'lost' is dropped" in message


def test_nothing_waits_for_a_run_that_no_worker_can_see(site, sqlite_url, waiter):
    site.create_app(sqlite_url)
    earlier = waiter.handle("earlier").start_inline()
    with site.app.app_context():
        write(site, "flushed")
        run = waiter.handle("run").start()
        assert run.describe().status == sk.Status.PENDING
        with pytest.raises(sk.DefinitionError, match="Commit first"):
            run.result()
        with pytest.raises(sk.DefinitionError, match="commit first"):
            waiter.handle("inline").start_inline()
        with pytest.raises(TimeoutError):
            earlier.result(0)
        site.db.session.commit()
        waiter.handle("inline").start_inline()

    assert statuses(site) == {"earlier": "WAITING", "run": "PENDING", "inline": "WAITING"}


def test_eager_mode_runs_it_after_the_commit(site, sqlite_url):
    site.create_app(sqlite_url)
    site.celery.conf.task_always_eager = True
    count = sk.action(name="count")(lambda: site.Note.query.count())

    @sk.workflow
    def counting() -> int:
        return count()

    with site.app.app_context():
        write(site, "added")
        run = counting.handle().start()
        site.db.session.commit()
        assert (run.describe().status, run.result(0)) == (sk.Status.COMPLETED, 1)


@pytest.mark.parametrize("ending", ["commit", "rollback", "forget", "forget in a task's context"])
def test_an_action_joins_its_own_session_and_must_end_it(site, h, waiter, ending):
    def work():
        write(site, "added")
        waiter.handle("started").start()
        getattr(site.db.session, ending, lambda: None)()

    @sk.action
    def act() -> None:
        if "context" in ending:
            with site.app.app_context():
                return work()
        return work()

    @sk.workflow
    def acting() -> None:
        act()

    run = acting.handle().start()
    h.drain()

    assert ("started" in statuses(site)) == (ending == "commit")
    if "forget" in ending:
        assert_blocked(run, "without committing db.session", "'started'")
    else:
        assert run.result() is None


def test_it_joins_only_a_session_that_reaches_skippers_database(site, waiter, tmp_path):
    apps, other = (f"sqlite:///{tmp_path / name}.db" for name in ("app", "other"))
    for skippers, is_kept in [(other, True), (apps, False)]:
        with site.create_app(apps, SKIPPER_DATABASE_URL=skippers).app_context():
            site.skipper.migrate()
            write(site, "flushed")
            waiter.handle("run").start()
            site.db.session.rollback()
        assert ("run" in statuses(site)) == is_kept


def test_an_engine_in_autocommit_mode_has_nothing_to_join(site, waiter, sqlite_url):
    options = {"isolation_level": "AUTOCOMMIT"}
    with site.create_app(sqlite_url, SQLALCHEMY_ENGINE_OPTIONS=options).app_context():
        write(site, "added")
        waiter.handle("run").start()

    assert "run" in statuses(site)


def test_a_listener_after_the_commit_starts_at_once(site, waiter, sqlite_url):
    with site.create_app(sqlite_url).app_context():
        sa.event.listen(site.db.session(), "after_commit", lambda _: waiter.handle("run").start())
        write(site, "flushed")
        site.db.session.commit()

    assert "run" in statuses(site)


def test_the_admin_site_does_not_join_what_the_app_has_left_pending(site, waiter, sqlite_url):
    app = site.create_app(sqlite_url)
    blueprint = admin_blueprint(site.skipper, authorize=lambda: write(site, "added") or "ann")
    app.register_blueprint(blueprint, url_prefix="/skipper")
    with Harness() as h:
        run = waiter.handle("run").start()
        h.drain()
        reply = app.test_client().post("/skipper/api/run/cancel?id=run", json={})
        h.drain()

        assert (reply.status_code, run.describe().status) == (200, sk.Status.CANCELLED)


@pytest.mark.parametrize("source", ["message", "command"])
def test_skippers_own_calls_do_not_join_what_the_app_has_left_pending(site, sqlite_url, source):
    @sk.workflow
    def payout() -> None: ...

    with site.create_app(sqlite_url).app_context():  # as in a worker that pushes one for good
        write(site, "added")
        if source == "message":
            assert deliver(site.celery, "skipper.payout", "run") == "IGNORED"
        else:
            words = ["start", "payout", "--id", "run"]
            assert CliRunner().invoke(main, words, obj=site.skipper).exit_code == 0
        payout.handle("the app's own").start()
        site.db.session.rollback()

    assert (statuses(site), site.notes()) == ({"run": "PENDING"}, [])


def test_an_action_that_a_command_runs_in_eager_mode_still_joins(site, sqlite_url, waiter):
    site.create_app(sqlite_url)
    site.celery.conf.task_always_eager = True

    @sk.action
    def regret() -> None:
        write(site, "added")
        waiter.handle("taken back").start()
        site.db.session.rollback()

    @sk.workflow
    def regretting() -> None:
        regret()

    CliRunner().invoke(main, ["start", "regretting", "--id", "run"], obj=site.skipper)

    assert statuses(site) == {"run": "COMPLETED"}


@pytest.mark.parametrize("how", ["added", "flushed", "text"])
@pytest.mark.parametrize("bound_to", ["engine", "connection"])
@pytest.mark.parametrize("is_scoped", [True, False])
def test_a_session_that_a_test_has_put_in_place_is_joined_like_any_other(
    site, sqlite_url, waiter, monkeypatch, is_scoped, bound_to, how
):
    db, app = site.db, site.create_app(sqlite_url)
    with app.app_context(), db.engine.connect() as connection, monkeypatch.context() as patch:
        make = orm.sessionmaker(bind=connection if bound_to == "connection" else db.engine)
        patch.setattr(db, "session", orm.scoped_session(make) if is_scoped else make())
        for ending in ("rollback", "commit"):
            write(site, how)
            waiter.handle(f"before the {ending}").start()
            getattr(db.session, ending)()
            waiter.handle(f"after the {ending}").start()
        db.session.close()

    assert set(statuses(site)) == {"after the rollback", "before the commit", "after the commit"}
    assert site.notes() == ["new"] * (how != "text")


def test_the_apps_own_connections_get_no_listeners(site, sqlite_url):
    """Adding one costs about as much as a whole transaction."""
    with site.create_app(sqlite_url).app_context():
        write(site, "flushed")
        events = site.db.session.connection().dispatch
        assert not (events.before_cursor_execute or events.after_cursor_execute or events.commit)


def test_a_revoke_finds_a_run_that_is_not_committed_yet(site, h, waiter, monkeypatch):
    monkeypatch.setattr(site.celery.control, "broadcast", lambda *args, **_: None)
    with site.app.app_context():
        write(site, "flushed")
        waiter.handle("run").start()
        site.celery.control.revoke(["plain", "run"])
        site.db.session.commit()
    h.drain()

    assert (statuses(site), site.notes()) == ({"run": "CANCELLED"}, ["new"])
