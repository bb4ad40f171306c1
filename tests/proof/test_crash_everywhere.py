import inspect
import itertools
import logging
import random
import sqlite3
import sysconfig
import time
import uuid
from datetime import date, datetime

import pytest
import sqlalchemy as sa

import skipper_celery as sk
from skipper_celery.testing import Harness, NotCrashSafe
from skipper_engine.steps.cursor import Cursor
from tests.machines.parts import Ev, Go, S, Spy, Stop, stoppable, to
from tests.support.asserting import DAY, status


def problems(scenario):
    with pytest.raises(NotCrashSafe) as raised:
        Harness.crash_everywhere(scenario)
    return raised.value.report.problems


def line_of(fn, text):
    lines, first = inspect.getsourcelines(fn)
    return f"{__file__}:{first + next(n for n, line in enumerate(lines) if text in line)}:"


@pytest.mark.parametrize("mode", [sk.IMMEDIATE, sk.EVENTUAL])
@pytest.mark.slow
def test_a_sound_saga_survives_every_crash(h, mode):
    ledger, attempts = {}, []

    @sk.action
    def charge(cents: int) -> str:
        attempts.append(cents)
        if cents == 2 and sk.attempt() == 1:
            raise ConnectionError
        ledger[sk.idempotency_key()] = cents
        return sk.idempotency_key()

    @charge.compensate
    def refund(payment: str, cents: int) -> None:
        ledger[sk.idempotency_key()] = -cents

    @sk.workflow
    def child() -> str:
        return f"{sk.uuid4()} {sk.now()}"

    class Saga(sk.Workflow, checkpoint_mode=mode):
        go: bool = sk.state_field(False)

        def run(self) -> None:
            logging.getLogger("test").warning("%s", random.Random(sk.random()).random())
            charge(1)
            sk.gather([charge.delay(2), child.handle().start()])
            sk.wait_until(lambda: self.go)
            raise ValueError(sk.uuid4())

        @sk.signal
        def release(self) -> None:
            self.go = bool(time.time())  # a handler is not replayed

    def scenario(h):
        ledger.clear()
        run = Saga.handle().start_inline()
        run.signal(Saga.release)
        h.advance(DAY)
        assert status(run) == sk.Status.FAILED
        return ledger

    report = h.crash_everywhere(scenario)
    assert report.points > 25
    assert attempts.count(1) > report.points + 2  # some crashes did make it run again


@pytest.mark.slow
def test_a_machine_survives_every_crash(h, shop):
    class Door(sk.StateMachine[S, Ev, None]):
        initial = S.A

        def define(self, m):
            m.state(S.A).on(Go, lambda event: shop.charge("a") and to(S.B)())
            m.state(S.B).after(DAY, lambda: shop.notify("nudge"))
            stoppable(m)
            m.middleware(Spy([]))

    def scenario(h):
        door = Door.handle().start()
        door.send(Go())
        h.advance(2 * DAY)
        return door.send(Stop()).result()

    assert Harness.crash_everywhere(scenario).points > 20


def test_an_action_that_ignores_its_key_is_caught_at_its_point(h):
    charges = []

    @sk.action
    def charge() -> None:
        charges.append(5)

    @sk.workflow
    def paying() -> None:
        charge()

    def scenario(h):
        charges.clear()
        paying.handle("r").start().result()
        return charges

    assert problems(scenario) == [
        "Crash 1, after charge of run 'r': the scenario's result is [5, 5], and not [5]",
        "Crash 2, before a commit of run 'r': the scenario's result is [5, 5], and not [5]",
    ]


@pytest.mark.slow
def test_a_transactional_action_writes_once_wherever_it_dies(sqlite_url):
    engine = sa.create_engine(sqlite_url, isolation_level="AUTOCOMMIT")

    def sql(text):
        with engine.connect() as connection:
            result = connection.exec_driver_sql(text)
            return result.scalar() if result.returns_rows else None

    @sk.action(transactional=True, name="proof.book")
    def book() -> None:
        sk.connection().exec_driver_sql("INSERT INTO entries VALUES (1)")

    @sk.workflow(name="proof.booking")
    def booking() -> None:
        book()
        book.delay().result()

    def scenario(h):
        sql("DELETE FROM entries")
        booking.handle().start().result()
        assert sql("SELECT count(*) FROM entries") == 2

    sql("CREATE TABLE entries (one)")
    with Harness(sqlite_url) as h:
        kept = booking.handle("kept").start()
        assert h.crash_everywhere(scenario).points > 10
        assert (sql("SELECT count(*) FROM skipper_runs"), status(kept)) == (1, sk.Status.PENDING)
    engine.dispose()


