"""Limits on workflows, which cover open runs."""

from enum import Enum

import pytest

import skipper_celery as sk
from tests.flow.conftest import permits_left, seconds_since


def mutex(shop, limits=None):
    class Transfer(
        sk.Workflow, limits=limits or [sk.Limit("account", concurrency=1, key="account")]
    ):
        done: bool = sk.state_field(False)

        @sk.signal
        def finish(self) -> None:
            self.done = True

        def run(self, account: str, name: str) -> None:
            try:
                shop.step(name)
                sk.wait_until(lambda: self.done)
            except sk.Cancelled:
                shop.notify(f"cleanup {name}")
                raise

    return Transfer


def started(h, workflow, *names, **options):
    runs = []
    for name in names:
        runs.append(workflow.handle(name, **options).start(name[0], name))
        h.advance(1)
    return runs


def test_a_mutex_runs_each_key_one_at_a_time_in_order(h, shop):
    a2, a1, a3, _ = started(h, mutex(shop), "a2", "a1", "a3", "b1")
    assert shop.done == ["a2", "b1"]
    assert (a1.describe().status, a1.describe().limit) == ("PENDING", "account")
    a1.signal("finish")  # it is kept until the run begins
    a2.signal("finish")
    h.drain()
    assert (shop.done, a3.describe().status) == (["a2", "b1", "a1", "a3"], "WAITING")


def test_it_works_on_every_database(anywhere):
    order = []

    @sk.workflow(limits=[sk.Limit("two", concurrency=2)])
    def job(n: int) -> None:
        sk.checkpoint("began", lambda: order.append(now()))
        sk.sleep(10)

    now = seconds_since(anywhere)
    job.start_many([(n,) for n in range(5)])
    anywhere.advance(100)
    assert (order, permits_left(anywhere)) == ([0, 0, 10, 10, 20], (0, 0))


@pytest.mark.parametrize("how", ["cancel", "force", "timeout"])
def test_a_queued_run_that_stops_runs_none_of_its_method(h, shop, how):
    transfer = mutex(shop)
    (first,) = started(h, transfer, "a1")
    (second,) = started(h, transfer, "a2", timeout=5 if how == "timeout" else None)
    started(h, transfer, "a3")
    if how != "timeout":
        second.cancel("no need", force=how == "force")
    h.advance(10)
    assert second.describe().status == ("TIMED_OUT" if how == "timeout" else "CANCELLED")
    first.cancel()
    h.drain()
    assert shop.done == ["a1", "cleanup a1", "a3"]


def test_the_permit_lasts_through_undos_blocks_and_generations(h, shop, code):
    @sk.workflow(limits=[sk.Limit("one", concurrency=1)])
    def job(name: str, round: int = 0) -> None:
        if not round:
            sk.continue_as_new(name, 1)
        shop.charge(name)
        assert code.new
        raise sk.NonRetryableError("no")

    for name in "ab":
        job.handle(name).start(name)
        h.advance(5)
    assert (shop.done, job.handle("a").describe().status) == (["charge a"], "BLOCKED")
    code.new = True
    h.advance(60)
    assert shop.done == ["charge a", "refund pay-a", "charge b", "refund pay-b"]


def test_a_rate_covers_the_starts(h):
    @sk.workflow(limits=[sk.Limit("starts", rate=2, per=60)])
    def job() -> None:
        sk.checkpoint("began", lambda: times.append(now()))
        sk.sleep(1000)

    times, now = [], seconds_since(h)
    job.start_many([()] * 5)
    h.advance(2000)
    assert times == [0, 0, 60, 60, 120]


def test_runs_that_began_before_the_limit_go_on(h, shop):
    def define(*limits):
        @sk.workflow(limits=limits)
        def job(name: str) -> None:
            sk.sleep(10)
            shop.step(name)

        return job

    define().start_many([("a",), ("b",)])
    h.drain()
    define(sk.Limit("one", concurrency=1))
    h.advance(10)
    assert sorted(shop.done) == ["a", "b"]


def test_a_machine_waits_like_any_run(h):
    class State(Enum):
        OPEN = 1
        DONE = 2

    class Close(sk.Event):
        pass

    class Door(
        sk.StateMachine[State, Close, str], limits=sk.Limit("door", concurrency=1, key="input")
    ):
        initial = State.OPEN

        def define(self, m):
            m.state(State.OPEN).on(Close, lambda event: sk.transition_to(State.DONE))
            m.state(State.DONE).terminal()

    first, second = (Door.handle(id).start("front") for id in "12")
    second.send(Close())
    h.drain()
    assert (second.describe().limit, second.state()) == ("door", State.OPEN)
    first.send(Close())
    assert second.result() == State.DONE


def family(limit_of_the_child, limit_of_the_parent, depth=0):
    @sk.workflow(limits=[limit_of_the_child])
    def child() -> int:
        sk.sleep(1)
        return 1

    @sk.workflow
    def middle(count: int) -> int:
        return sum(sk.gather([child.handle().start() for _ in range(count)]))

    @sk.workflow(limits=[limit_of_the_parent])
    def parent(count: int) -> int:
        sk.sleep(1)
        return middle.handle().start(count).result() if depth else middle(count)

    return parent


@pytest.mark.parametrize("depth", [0, 1])
def test_a_child_that_would_wait_for_its_parent_blocks_until_the_limit_is_raised(
    anywhere, ops, depth
):
    one = sk.Limit("one", concurrency=1)
    run = family(one, one, depth).handle().start(1)
    anywhere.advance(5)
    (blocked,) = ops.runs(workflow="child")
    assert (blocked.status, blocked.limit) == ("BLOCKED", "one")
    assert "can't end before they or their children get another" in blocked.reason
    ops.set_limit(one, concurrency=2)
    anywhere.advance(1)
    assert (run.result(), permits_left(anywhere)) == (1, (0, 0))


def test_children_that_can_take_turns_beside_their_parent_do_not_block(h, caplog):
    three = sk.Limit("three", concurrency=3)
    run = family(three, three).handle().start(10)
    h.advance(60)
    assert (run.result(), "BLOCKED" in caplog.text) == (10, False)


def test_two_parents_that_hold_all_permits_block(h, ops):
    two = sk.Limit("two", concurrency=2)
    first, second = family(two, two).start_many([(1,), (1,)])
    h.advance(5)
    assert ops.runs(status="BLOCKED").count() >= 1
    first.cancel()
    h.advance(5)
    assert (second.result(), permits_left(h)) == (1, (0, 0))


def test_workflows_and_actions_that_cross_their_limits_block(h, ops):
    a, b = sk.Limit("a", concurrency=1), sk.Limit("b", concurrency=1)

    def crossing(own, other):
        needy = sk.action(lambda: None, name=f"needs {other.name}", limits=[other])

        @sk.workflow(name=f"holds {own.name}", limits=[own])
        def flow() -> None:
            sk.sleep(1)
            needy()

        return flow

    flows = [crossing(a, b), crossing(b, a)]
    runs = [flow.handle().start() for flow in flows]
    h.advance(2)
    assert sorted(run.describe().status for run in runs) == ["BLOCKED", "WAITING"]
