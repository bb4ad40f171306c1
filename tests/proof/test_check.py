import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest
import sqlalchemy as sa
from celery import Celery

import skipper_celery as sk
from skipper_celery.testing import Harness
from skipper_engine.store import schema
from tests.machines.parts import Ev, Go, S, Spy, stays, stoppable, to
from tests.support.asserting import A_WHILE, DAY, raising, status, undeploy


@pytest.fixture
def world(database_url, shop, code):
    """Open runs of every kind. `code.new` names what the next deploy changes."""

    class Order(sk.Workflow):
        def run(self, fail: bool = False) -> None:
            if code.new == "named calls":
                shop.notify.named("hello")("hello")
                sk.checkpoint("note", lambda: shop.done.append("checkpoint"))
            shop.charge("a")
            if code.new == "a call":
                shop.step("inserted")
            sk.logger.warning("charged")
            if fail:
                raise ValueError
            sk.gather([shop.step.delay("b"), Door.handle().start()])
            sk.sleep(DAY)

        @sk.signal
        def note(self, text: str) -> None: ...

    class Door(sk.StateMachine[S, Ev, None]):
        initial = S.A

        def define(self, m):
            with m.state(S.A) as s:
                s.on(Go, stays)
                s.after((1 if code.new == "timers" else 2) * DAY, lambda: None, id="nudge")
                s.timeout(lambda: (9 if code.new == "timers" else 5) * DAY, to(S.DONE))
            stoppable(m)
            m.middleware(Spy(shop.done))

    with Harness(database_url) as h:
        for id in ("a", "b"):
            Order.handle(id).start()
        h.drain()
        shop.during["refund pay-a"] = raising(ConnectionError())
        Order.handle("undoing").start_inline(fail=True)
        Order.handle("spawned").start_inline()
        Order.handle("pending").start().signal(Order.note, "hi")
        shop.done.clear()
        h.order, h.check = Order, sk.Skipper(Celery()).check_replay
        yield h


def causes(findings):
    return {finding.cause: finding.runs for finding in findings}


def everything(h):
    def rows(connection):
        return [connection.execute(table.select()).all() for table in schema.metadata.sorted_tables]

    return h.engine.store.database.statement(rows)


def test_it_reports_by_cause_runs_nothing_and_writes_nothing(world, shop, code, caplog):
    before, statements, reports, steps = everything(world), [], {}, []
    sa.event.listen(
        world.engine.store.database.engine,
        "before_cursor_execute",
        lambda connection, cursor, sql, *_: statements.append(sql),
    )
    caplog.clear()
    for code.new in (False, "a call", "named calls", "timers"):
        reports[code.new] = world.check(lambda *step: steps.append(step))

    assert {sql.split()[0] for sql in statements} == {"SELECT"}
    assert not any("FOR UPDATE" in sql for sql in statements)
    assert (everything(world), shop.done, caplog.records) == (before, [], [])
    assert (reports[False], steps[8]) == (sk.ReplayReport(9, [], [], []), (9, 9))
    assert [report.ok for report in reports.values()] == [True, False, True, True]
    past = ["a", "b", "spawned"]
    ((cause, runs),) = causes(reports["a call"].would_block).items()
    assert ("no longer fits" in cause, runs) == (True, past)
    assert causes(reports["named calls"].new_calls) == {
        "notify 'hello' would run.": past,
        "checkpoint 'note' would run. What follows it was not checked.": past,
    }
    assert {cause: len(runs) for cause, runs in causes(reports["timers"].moved_timers).items()} == {
        "The timeout of A would fire later.": 2,
        "The after hook 'nudge' of A would fire earlier.": 2,
    }


@pytest.mark.parametrize("database_url", ["sqlite://"])
@pytest.mark.parametrize(
    ("remove", "words", "runs"),
    [
        (lambda h, shop: setattr(shop.charge, "undo", None), "no undo for charge", 4),
        (lambda h, shop: h.order.__skipper_definition__.signals.clear(), "no signal", ["pending"]),
        (lambda h, shop: undeploy(h.order.handle("a")), "no workflow 'Order'", 5),
    ],
)
def test_missing_code_is_found(world, shop, remove, words, runs):
    remove(world, shop)
    (finding,) = world.check().would_block
    assert words in finding.cause
    assert runs in (finding.runs, len(finding.runs))


@pytest.fixture
def h(database_url):
    with Harness(database_url) as harness:
        yield harness


def check_then_wake(h, run):
    """The check's report, once a real wake has blocked for the same cause, or not at all."""
    before = everything(h)
    report = sk.Skipper(Celery()).check_replay()
    assert everything(h) == before
    run.signal("poke")
    h.advance(A_WHILE)  # a signal doesn't cut a backoff short
    assert status(run) == (sk.Status.WAITING if report.ok else sk.Status.BLOCKED)
    for finding in report.would_block:
        assert run.describe().reason.startswith(finding.cause)
    return report


def auction(kind, renamed=False, ref_type=int):
    @dataclass
    class Bid:
        if renamed:
            cents: int
        else:
            amount: int

    class Parts(sk.StateMachine[S, Ev, None] if kind == "machine" else sk.Workflow):
        bids: list[Bid] = sk.state_field(factory=list)
        ref: ref_type | None = sk.state_field(None)

        @sk.signal
        def bid(self, n: int) -> None:
            self.bids.append(Bid(n))
            self.ref = n

        @sk.signal
        def poke(self) -> None: ...

        if kind == "machine":
            initial = S.A

            def define(self, m):
                m.state(S.A).on(Go, stays)
                stoppable(m)
        else:

            def run(self) -> None:
                sk.wait_until(lambda: len(self.bids) > 1, timeout=DAY, name=kind or None)

    return Parts