UNREPEATABLE = [
    (lambda: datetime.now(), "sk.now()"),
    (lambda: date.today(), "sk.now()"),
    (lambda: time.time(), "sk.now()"),
    (lambda: random.random(), "sk.random()"),
    (lambda: random.choice("ab"), "sk.random()"),
    (lambda: uuid.uuid4(), "sk.uuid4()"),
    (lambda: uuid.uuid1(), "sk.uuid4()"),
    (lambda: time.monotonic_ns(), "sk.now()"),
    (lambda: time.perf_counter_ns(), "sk.now()"),
    (lambda: time.localtime(), "sk.now()"),
    (lambda: time.gmtime(), "sk.now()"),
    (lambda: time.strftime("%Y"), "sk.now()"),
    (lambda: random.Random().random(), "sk.random()"),
    (lambda: random.SystemRandom().random(), "sk.uuid4()"),
]


@pytest.mark.parametrize(("draw", "better"), UNREPEATABLE)
def test_the_clock_and_chance_are_named_by_line_even_if_they_change_nothing(h, draw, better):
    @sk.workflow
    def careless() -> None:
        draw()

    (problem,) = problems(lambda h: careless.handle().start().result())
    assert problem.startswith(f"{__file__}:{draw.__code__.co_firstlineno}:")
    assert f"Use {better}" in problem


@pytest.mark.parametrize("steers", ["a branch", "an argument", "a return"])
def test_a_database_read_that_steers_the_code_is_named_by_line(h, shop, steers):
    database = sqlite3.connect(":memory:")
    database.execute("CREATE TABLE paid (one)")

    def count():
        return database.execute("SELECT count(*) FROM paid").fetchone()[0]

    @sk.action
    def pay(number: int = 0) -> None:
        database.execute("REPLACE INTO paid (rowid) VALUES (1)")

    def branching() -> None:
        if not count():  # here
            pay()
        shop.step("ship")

    def passing() -> None:
        pay(count())  # here

    def returning() -> None:
        if count():  # here
            return
        pay()

    code = {"a branch": branching, "an argument": passing, "a return": returning}[steers]
    workflow = sk.workflow(code)

    def scenario(h):
        database.execute("DELETE FROM paid")
        workflow.handle().start_inline()

    assert problems(scenario)[0].startswith(line_of(code, "# here"))
    database.close()


def test_a_recorded_action_that_repeats_is_reported(h, shop, monkeypatch):
    @sk.workflow
    def once() -> None:
        shop.step("a")

    # An engine that takes no notice of what it loads.
    monkeypatch.setattr(Cursor, "__init__", forgetting(Cursor.__init__))
    found = problems(lambda h: once.handle().start().result())
    assert any("step runs again after it was recorded" in problem for problem in found)


def forgetting(init):
    def wrapped(self, history, *args):
        for step in history.steps.values():
            step.settled = False
        init(self, history, *args)

    return wrapped


def test_a_scenario_that_is_not_repeatable_or_runs_nothing_says_so(h):
    @sk.workflow
    def idle() -> None: ...

    assert "Even with no crash" in problems(lambda h: idle.handle().start().result() or object())[0]
    assert "ran no workflow" in problems(lambda h: idle.handle().start().id)[0]


@pytest.mark.parametrize(("recorded", "done"), [(False, "aab"), (True, "ab")])
def test_crash_after(h, shop, recorded, done):
    passes = []

    @sk.workflow
    def two() -> None:
        passes.append(h.now)
        shop.step("a")
        shop.step("b")

    h.crash_after(shop.step, recorded=recorded)
    assert status(two.handle().start_inline()) == sk.Status.COMPLETED
    assert (shop.done, passes, len(set(shop.keys))) == (list(done), [h.now] * 2, 2)


def test_a_given_time_and_a_later_seed_raise_no_alarm(h):
    @sk.workflow
    def careful() -> None:
        time.strftime("%Y", time.gmtime(0))
        time.localtime(sk.now().timestamp())
        sk.now().strftime("%Y")
        generator = random.Random()
        generator.seed(sk.random())
        generator.choice("ab")
        sk.wait_until(lambda: sk.now() and generator.random() < 2)

    h.crash_everywhere(lambda h: careful.handle().start().result())


def test_the_clock_in_a_condition_is_named_by_line(h):
    def late() -> None:
        sk.wait_until(lambda: datetime.now().year > 2000)  # here

    workflow = sk.workflow(late)
    (problem,) = problems(lambda h: workflow.handle().start().result())
    assert problem.startswith(f"{line_of(late, '# here')} a condition reaches datetime.now()")


