"""Deploys in the middle of a transition, and other places where two features meet."""

from enum import IntEnum

import pytest

import skipper_celery as sk
from tests.machines.parts import Go, GoFast, Note, S, Spy, Stop, ignores, stays, stoppable, to
from tests.support.asserting import A_WHILE, DAY, assert_blocked, raising, status


def test_a_state_may_be_falsy(machine):
    Level = IntEnum("Level", {"ZERO": 0, "ONE": 1})

    @machine(states=Level)
    def deployed(self, m):
        m.state(Level.ZERO).on(Go, to(Level.ONE))
        m.state(Level.ONE).immediately_transition_to(Level.ZERO)

    run = deployed.handle().start(None)
    assert [run.send(Go()).result().state for _ in range(2)] == [Level.ZERO] * 2
    assert [visit.state for visit in run.snapshot().state_history] == [0, 1, 0, 1, 0]


@pytest.mark.parametrize("change", ["give it an id", "insert one before it"])
def test_a_fired_hook_does_not_fire_again_under_another_id(h, shop, code, machine, change):
    @machine
    def deployed(self, m):
        s = m.state(S.A)
        if code.new and change == "insert one before it":
            s.after(60, lambda: shop.charge("fee"))
        s.after(DAY, lambda: shop.charge("fee"), id="fee" if code.new and "id" in change else None)
        stoppable(m)

    run = deployed.handle().start(None)
    h.advance(2 * DAY)
    code.new = True
    h.drain()
    assert_blocked(run, "Give it id='#0'")
    assert shop.done == ["charge fee"]


@pytest.mark.parametrize("change", ["add a closer handler", "remove it", "tighten its guard"])
def test_a_deploy_in_the_middle_of_a_handler(h, shop, code, machine, change):
    def pay(name):
        return lambda event: (shop.charge.named(name)(name), shop.step.named("s")("s"), sk.stay())[
            2
        ]

    @machine(invalid_transition_policy=sk.THROW)
    def deployed(self, m):
        s = m.state(S.A)
        if code.new and change == "add a closer handler":
            s.on(GoFast, pay("fast"))
        if not (code.new and change == "remove it"):
            s.on(Go, pay("slow"), guard=lambda event: not (code.new and "guard" in change))
        stoppable(m)

    shop.during["s"] = raising(ConnectionError())
    run = deployed.handle().start(None)
    receipt = run.send(GoFast())
    h.drain()
    code.new = True
    h.advance(A_WHILE)
    assert status(run) == (sk.Status.WAITING if "add" in change else sk.Status.BLOCKED)
    code.new = False
    h.advance(A_WHILE)
    assert (receipt.result().outcome, shop.done) == ("STAY", ["charge slow", "s", "s"])


def test_past_events_do_not_fall_through_to_another_handler(h, shop, code, machine):
    @machine
    def deployed(self, m):
        s = m.state(S.A)
        if not code.new:
            s.on(GoFast, stays)
        s.on(Go, lambda event: shop.charge.named("fee")("fee") and sk.stay())

    run = deployed.handle().start(None)
    run.send(GoFast()).result()
    code.new = True
    run.send(Note(""))
    h.drain()
    assert_blocked(run, "lost its handler for GoFast")
    assert shop.done == []


@pytest.mark.parametrize("removed", ["named sleep", "hook"])
def test_a_signal_keeps_its_effect_when_the_wait_that_applied_it_is_gone(h, code, machine, removed):
    def deposit(self, cents):
        self.balance += cents

    def nap():
        if not code.new:
            sk.sleep(DAY, name="nap")

    @machine(
        balance=sk.state_field(0),
        deposit=sk.signal(deposit),
        total=sk.query(lambda self: self.balance),
    )
    def deployed(self, m):
        s = m.state(S.A)
        if not (code.new and removed == "hook"):
            s.after(1, nap)
        stoppable(m)

    run = deployed.handle().start(None)
    h.advance(2)
    run.signal("deposit", 100)
    h.advance(2 * DAY)
    code.new = True
    run.send(Stop()).result()
    assert run.query("total") == 100


def test_a_timeout_that_is_always_past_blocks(h, shop, machine):
    deadline = h.now + DAY

    @machine
    def deployed(self, m):
        m.state(S.A).timeout(deadline, lambda: shop.step("again") and sk.stay())

    run = deployed.handle().start(None)
    h.advance(DAY + 3 * A_WHILE)
    assert_blocked(run, "already past")
    assert len(shop.done) == 10


