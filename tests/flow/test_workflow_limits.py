"""Limits on workflows, which cover open runs."""

from contextvars import Context
from enum import Enum

import pytest

import skipper_celery as sk
from skipper_engine.execution import execute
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
    assert "need another, for an action or a child" in blocked.reason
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


def sleeper(*limits, **options):
    @sk.workflow(limits=limits, **options)
    def job(seconds: float, tenant: str = "a") -> None:
        sk.sleep(seconds)

    return job


def is_a_request(id):
    return lambda run, write: run.id == id and bool(write.permits and write.permits.request)


def test_a_grant_that_comes_while_a_reply_is_lost_is_not_missed(h, faults):
    job = sleeper(sk.Limit("one", concurrency=1))
    first = job.handle("first").start_inline(10)

    def lose_the_reply(*_):
        h.engine.clock.move_to(h.engine.clock.now() + 10 * 10**9)
        Context().run(execute, h.engine, first.id)
        raise sk.StoreError("lost")

    faults.at("after_commit", when=is_a_request("second"), do=lose_the_reply, once=True)
    assert job.handle("second").start(0).result() is None


def test_a_run_that_has_to_ask_again_is_not_admitted_meanwhile(h, faults):
    job = sleeper(sk.Limit("one", concurrency=1), sk.Limit("starts", rate=1, per=10))

    def be_slow(*_):
        h.engine.clock.move_to(h.engine.clock.now() + 11 * 10**9)
        Context().run(lambda: other.handle().start_inline())

    @sk.workflow(limits=[sk.Limit("starts", rate=1, per=10)])
    def other() -> None:
        pass

    faults.at("after_commit", when=is_a_request("slow"), do=be_slow, once=True)
    slow = job.handle("slow").start(100)
    h.drain()
    assert slow.describe().limit == "starts"
    h.advance(10)
    assert slow.describe().status == "WAITING"
    assert permits_left(h) == (1, 1)


def test_a_queued_run_keeps_no_rate_from_the_run_that_it_waits_for(h):
    rate = sk.Limit("calls", rate=1, key="tenant")

    @sk.action(limits=[rate])
    def call(tenant: str) -> None:
        pass

    @sk.workflow(limits=[rate, sk.Limit("one", concurrency=1)])
    def job(tenant: str) -> None:
        sk.sleep(5)
        call(tenant)

    runs = job.start_many([("a",)] * 3)
    h.advance(60)
    assert [run.result() for run in runs] == [None] * 3


def test_a_run_that_is_stopped_in_the_queue_leaves_it_before_its_on_finished(h):
    class Job(sk.Workflow, limits=[sk.Limit("starts", rate=1, per=10)]):
        def run(self) -> None: ...

        def on_finished(self, status):
            sk.sleep(3600 * (status == "CANCELLED"))

    _, stopped, last = (Job.handle().start_inline() for _ in range(3))
    stopped.cancel()
    h.advance(10)
    assert last.describe().status == "COMPLETED"


def test_runs_and_attempts_share_one_line(h):
    rate = sk.Limit("calls", rate=1)
    call = sk.action(lambda: None, name="call", limits=[rate])

    @sk.workflow
    def busy() -> None:
        for _ in range(30):
            call()

    busy.start_many([(), ()])
    h.drain()
    run = sleeper(rate).handle().start(0)
    h.advance(4)
    assert run.describe().status == "COMPLETED"


def test_a_deadlock_that_a_lower_limit_makes_is_found_too(h, ops):
    two = sk.Limit("two", concurrency=2)
    sleeper(two).handle().start_inline(10)
    family(two, two).handle().start(1)
    h.advance(2)
    ops.set_limit(two, concurrency=1)
    h.advance(601)
    assert [run.workflow for run in ops.runs(status="BLOCKED")] == ["child"]


def test_a_debounced_run_in_the_queue_gets_the_latest_input(h, ops):
    job = sleeper(sk.Limit("one", concurrency=1))
    job.handle().start_inline(100)
    for tenant in ("old", "new"):
        job.handle("doc", debounce=5).start(0, tenant)
        h.advance(10)
    h.advance(1000)
    assert [run.input["tenant"] for run in ops.runs(search="doc")] == ["new"]


def test_two_keys_of_one_limit_are_taken_in_one_order(h):
    @sk.workflow(limits=[sk.Limit("account", concurrency=1, key=key) for key in ("source", "to")])
    def move(source: str, to: str) -> None:
        sk.sleep(10)

    runs = [move.handle().start_inline(*pair) for pair in ("ab", "ab", "ba", "aa", "bc", "ca")]
    h.advance(60)
    assert ([run.result() for run in runs], permits_left(h)) == ([None] * 6, (0, 0))
