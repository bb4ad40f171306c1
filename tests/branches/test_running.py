"""Branches that call actions, sleep, wait for signals and spawn."""

from contextvars import ContextVar
from enum import Enum
from itertools import permutations
from types import SimpleNamespace

import pytest

import skipper_celery as sk
from skipper_celery.testing import Harness
from skipper_engine.execution import execute
from tests.support.asserting import DAY, assert_blocked, outline, status


def test_branches_give_their_values_and_run_their_actions_side_by_side(h, shop):
    def leg(name):
        return shop.step(f"{name} 1") + shop.step(f"{name} 2")

    @sk.workflow
    def trip() -> list[str]:
        flight, hotel = sk.spawn(leg, "flight"), sk.spawn(leg, name="hotel")
        return [shop.step("own"), *sk.gather([flight, hotel])]

    run = trip.handle().start_inline()
    assert (shop.done, len(h.engine.store.schedule.every_run())) == ([], 4)
    assert run.describe().waiting_for.count("step #1") == 3
    assert run.result() == ["OWN", "FLIGHT 1FLIGHT 2", "HOTEL 1HOTEL 2"]
    assert len(set(shop.keys)) == len(shop.done) == 5


def test_once_it_is_alone_the_method_runs_its_actions_itself(h, shop):
    @sk.workflow
    def trip() -> None:
        sk.spawn(shop.step, "beside").result()
        shop.step("alone")

    run = trip.handle().start()
    run.result()
    assert [bool(entry.child) for entry in run.history() if entry.kind == "action"][-2:] == [
        True,
        False,
    ]


@pytest.mark.parametrize("lengths", list(permutations((1, 2, 3))))
def test_replay_keeps_the_order_in_which_branches_ran(h, shop, lengths):
    @sk.workflow
    def race() -> list[str]:
        seen = []

        def leg(name, hours):
            for _ in range(2):
                sk.sleep(hours * 3600 + 60 * (name == "b"))
                seen.append(name)
                shop.notify("".join(seen))

        legs = [sk.spawn(leg, name, hours) for name, hours in zip("abc", lengths, strict=True)]
        winner = legs.index(sk.first(legs))
        sk.gather(legs)
        sk.sleep(DAY)
        return [*seen, str(winner)]

    def scenario(h):
        run = race.handle("race").start()
        h.advance(2 * DAY)
        return run.result()

    *seen, winner = scenario(h)
    assert int(winner) == lengths.index(1)
    assert sorted(shop.done) == ["".join(seen[: n + 1]) for n in range(6)]


@pytest.mark.slow
@pytest.mark.parametrize("delays", [(10, 20, 30), (30, 10, 20), (20, 30, 10)])
def test_no_crash_changes_a_trip_whichever_leg_ends_first(h, shop, delays):
    @sk.action
    def book(leg: str, delay: int) -> str:
        if sk.attempt() == 1:
            raise sk.RetryableError(after=delay)
        return leg

    @book.compensate
    def unbook(booking: str, leg: str, delay: int) -> None:
        pass

    class Trip(sk.Workflow):
        booked: list[str] = sk.state_field([])
        approved: bool = sk.state_field(False)

        def run(self) -> None:
            legs = [sk.spawn(self.leg, *each) for each in zip("abc", delays, strict=True)]
            sk.gather(legs)
            raise ValueError(self.booked)

        def leg(self, name, delay):
            self.booked.append(book(name, delay))
            sk.emit(name)
            if name == "b":
                sk.wait_until(lambda: self.approved)

        @sk.signal
        def approve(self) -> None:
            self.approved = True

    def scenario(h):
        run = Trip.handle("trip").start()
        h.advance(60)
        run.signal(Trip.approve)
        h.drain()
        undone = [
            entry.arguments["leg"]
            for entry in run.history()
            if (entry.kind, entry.outcome) == ("undo", "ok")
        ]
        return run.fields()["booked"], undone, [item.value for item in run.stream()]

    order = sorted("abc", key=lambda leg: delays["abc".index(leg)])
    assert scenario(h) == (order, order[::-1], order)
    assert Harness.crash_everywhere(scenario).points > 40