@pytest.mark.parametrize("kind", ["", "named", "machine"])
@pytest.mark.parametrize("change", [{}, {"renamed": True}, {"ref_type": str}])
def test_what_signals_stored_during_the_open_wait_must_fit(h, kind, change):
    run = auction(kind).handle("r").start()
    run.signal("bid", 3)
    h.drain()
    assert status(run) == sk.Status.WAITING
    undeploy(run)
    run = auction(kind, **change).handle("r")
    assert check_then_wake(h, run).ok == (not change)


@pytest.mark.parametrize("stop", ["sleep", "child", "retry"])
def test_fields_that_the_method_sets_must_fit(h, shop, code, stop):
    @sk.workflow
    def slow() -> None:
        sk.sleep(DAY)

    @sk.action(retry=sk.Retry(attempts=5))
    def down() -> None:
        raise ConnectionError

    class Order(sk.Workflow):
        ref: int = sk.state_field(0)

        def run(self) -> None:
            self.ref = "five" if code.new else 5
            if stop == "child":
                slow.handle().start().result()
            down() if stop == "retry" else sk.sleep(DAY)

        @sk.signal
        def poke(self) -> None: ...

    run = Order.handle("r").start()
    h.drain()
    code.new = True
    assert not check_then_wake(h, run).ok


def test_the_open_condition_is_asked_with_what_signals_did(h, code):
    class Order(sk.Workflow):
        votes: list[int] = sk.state_field(factory=list)

        def run(self) -> None:
            sk.wait_until(lambda: self.votes and (self.aproved if code.new else False))

        @sk.signal
        def poke(self) -> None:
            self.votes.append(1)

    run = Order.handle("r").start()
    h.drain()
    assert check_then_wake(h, run).ok
    code.new = True
    (finding,) = check_then_wake(h, run).would_block
    assert "aproved" in finding.cause


@pytest.mark.parametrize("bug", [False, True])
def test_new_named_calls_before_an_open_named_wait(h, shop, code, bug):
    class Order(sk.Workflow):
        def run(self) -> None:
            shop.charge("a")
            if code.new:
                shop.notify.named("one")("one")
                shop.notify.named("two")("two")
                if bug:
                    raise NameError("typo")
            sk.wait_until(lambda: False, name="approval")

        @sk.signal
        def poke(self) -> None: ...

    run = Order.handle("r").start()
    h.drain()
    shop.done.clear()
    code.new = True
    report = check_then_wake(h, run)
    assert list(causes(report.new_calls)) == ["notify 'one' would run.", "notify 'two' would run."]
    assert (report.ok, len(shop.done)) == (not bug, 2)


def test_a_run_that_is_stuck_on_an_action_counts_as_ok(h):
    @sk.action(retry=sk.Retry(attempts=1, then_block=True))
    def down() -> None:
        raise ConnectionError

    @sk.workflow
    def order() -> None:
        down()

    run = order.handle().start()
    h.drain()
    assert (status(run), sk.Skipper(Celery()).check_replay().ok) == (sk.Status.BLOCKED, True)


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("{}['SETTING']", "KeyError: 'SETTING'"),
        ("app.conf.include = ['absent']", "No module named 'absent'"),
        ("raise SystemExit(0)", "SystemExit"),
    ],
)
@pytest.mark.slow
def test_an_app_that_does_not_load_exits_2(tmp_path, line, words):
    (tmp_path / "shop.py").write_text(f"from celery import Celery\napp = Celery()\n{line}\n")
    command = (Path(sys.executable).with_name("skipper"), "-A", "shop", "check")
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, words in done.stderr, "Traceback" in done.stderr) == (2, True, False)


APP = """
import os
from celery import Celery
import skipper_celery as sk

app = Celery(broker="memory://")
sk.Skipper(app, database_url="sqlite:///shop.db")

@sk.action
def mail() -> None: ...

@sk.workflow
def welcome() -> None:
    change = os.environ.get("CHANGE")
    if change == "named":
        mail.named("extra")()
    if change == "bug":
        raise NameError("\\x1b[2J")
    sk.sleep(3600)
"""


@pytest.mark.slow
def test_the_command(tmp_path):
    def run(*command, change=""):
        environment = {**os.environ, "CHANGE": change}
        done = subprocess.run(
            command, cwd=tmp_path, env=environment, capture_output=True, text=True
        )
        return done.returncode, done.stdout + done.stderr

    skipper = str(Path(sys.executable).with_name("skipper"))
    check = (skipper, "-A", "shop", "check")
    (tmp_path / "shop.py").write_text(APP)
    code, said = run(*check)
    assert (code, "no current Skipper tables" in said) == (2, True)
    assert not (tmp_path / "shop.db").exists()

    run(
        sys.executable,
        "-c",
        "import shop\nfor n in range(5): shop.welcome.handle(str(n)).start_inline()",
    )
    code, said = run(*check)
    assert (code, "Open runs checked: 5. Would block: 0." in said) == (0, True)
    code, said = run(*check, change="bug")
    assert (code, "'0', '1', '2' and 2 more" in said, "\x1b" in said) == (1, True, False)
    assert [run(*check, *more, change="named")[0] for more in ((), ["--strict"])] == [0, 1]
    assert run(skipper, "-A", "missing", "check")[0] == 2
