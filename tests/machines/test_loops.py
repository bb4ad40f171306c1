"""Loops of timeouts that are due at once."""

from dataclasses import dataclass
from datetime import timedelta
from itertools import count, product

import pytest

import skipper_celery as sk
from skipper_engine.execution.cache import Cache
from skipper_engine.execution.executor import execute
from tests.machines.parts import S, Stop, stoppable, to
from tests.support.asserting import A_WHILE, DAY, assert_blocked, status

ROUNDS = 150


@dataclass
class Cursor:
    page: int = 0


def again_if(more):
    return sk.stay() if more else sk.transition_to(S.DONE)


LENGTHS = {"fixed": 0, "computed": lambda: 0, "now": sk.now}


@pytest.mark.parametrize(
    ("kept_in", "length"),
    [*product(["field", "attribute", "object", "arguments"], LENGTHS), ("results", "fixed")],
)
def test_a_loop_that_makes_progress_runs_to_its_end(shop, machine, kept_in, length):
    remaining = iter(range(ROUNDS, -1, -1))

    @sk.action
    def delete_some() -> int:
        return next(remaining)

    @machine(field=sk.state_field(0))
    def deployed(self, m):
        self.attribute, self.cursors, pages = 0, {"a": Cursor()}, count()

        def go_round():
            if kept_in == "object":
                self.cursors["a"].page += 1
                return again_if(self.cursors["a"].page <= ROUNDS)
            if kept_in == "arguments":
                shop.notify(str(page := next(pages)))
                return again_if(page < ROUNDS)
            if kept_in == "results":
                return again_if(delete_some())
            setattr(self, kept_in, getattr(self, kept_in) + 1)
            return again_if(getattr(self, kept_in) <= ROUNDS)

        m.state(S.A).timeout(LENGTHS[length], go_round)
        stoppable(m)

    run = deployed.handle().start(None)
    assert run.result() == S.DONE
    assert len(run.snapshot().state_history) == ROUNDS + 2


@pytest.mark.parametrize("kind", ["nothing", "the same call", "a toggle", "two states"])
@pytest.mark.slow
def test_a_loop_that_makes_none_blocks_and_a_fix_heals_it(h, shop, code, machine, kind):
    @machine
    def deployed(self, m):
        self.on, rounds = False, count()

        def go_round():
            if code.new and next(rounds) > 250:
                return sk.transition_to(S.DONE)
            self.rounds = getattr(self, "rounds", 0) + code.new
            if kind == "the same call":
                shop.notify("again")
            self.on ^= kind == "a toggle"
            return sk.transition_to(S.B if kind == "two states" else S.A)

        m.state(S.A).timeout(0, go_round)
        m.state(S.B).timeout(0, to(S.A))
        stoppable(m)

    run = deployed.handle().start(None)
    h.advance(A_WHILE)
    assert_blocked(run, "is zero", "100 times")
    assert len(shop.done) == 100 * (kind == "the same call")
    code.new = True
    h.advance(A_WHILE)
    assert run.result() == S.DONE


@pytest.mark.slow
def test_a_loop_that_sleeps_is_not_going_round_at_once(h, machine):
    run = machine(lambda self, m: m.state(S.A).timeout(0, lambda: sk.sleep(60) or sk.stay()))
    run = run.handle().start(None)
    h.advance(60 * 110)
    assert (status(run), len(run.snapshot().state_history)) == (sk.Status.WAITING, 111)


@pytest.mark.parametrize("moves_on", [False, True])
@pytest.mark.parametrize("as_a_length", [False, True])
def test_a_past_deadline_may_loop_only_while_it_moves_on(h, machine, moves_on, as_a_length):
    first, payments = h.now - 30 * DAY, []

    @sk.action
    def bill() -> int:
        payments.append(h.now)
        h.advance(3)
        return len(payments)

    @machine
    def deployed(self, m):
        self.due, self.paid = first, []

        def go_round():
            self.paid.append(bill())
            self.due += DAY * moves_on
            return sk.stay()

        m.state(S.A).timeout(lambda: self.due - sk.now() if as_a_length else self.due, go_round)

    run = deployed.handle().start(None)
    h.drain()
    assert (status(run), len(payments)) == (("WAITING", 31) if moves_on else ("BLOCKED", 10))