def test_signals_reach_each_waiting_branch_one_at_a_time(h, shop):
    class Desk(sk.Workflow):
        queue: list[str] = sk.state_field([])

        def run(self) -> list[list[str]]:
            return sk.gather([sk.spawn(self.clerk), sk.spawn(self.clerk)])

        def clerk(self):
            served = []
            while sk.wait_until(lambda: bool(self.queue), timeout=DAY):
                served.append(shop.step(self.queue.pop()))
            return served

        @sk.signal
        def join(self, name: str) -> int:
            self.queue.append(name)
            return len(self.queue)

    run = Desk.handle().start()
    receipts = [run.signal(Desk.join, name) for name in "abcd"]
    assert [receipt.result() for receipt in receipts] == [1] * 4
    assert run.fields() == {"queue": []}
    h.advance(2 * DAY)
    one, other = run.result()
    assert (one[0], other[0], sorted(one + other)) == ("A", "B", list("ABCD"))
    assert [kind for kind, _, _ in outline(run)].count("signal") == 4


def test_a_signal_beats_a_deadline_only_if_it_was_sent_before_it(h):
    class Both(sk.Workflow):
        rung: bool = sk.state_field(False)

        def run(self) -> list[bool]:
            return sk.gather([sk.spawn(sk.wait_until, lambda: self.rung, t) for t in (300, 100)])

        @sk.signal
        def ring(self) -> None:
            self.rung = True

    run = Both.handle().start_inline()
    h._clock.move_to(h._clock.at + 200 * 10**9)  # with no worker
    run.signal(Both.ring)
    h._clock.move_to(h._clock.at + 200 * 10**9)
    assert run.result() == [True, False]


def test_signals_wait_while_no_branch_does_unless_they_come_between_actions(h):
    @sk.action
    def slow() -> None:
        if sk.attempt() == 1:
            raise sk.RetryableError(after=60)

    class Busy(sk.Workflow):
        heard: list[str] = sk.state_field([])

        def run(self) -> list[list[str]]:
            sk.spawn(slow).result()
            then = self.heard[:]
            sk.sleep(1)
            return [then, self.heard]

        @sk.signal
        def plain(self) -> None:
            self.heard.append("plain")

        @sk.signal(between_actions=True)
        def urgent(self) -> None:
            self.heard.append("urgent")

    run = Busy.handle().start_inline()
    run.signal(Busy.plain)
    run.signal(Busy.urgent).result()
    h.advance(DAY)
    assert run.result() == [["urgent"], ["urgent", "plain"]]


def test_branches_nest_and_mix_with_delayed_actions_and_children(h, shop):
    @sk.workflow
    def child(name: str) -> str:
        sk.sleep(30)
        return name

    def inner(name):
        sk.sleep(10)
        return name

    def outer():
        kinds = [child.handle().start("child"), sk.spawn(inner, "inner"), shop.step.delay("x")]
        return [future.result() for future in sk.as_completed(kinds)]

    @sk.workflow
    def family() -> list[str]:
        future = sk.spawn(outer)
        assert not sk.wait_until(future.done, timeout=20) and not future.done()
        assert sk.wait_until(future.done, timeout=20)
        return future.result()

    run = family.handle().start()
    h.advance(60)
    assert run.result() == ["X", "inner", "child"]
    branches = [(e.branch, e.name, e.outcome) for e in run.history() if e.kind == "branch"]
    assert branches == [
        ("1", "outer", "started"),
        ("1.1", "inner", "started"),
        ("1.1", "inner", "ok"),
        ("1", "outer", "ok"),
    ]


