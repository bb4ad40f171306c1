"""An action's permit is neither lost nor kept through cancels, pauses, crashes and undos."""

from contextvars import Context

import pytest

import skipper_celery as sk
from skipper_celery.testing import Harness
from tests.flow.conftest import limited, permits_left, seconds_since, start


@pytest.mark.parametrize("how", ["cancel", "force", "timeout"])
def test_a_waiter_that_stops_leaves_the_line(anywhere, how):
    sync, calls = limited(anywhere, sk.Limit("provider", rate=1, per=100))
    start(anywhere, sync, "a", 1)
    (leaving,) = start(anywhere, sync, "b", 1, timeout=50 if how == "timeout" else None)
    start(anywhere, sync, "c", 1)
    if how != "timeout":
        leaving.cancel(force=how == "force")
    anywhere.advance(1000)
    assert leaving.describe().status == ("TIMED_OUT" if how == "timeout" else "CANCELLED")
    assert (calls, permits_left(anywhere)) == ([(0, "a", 0), (100, "c", 0)], (0, 0))


def test_a_cancel_that_comes_with_the_request_is_not_missed(h, faults):
    sync, calls = limited(h, sk.Limit("provider", rate=1, per=100))
    start(h, sync, "a", 1)
    run = sync.handle().start("b", 0)
    faults.at("before_commit", do=lambda *_: Context().run(run.cancel), once=True)
    h.drain()
    assert (run.describe().status, len(calls)) == ("CANCELLED", 1)


def test_a_permit_that_comes_between_the_request_and_the_park_is_not_missed(h, faults, ops):
    sync, calls = limited(h, sk.Limit("provider", rate=1, per=100))
    start(h, sync, "a", 1)
    faults.at(
        "before_commit",
        when=lambda _, write: write.columns.get("leased") is False,
        do=lambda *_: Context().run(ops.set_limit, "provider", rate=2),
        once=True,
    )
    start(h, sync, "b", 1)
    assert calls == [(0, "a", 0), (0, "b", 0)]


def test_a_paused_workflow_holds_no_permit(h, ops):
    sync, calls = limited(h, sk.Limit("provider", rate=1, per=10))

    @sk.workflow
    def other() -> None:
        sync.fetch("other")

    start(h, sync, "a", 3)
    other.handle().start()
    h.drain()
    ops.pause(sync)
    h.advance(100)
    assert calls[1:] == [(10, "other", 0)]
    ops.resume(sync)
    h.advance(100)
    assert len(calls) == 4


def test_a_slow_commit_is_counted_again(h, faults):
    sync, calls = limited(h, sk.Limit("provider", rate=1, per=10))
    is_a_request = lambda _, write: bool(write.permits and write.permits.request)  # noqa: E731
    faults.at(
        "after_commit", when=is_a_request, do=lambda *_: h.engine.clock.move_to(late), once=True
    )
    late = h.engine.clock.now() + 4 * 10**9
    start(h, sync, "a", 2)
    h.advance(60)
    assert [at for at, *_ in calls] == [4, 14.05]


def test_a_crash_keeps_the_permit_for_the_repeat(h, process):
    seen = []

    @sk.action(limits=[sk.Limit("one", concurrency=1)])
    def call(name: str) -> None:
        seen.append(name)
        if seen == ["a"]:
            process.die()

    @sk.workflow
    def flow(name: str) -> None:
        call(name)

    with process.dies():
        flow.handle("a").start("a").result()
    assert flow.handle("b").start_inline("b").describe().limit == "one"
    process.recover()
    assert (seen, permits_left(h)) == (["a", "a", "b"], (0, 0))


def test_no_crash_loses_a_permit():
    @sk.action(limits=[sk.Limit("one", concurrency=1), sk.Limit("slow", rate=1, per=5)])
    def call(n: int) -> int:
        return n

    @sk.workflow(limits=[sk.Limit("runs", concurrency=1)])
    def flow(n: int) -> int:
        return call(n) + call.delay(n).result()

    def scenario(harness):
        runs = [flow.handle(f"r{n}").start(n) for n in (1, 2)]
        harness.advance(1000)
        return [run.result() for run in runs], permits_left(harness)

    assert Harness.crash_everywhere(scenario).points > 20


def test_an_undo_has_limits_of_its_own(h):
    times, now = [], seconds_since(h)

    @sk.action
    def charge(card: str) -> int:
        return 7

    @charge.compensate
    @sk.action(limits=[sk.Limit("refunds", rate=1, per=10, key=lambda card: card)])
    def refund(payment: int, card: str) -> None:
        times.append(now())

    @sk.workflow
    def order() -> None:
        charge("x"), charge("x")
        raise sk.NonRetryableError("no stock")

    run = order.handle().start()
    h.drain()
    assert (run.describe().status, run.describe().limit) == ("COMPENSATING", "refunds")
    h.advance(60)
    assert (times, run.describe().status) == ([0, 10], "FAILED")


def test_a_transactional_action_gives_its_permit_back(anywhere):
    sync, calls = limited(anywhere, sk.Limit("one", concurrency=1), transactional=True)
    start(anywhere, sync, "a", 2)
    assert (len(calls), permits_left(anywhere)) == (2, (0, 0))


def test_an_eventual_checkpoint_gives_it_back_before_the_next_action(h):
    sync, _ = limited(h, sk.Limit("one", concurrency=1))

    @sk.action
    def look() -> tuple[int, int]:
        return permits_left(h)

    @sk.workflow(checkpoint_mode=sk.EVENTUAL)
    def flow() -> tuple[int, int]:
        sync.fetch("a")
        return look()

    assert flow.handle().start().result() == (0, 0)


def test_an_unused_bucket_is_deleted(h, ops):
    sync, _ = limited(h, sk.Limit("each", rate=1, per=100, key="tenant"))
    start(h, sync, "a", 1)
    h.advance(161)
    assert h.engine.store.schedule.chores().first is None