CLAMPS = {
    "length": lambda due: max(timedelta(0), due - sk.now()),
    "instant": lambda due: max(sk.now(), due),
}


@pytest.mark.parametrize("clamp", CLAMPS)
@pytest.mark.parametrize("also", ["nothing", "keeps receipts", "sleeps", "passes another state"])
def test_a_clamped_deadline_that_is_never_moved_blocks(h, code, machine, clamp, also):
    first, charges = h.now + DAY, []

    @sk.action
    def charge() -> str:
        charges.append(h.now)
        assert len(charges) < 20
        return f"receipt {len(charges)}"

    @machine
    def deployed(self, m):
        self.due, self.receipts = first, []

        def bill():
            receipt = charge()
            if also == "sleeps":
                sk.sleep(1)
            elif also != "nothing":
                self.receipts.append(receipt)
            self.due += 30 * DAY * code.new
            return sk.transition_to(S.B if also == "passes another state" else S.A)

        m.state(S.A).timeout(lambda: CLAMPS[clamp](self.due), bill)
        m.state(S.B).timeout(0, to(S.A))

    run = deployed.handle().start(None)
    h.advance(DAY + 3 * A_WHILE)  # it blocks after a day, and is then tried again many times
    assert_blocked(run, "already past or zero", "Move its deadline on")
    code.new = True
    h.advance(A_WHILE)
    assert (status(run), len(charges)) == (sk.Status.WAITING, 10)


@pytest.mark.parametrize("clamp", CLAMPS)
@pytest.mark.parametrize("seconds", [0, 1])
def test_a_clamped_deadline_catches_up_with_calls_that_differ(h, machine, clamp, seconds):
    first, paid = h.now - 30 * DAY, []

    @sk.action
    def pay(day: int) -> None:
        paid.append(day)
        h.advance(seconds)

    @machine
    def deployed(self, m):
        self.day = 0

        def go_round():
            pay(self.day)
            self.day += 1
            return sk.stay()

        m.state(S.A).timeout(lambda: CLAMPS[clamp](first + self.day * DAY), go_round)

    run = deployed.handle().start(None)
    h.drain()
    assert (status(run), paid) == (sk.Status.WAITING, [*range(31)])


@pytest.fixture(params=["zero", "past"])
def endless(request, h, machine):
    """A loop with no action, in which each new round takes a second."""
    long_ago, reached = h.now - DAY, set()

    @machine
    def endless(self, m):
        self.round = 0

        def go_round():
            self.round += 1
            if self.round not in reached:
                reached.add(self.round)
                h.engine.clock.at += 10**9
            return sk.stay()

        def creeping():
            return long_ago + timedelta(milliseconds=10 * self.round)

        m.state(S.A).timeout(0 if request.param == "zero" else creeping, go_round)
        stoppable(m)

    return endless.handle().start(None)


@pytest.mark.parametrize("cached", [False, True])
def test_a_loop_shares_its_worker_and_can_be_cancelled(h, endless, cached):
    h._cache = Cache(shortest=1, replays_at_growth=1000) if cached else None
    for turn in (1, 2):
        assert execute(h.engine, endless.id)
        assert status(endless) == sk.Status.RUNNING
        assert 9 * turn <= len(endless.snapshot().state_history) <= 12 * turn
    endless.cancel()
    execute(h.engine, endless.id)
    assert status(endless) == sk.Status.CANCELLED


@pytest.mark.parametrize("endless", ["zero"], indirect=True)
def test_a_loop_of_zero_timeouts_takes_events(h, endless):
    execute(h.engine, endless.id)
    endless.send(Stop())
    execute(h.engine, endless.id)
    assert status(endless) == sk.Status.COMPLETED


def test_the_count_outlasts_a_change_of_worker(h, shop, machine):
    @sk.action
    def slow() -> None:
        shop.done.append("slow")
        h.advance(4)

    run = machine(lambda self, m: m.state(S.A).timeout(0, lambda: slow() or sk.stay()))
    run = run.handle().start(None)
    h.drain()
    assert_blocked(run, "is zero")
    assert len(shop.done) == 100