def test_a_limit_caps_how_many_branches_are_open(h):
    @sk.workflow
    def many() -> int:
        open, most = set(), 0

        def leg(number):
            nonlocal most
            open.add(number)
            most = max(most, len(open))
            sk.sleep(number % 3)
            open.remove(number)

        for future in sk.as_completed((sk.spawn(leg, n) for n in range(20)), limit=4):
            future.result()
        return most

    run = many.handle().start()
    h.advance(60)
    assert run.result() == 4


def test_a_branch_waits_for_another_run_while_others_go_on(h, shop):
    @sk.workflow
    def other() -> str:
        sk.sleep(100)
        return "theirs"

    @sk.workflow
    def waiter() -> str:
        future = sk.spawn(other.handle("other").result)
        sk.sleep(10)
        shop.step("meanwhile")
        return future.result()

    other.handle("other").start()
    run = waiter.handle().start()
    h.advance(50)
    assert (shop.done, status(run)) == (["meanwhile"], sk.Status.WAITING)
    h.advance(100)
    assert run.result() == "theirs"
    assert len(run.history()) < 10


def test_each_branch_has_its_own_draws_time_and_context(h):
    tenant = ContextVar("tenant")

    def leg(name, seconds):
        inherited = tenant.get()
        tenant.set(name)
        began = sk.now()
        sk.sleep(seconds)
        return [inherited, tenant.get(), (sk.now() - began).seconds, str(sk.uuid4())]

    @sk.workflow
    def trip() -> list:
        tenant.set("acme")
        legs = sk.gather([sk.spawn(leg, "a", 20), sk.spawn(leg, "b", 10)])
        return [*legs, tenant.get()]

    run = trip.handle().start()
    h.advance(30)
    a, b, own = run.result()
    assert (a[:3], b[:3], own) == (["acme", "a", 20], ["acme", "b", 10], "acme")
    assert a[3] != b[3]


def define_cart(statement):
    """Two branches run that statement, side by side."""

    @sk.action(name="price")
    def price(cents: int) -> int:
        return cents

    source = f"""
def run(self):
    total, totals, key, own = 0, {{"sum": [0]}}, "sum", SimpleNamespace(total=0)
    self.bill = SimpleNamespace(total=0)
    def add(cents):
        nonlocal total
        leg = SimpleNamespace(total=0)
        {statement}
    sk.gather([sk.spawn(add, 1), sk.spawn(add, 2)])
    return self.total + self.bill.total + total + totals[key][0]
"""
    names = {"sk": sk, "price": price, "SimpleNamespace": SimpleNamespace, "__name__": __name__}
    exec(source, names)
    members = {"__annotations__": {"total": int}, "total": sk.state_field(0), "run": names["run"]}
    return type("Cart", (sk.Workflow,), members | {"__qualname__": "define_cart.<locals>.Cart"})


@pytest.mark.parametrize(
    ("target", "rest"),
    [
        ("self.total", "+= price(cents)"),
        ("self.total", "= self.total + price(cents)"),
        ("self.total", "+= (paid := price(cents))"),
        ("self.bill.total", "+= price(cents)"),
        ("total", "+= price(cents)"),
        ("totals[key][0]", "+= price(cents)"),
        ("totals['sum'][0]", "= totals['sum'][0] + price(cents)"),
    ],
)
def test_an_update_that_would_be_lost_blocks_until_the_code_is_fixed(h, target, rest):
    run = define_cart(f"{target} {rest}").handle().start()
    h.drain()
    assert_blocked(run, f"has read {target} and", "line of its own")
    h.engine  # noqa: B018 - from here on, code may be defined again
    define_cart(f"cents = price(cents); {target} += cents")
    h.advance(60)
    assert run.result() == 3


@pytest.mark.parametrize(
    "statement",
    [
        "leg.total += price(cents); self.total += leg.total",
        "self.total = price(cents) + self.total",
    ],
)
def test_an_update_that_loses_nothing_goes_through(h, statement):
    assert define_cart(statement).handle().start().result() == 3