def test_middleware_does_not_turn_a_completion_into_a_refund(h, shop, machine):
    @machine
    def deployed(self, m):
        m.state(S.A).on_entry(lambda: shop.charge("a"))
        stoppable(m)
        m.middleware(Spy([]))

    run = deployed.handle(timeout=60).start_inline(None)
    run.send(Stop())
    h.engine.clock.at += 120 * 10**9
    assert (run.result(), shop.done) == (S.DONE, ["charge a"])


@pytest.fixture
def buggy(shop, code, machine):
    tries = []

    def bump(self):
        self.count += 1

    def handle(self, event):
        tries.append(1)
        self.count += 100
        if event.text == "clear":
            sk.clear_compensations()
        elif event.text == "act":
            shop.step("a")
        return sk.transition_to(S.DONE)

    @machine(count=sk.state_field(0), bump=sk.signal(bump), total=sk.query(lambda self: self.count))
    def deployed(self, m):
        with m.state(S.A) as s:
            s.on_entry(lambda: shop.charge("a"))
            s.on(Note, lambda event: handle(self, event))
        m.state(S.DONE).terminal().on_entry(lambda: {}["typo"])

    run = deployed.handle().start_inline(None)
    run.signal("bump")
    run.tries = tries
    return run


def test_a_blocked_machine_backs_off_and_shows_nothing_of_the_event(h, buggy):
    buggy.send(Note(""))
    h.advance(600)
    assert (len(buggy.tries) < 15, buggy.query("total"), buggy.state()) == (True, 1, S.A)


def test_state_does_not_get_ahead_of_the_journal(h, buggy):
    buggy.send(Note("act"))
    h.drain()
    assert (buggy.state(), buggy.is_terminal(), status(buggy)) == (S.A, False, "BLOCKED")


def test_an_event_that_passed_the_point_of_no_return_is_taken(h, buggy):
    receipt = buggy.send(Note("clear"))
    h.drain()
    with pytest.raises(sk.RunConflict):
        buggy.discard(receipt)


def test_an_unknown_event_does_not_hold_up_a_cancel(h, machine):
    run = machine(lambda self, m: stoppable(m, S.A)).handle("r").start_inline(None)
    run.send(Go())
    h.engine.store.database.statement(
        lambda c: c.exec_driver_sql("UPDATE skipper_inbox SET name = '#Newer'")
    )
    run.cancel()
    h.drain()
    assert status(run) == sk.Status.CANCELLED


def test_adding_continue_as_new_rewrites_no_receipt(h, code, machine):
    @machine
    def deployed(self, m):
        m.state(S.A).on(Go, lambda e: sk.continue_as_new(None) if code.new else to(S.B)())
        stoppable(m, S.B)

    run = deployed.handle().start(None)
    receipt = run.send(Go())
    h.drain()
    code.new = True
    run.send(Stop())
    h.drain()
    assert (status(run), receipt.result().state) == (sk.Status.BLOCKED, S.B)


def test_a_late_generation_keeps_its_own_time_and_gets_its_whole_timeout(h, machine):
    @machine
    def deployed(self, m):
        with m.state(S.A) as s:
            s.on(Note, lambda event: sk.continue_as_new(None))
            s.on(Go, ignores)
            s.timeout(DAY, to(S.DONE))
        stoppable(m)

    began, run = h.now, deployed.handle().start_inline(None)
    run.send(Note(""))
    h.engine.clock.at += 5 * 86400 * 10**9
    in_time = run.send(Go())
    assert in_time.result().state == S.A
    assert run.snapshot().state_history[0].entered_at == began
    assert run.snapshot().pending_timers[0].due_at == h.now + DAY


def test_a_receipt_is_answered_when_the_transition_that_it_waited_on_is_dropped(h, code, machine):
    @machine
    def deployed(self, m):
        m.state(S.A).on(Go, to(S.B))
        s = m.state(S.B)
        if not code.new:
            s.immediately_transition_to(S.C)
        m.state(S.C).on_entry(lambda: {}["typo"])
        stoppable(m)

    receipt = deployed.handle().start(None).send(Go())
    h.drain()
    code.new = True
    h.advance(A_WHILE)
    assert receipt.result() == sk.EventResult(sk.Outcome.TRANSITION, S.B)
