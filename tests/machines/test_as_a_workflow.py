"""All that holds for workflows holds for machines."""

from typing import TypeVar

import pytest
import sqlalchemy as sa
from celery import Celery

import skipper_celery as sk
from skipper_celery.testing import Harness
from skipper_engine import limits
from skipper_engine.execution.executor import execute
from tests.machines.parts import Ev, Go, Note, S, Stop, ignores, stays, stoppable, to
from tests.support.asserting import A_WHILE, DAY, assert_blocked, outline, raising, status


@pytest.fixture
def turnstile(shop):
    class Turnstile(sk.StateMachine[S, Ev, int]):
        initial = S.A
        coins: int = sk.state_field(0)
        passes = 0

        def define(self, m):
            with m.state(S.A) as s:
                s.on_entry(lambda: shop.charge(str(self.passes)))
                s.on(Go, self.push, guard=lambda event: self.coins >= self.input)
                s.on(Note, lambda note: sk.sleep(DAY) or sk.ignore())
            stoppable(m)

        def push(self, event):
            self.coins -= self.input
            self.passes += 1
            return sk.stay()

        @sk.signal
        def insert(self, coins: int) -> int:
            self.coins += coins
            return self.coins

        @sk.query
        def owed(self) -> int:
            return self.input - self.coins

        def on_finished(self, status):
            shop.notify(f"{status} in {self.current_state.name} after {self.passes}")

    return Turnstile


def test_signals_and_events_keep_their_order_across_replays(h, turnstile):
    run = turnstile.handle().start(2)
    outcomes = []
    for _ in range(4):
        run.signal(turnstile.insert, 1)
        outcomes.append(run.send(Go()).result().outcome)
    assert outcomes == ["GUARD_REJECTED", "STAY"] * 2
    assert run.signal(turnstile.insert, 1).result() == run.query(turnstile.owed) == 1
    assert outline(run)[:3] == [
        ("action", "charge", "ok"),
        ("signal", "insert", "applied"),
        ("event", "Go", "applied"),
    ]


def test_a_handler_may_sleep_and_events_wait_for_it(h, turnstile):
    run = turnstile.handle().start(0)
    slow, queued = run.send(Note("zzz")), run.send(Go())
    h.advance(DAY / 2)
    assert (slow.status, queued.status) == ("pending", "pending")
    h.advance(DAY)
    assert (slow.result().outcome, queued.result().outcome) == ("IGNORED", "STAY")


@pytest.mark.parametrize("ending", ["CANCELLED", "TIMED_OUT"])
def test_it_compensates_across_transitions_and_calls_on_finished(
    h, shop, process, turnstile, ending
):
    run = turnstile.handle(timeout=DAY).start(0)
    run.send(Go()).result()
    if ending == "CANCELLED":
        run.cancel()
    shop.during["refund pay-0"] = process.die
    with process.dies():
        h.advance(DAY)
    process.recover()
    assert status(run) == ending
    assert shop.done[2:] == ["refund pay-1", *["refund pay-0"] * 2, f"{ending} in A after 1"]
    assert run.snapshot().pending_timers == []


def test_a_receipt_says_that_the_run_failed_in_the_middle_of_its_event(h, shop, turnstile):
    run = turnstile.handle().start_inline(0)
    shop.during["charge 1"] = raising(ValueError("declined"))
    receipt, later = run.send(Go()), run.send(Go())
    with pytest.raises(sk.RunFinished, match="in the middle of event 1"):
        receipt.result()
    assert (receipt.status, later.status, status(run)) == ("interrupted", "unused", "FAILED")


def test_a_handler_cannot_swallow_a_cancel_for_good(h, shop, machine):
    def stubborn(event):
        try:
            shop.step("a")
        except sk.Cancelled:
            return sk.stay()

    run = machine(lambda self, m: m.state(S.A).on(Go, stubborn)).handle().start_inline(None)
    run.send(Go())
    run.cancel()
    h.drain()
    assert (status(run), shop.done) == (sk.Status.CANCELLED, [])