def test_a_signal_waits_for_an_assignment_that_would_overwrite_it(h):
    @sk.action
    def price() -> int:
        if sk.attempt() == 1:
            raise sk.RetryableError(after=60)
        return 1

    class Cart(sk.Workflow):
        total: int = sk.state_field(0)

        def run(self) -> int:
            sk.spawn(self.add)
            sk.wait_until(lambda: self.total > 10, timeout=30)
            return self.total

        def add(self):
            self.total += price()

        @sk.signal
        def tip(self) -> None:
            self.total += 10

    run = Cart.handle().start_inline()
    run.signal(Cart.tip)
    h.advance(100)
    assert run.result() == 11


def test_a_machines_handler_waits_for_its_branches(h, shop):
    class Stage(Enum):
        OPEN, SHUT = 1, 2

    class Go(sk.Event):
        pass

    class Door(sk.StateMachine[Stage, Go, None]):
        initial = Stage.OPEN

        def define(self, m):
            with m.state(Stage.OPEN) as s:
                s.on_entry(lambda: self.both("open"))
                s.on(Go, self.go)
            m.state(Stage.SHUT).terminal().on_entry(lambda: shop.step("shut"))

        def both(self, what):
            sk.spawn(lambda: (sk.sleep(10), shop.step(f"{what} late")))
            sk.spawn(shop.step, what)

        def go(self, event):
            self.both("go")
            return sk.transition_to(Stage.SHUT)

    run = Door.handle().start()
    run.send(Go())
    h.advance(60)
    assert run.result() == Stage.SHUT
    assert shop.done == ["open", "open late", "go", "go late", "shut"]
    assert len(run.snapshot().event_history) == 1


def test_on_finished_sees_what_branches_have_set(h, shop):
    class Trip(sk.Workflow):
        def run(self) -> None:
            self.seen = []
            for name in "ab":
                sk.spawn(lambda name: self.seen.append(shop.step(name)), name)

        def on_finished(self, status: sk.Status) -> None:
            sk.sleep(10)
            shop.notify("".join(sorted(self.seen)))

    run = Trip.handle().start()
    h.advance(20)
    assert (status(run), shop.done[-1]) == (sk.Status.COMPLETED, "AB")


async def asynchronous():
    pass


def waits_for_itself():
    futures = []
    futures.append(sk.spawn(lambda: (sk.sleep(0), futures[0].result())))


@pytest.mark.parametrize(
    ("body", "words"),
    [
        (lambda: sk.spawn("called already"), "takes a function and then its arguments"),
        (lambda: sk.spawn(asynchronous), "plain def"),
        (lambda: sk.spawn(lambda: asynchronous()), "coroutine"),
        (lambda: sk.spawn(sk.continue_as_new), "Only the workflow's method"),
        (lambda: sk.spawn(waits_for_itself, 1), "TypeError"),
        (waits_for_itself, "wait for each other"),
    ],
)
def test_misuse_blocks_with_the_cause(h, body, words):
    @sk.workflow
    def wrong() -> None:
        body()

    run = wrong.handle().start()
    h.drain()
    assert_blocked(run, words)


def test_the_run_parks_as_one_row_until_its_earliest_deadline(h):
    @sk.workflow
    def naps() -> None:
        for hours in (3, 1, 2):
            sk.spawn(sk.sleep, hours * 3600)

    run = naps.handle("naps").start_inline()
    assert (run.describe().wake_at - h.now).seconds == 3600
    assert not execute(h.engine, "naps")


def test_branches_may_draw_from_one_iterator(h, shop):
    @sk.workflow
    def pool() -> list[str]:
        ended = sk.as_completed([shop.step.delay(name) for name in "ab"])
        return sorted(sk.spawn(lambda: next(ended).result()).result() for _ in range(2))

    assert pool.handle().start().result() == ["A", "B"]