def test_an_app_that_is_installed_among_the_libraries_is_watched(h):
    def module(name, source, **names):
        path = f"{sysconfig.get_path('purelib')}/{name.replace('.', '/')}.py"
        exec(compile(source, path, "exec"), scope := {"__name__": name, **names})
        return scope

    helpers = module("myapp.helpers", "def stamp(): time.time()", time=time)
    source = "def define():\n def careless() -> None: stamp()\n return sk.workflow(careless)"
    careless = module("myapp.flows", source, stamp=helpers["stamp"], sk=sk)["define"]()
    (problem,) = problems(lambda h: careless.handle().start().result())
    assert "myapp/helpers.py:1: it reaches time()" in problem


@pytest.mark.parametrize("mode", [sk.IMMEDIATE, sk.EVENTUAL])
@pytest.mark.parametrize("delayed", [False, True])
@pytest.mark.slow
def test_an_action_may_answer_otherwise_when_it_is_repeated(h, shop, mode, delayed):
    numbers = itertools.count()

    @sk.action
    def token() -> str:
        return str(next(numbers))

    @sk.workflow(checkpoint_mode=mode)
    def sound() -> None:
        shop.step(token.delay().result() if delayed else token())
        sk.sleep(1)

    def scenario(h):
        run = sound.handle().start()
        h.advance(DAY)
        return run.result()

    h.crash_everywhere(scenario)


def test_a_read_that_steers_a_branch_is_found_among_unsaved_calls(h, shop):
    paid = []

    @sk.action
    def pay() -> None:
        paid.append(1)

    def branching() -> None:
        shop.step("reserve")
        if not paid:  # here
            pay()
        shop.step("ship")

    workflow = sk.workflow(checkpoint_mode=sk.EVENTUAL)(branching)
    found = problems(lambda h: paid.clear() or workflow.handle().start().result())
    assert found[0].startswith(line_of(branching, "# here"))


def test_a_failure_of_pytests_own_is_given_its_crash_point(h):
    calls = []

    @sk.action
    def fails_once() -> None:
        calls.append(1)
        if len(calls) == 1:
            raise ValueError

    @sk.workflow
    def failing() -> None:
        fails_once()

    def scenario(h):
        calls.clear()
        with pytest.raises(sk.RunFailed):
            failing.handle().start().result()

    first = problems(scenario)[0]
    assert first.startswith("Crash 1, after fails_once") and "DID NOT RAISE" in first


@pytest.mark.parametrize("fault", ["the workflow's bug", "the action's bug", "an outage"])
def test_a_run_that_a_bug_leaves_blocked_is_reported(h, fault):
    @sk.action(retry=sk.Retry(attempts=1, then_block=True))
    def down() -> None:
        raise ConnectionError if fault == "an outage" else TypeError

    @sk.workflow
    def blocking() -> None:
        if fault == "the workflow's bug":
            raise TypeError
        down()

    def scenario(h):
        assert status(blocking.handle("r").start_inline()) == sk.Status.BLOCKED

    if fault == "an outage":
        h.crash_everywhere(scenario)
    else:
        assert problems(scenario)[0].startswith("Even with no crash, run 'r' is blocked.")


@pytest.mark.parametrize(("recorded", "calls"), [(False, 2), (True, 1)])
def test_crash_after_a_transactional_action_rolls_it_back(sqlite_url, recorded, calls):
    found = []

    @sk.action(transactional=True)
    def book() -> None:
        sql = sk.connection().exec_driver_sql
        found.append(sql("SELECT count(*) FROM entries").scalar())
        sql("INSERT INTO entries VALUES (1)")

    @sk.workflow
    def booking() -> None:
        book()

    engine = sa.create_engine(sqlite_url)
    with engine.begin() as connection:
        connection.exec_driver_sql("CREATE TABLE entries (one)")
    engine.dispose()
    with Harness(sqlite_url) as h:
        h.crash_after(book, recorded=recorded)
        booking.handle().start().result()
    assert found == [0] * calls


def test_a_crash_that_never_comes_is_an_error_but_hides_no_other(h, shop):
    with pytest.raises(AssertionError, match="crashed nothing"), Harness() as inner:
        inner.crash_after(shop.step)
    with pytest.raises(KeyError), Harness() as inner:
        inner.crash_after(shop.step)
        raise KeyError
    with pytest.raises(AssertionError, match="crashed nothing"):
        h.crash_everywhere(lambda h: h.crash_after(shop.step))