def test_send_with_once_and_from_an_untyped_handle(h, shop, turnstile):
    turnstile.handle("r").start(0)
    run = sk.Skipper(Celery()).handle("r")
    first, again = (run.once("hook").send(Go()) for _ in range(2))
    assert first.result() == again.result() == sk.EventResult(sk.Outcome.STAY, S.A)
    assert (run.state(), shop.done) == (S.A, ["charge 0", "charge 1"])


def test_send_in_the_callers_transaction(turnstile, sqlite_url):
    engine = sa.create_engine(sqlite_url)
    with Harness(sqlite_url), engine.connect() as connection:
        run = turnstile.handle().start_inline(0)
        run.using(connection).send(Go())
        connection.rollback()
        run.using(connection).send(Stop())
        connection.commit()
        assert run.result() == S.DONE
        assert [record.name for record in run.snapshot().event_history] == ["Stop"]
    engine.dispose()


def test_a_plain_workflow_is_not_a_machine(h):
    @sk.workflow
    def plain() -> None: ...

    plain.handle("r").start()
    with pytest.raises(sk.DefinitionError, match="not a state machine"):
        sk.Skipper(Celery()).handle("r").send(Go())


def test_a_full_history_is_cured_by_continuing_as_new(h, code, machine, monkeypatch):
    monkeypatch.setattr(limits, "HISTORY_RECORDS", 20)

    def count(self, event):
        self.seen += 1
        if code.new and self.seen == limit:
            sk.continue_as_new(self.input + self.seen)
        return sk.ignore()

    deployed = machine(lambda self, m: m.state(S.A).on(Go, lambda e: count(self, e)), seen=0)
    run = deployed.handle().start(0)
    receipts = [run.send(Go()) for _ in range(12)]
    h.drain()
    assert_blocked(run, "continue_as_new")
    limit, code.new = [r.status for r in receipts].index("pending") + 1, True
    h.advance(A_WHILE)
    assert {receipt.status for receipt in receipts} == {"applied"}
    assert (run.describe().input, len(run.snapshot().event_history)) == (
        {"input": limit},
        12 - limit,
    )


def test_a_long_queue_of_events_gives_the_worker_back(h, shop, machine):
    def slow(event):
        h.advance(6)
        return sk.ignore()

    run = machine(lambda self, m: m.state(S.A).on(Go, slow)).handle("r").start(None)
    receipts = [run.send(Go()) for _ in range(3)]
    execute(h.engine, "r")
    assert [receipt.status for receipt in receipts] == ["applied", "applied", "pending"]


def test_draws_belong_to_their_step(h, code, machine):
    drawn = []

    @machine
    def deployed(self, m):
        with m.state(S.A) as s:
            s.on(Go, lambda event: (code.new and sk.uuid4(), sk.ignore())[1])
            s.on(Note, lambda event: drawn.append(sk.uuid4()) or sk.ignore())

    run = deployed.handle().start(None)
    run.send(Go())
    run.send(Note("")).result()
    code.new = True
    run.send(Note("")).result()
    assert drawn[0] == drawn[1] != drawn[2]


def test_a_machine_with_no_input_and_a_generic_base(h):
    T = TypeVar("T")

    class Base(sk.StateMachine[S, Ev, T]):
        initial = S.A

        def define(self, m):
            m.state(S.A).on(Go, ignores)
            m.on(Note, stays)
            m.on(Stop, to(S.DONE))
            m.state(S.DONE).terminal()

    class Concrete(Base[None]): ...

    with pytest.raises(sk.DefinitionError, match="only a base"):
        Base.handle()
    with pytest.raises(sk.ArgumentError, match="input should be NoneType"):
        Concrete.handle().start(1)
    assert Concrete.handle().start().send(Stop()).result().state == S.DONE
