"""A cancel or a timeout meets a crash. No order is shipped and refunded, and no charge is lost."""

from dataclasses import replace
from unittest.mock import patch

import pytest

import skipper_celery as sk
from tests.support.asserting import A_WHILE, DAY, assert_blocked, raising, status


@pytest.fixture
def order(shop, code):
    code.first = lambda: None

    @sk.workflow
    def order() -> None:
        code.first()
        shop.charge("a")
        shop.step("ship")
        sk.clear_compensations()
        sk.sleep(DAY)

    return order


def crash_in(action, shop, process, order):
    shop.during[action] = process.die
    with process.dies():
        order.handle("r").start_inline()
    return order.handle("r")


def test_a_later_turn_that_writes_first_does_not_hide_the_action(h, shop, process, order, code):
    run = crash_in("ship", shop, process, order)
    run.cancel()
    shop.during["audit"] = raising(ConnectionError())
    code.first = lambda: shop.notify.named("audit")("audit")
    h.advance(A_WHILE)
    assert shop.done == ["charge a", "ship", "audit", "audit", "ship"]


@pytest.mark.parametrize(("action", "refunds"), [("charge a", 1), ("ship", 0)])
def test_more_crashes_in_replay_do_not_hide_it(h, shop, process, order, code, action, refunds):
    run = crash_in(action, shop, process, order)
    run.cancel()
    code.first = process.die
    for _ in range(4):
        with process.dies():
            process.recover()
    code.first = lambda: None
    h.advance(A_WHILE)
    assert_blocked(run, "cut short 5 times", "The cancel waits")
    run.retry()
    h.drain()
    assert (status(run), shop.done.count("refund pay-a")) == (sk.Status.CANCELLED, refunds)


@pytest.mark.parametrize(("action", "refunds"), [("charge a", 1), ("ship", 0)])
def test_an_outage_after_the_crash_blocks(h, shop, process, order, action, refunds):
    h.engine.policy = replace(h.engine.policy, retry=sk.Retry(attempts=5))
    run = crash_in(action, shop, process, order)
    run.cancel()
    h.mock(shop.charge if refunds else shop.step, raising(ConnectionError()))
    h.advance(36)
    assert status(run) == sk.Status.RETRYING
    assert "The cancel waits" in run.describe().reason
    h.advance(DAY)
    assert_blocked(run, "ConnectionError", "The cancel waits")
    h.mocks.actions.clear()
    run.retry()
    h.drain()
    assert (status(run), shop.done.count("refund pay-a")) == (sk.Status.CANCELLED, refunds)


def test_force_undoes_the_action_in_flight_if_its_undo_asks_for_that(h, process):
    undone = []

    @sk.action
    def pay() -> None:
        process.die()

    pay.compensate(even_if_failed=True)(lambda result: undone.append(result))
    paying = sk.workflow(name="paying")(lambda: pay())
    with process.dies():
        paying.handle("r").start_inline()
    paying.handle("r").cancel(force=True)
    process.recover()
    assert undone == [None]


def test_force_keeps_the_point_of_no_return(h, shop, order):
    run = order.handle().start()
    shop.during["ship"] = lambda: run.cancel(force=True)
    h.crash_after(shop.step, recorded=True)
    h.drain()
    assert (status(run), shop.done) == (sk.Status.CANCELLED, ["charge a", "ship"])


def test_retry_after_the_timeout_does_retry(h, shop, order):
    shop.during["ship"] = raising(AttributeError("after shipping"))
    run = order.handle(timeout=60).start()
    h.advance(DAY)
    run.retry()
    h.drain()
    assert shop.done == ["charge a", "ship", "ship"]


def test_a_cancel_waits_for_a_result_that_cannot_be_stored(h, shop, order):
    run = order.handle().start()
    h.mock(shop.step, lambda name: run.cancel() or object())
    h.drain()
    assert_blocked(run, "The cancel waits")
    run.resolve("SHIP")
    h.drain()
    assert (status(run), shop.done) == (sk.Status.CANCELLED, ["charge a"])


def test_nobody_is_charged_just_in_case(h, shop, order):
    run = order.handle(countdown=DAY).start()
    run.cancel()
    now = h.engine.clock.now()
    assert h.engine.store.runs.claim(run.id, now, now + 10**9)
    h.advance(DAY)
    assert (status(run), shop.done) == (sk.Status.CANCELLED, [])


def test_a_crash_does_not_defeat_the_timeout(h, shop, order):
    run = order.handle(timeout=10).start()
    shop.during["charge a"] = lambda: h.advance(20)
    h.crash_after(shop.charge, recorded=True)
    h.drain()
    assert (status(run), shop.done) == (sk.Status.TIMED_OUT, ["charge a", "refund pay-a"])


def test_an_async_scenario_is_refused(h):
    async def scenario(h):
        pass

    with pytest.raises(TypeError, match="plain def"):
        h.crash_everywhere(scenario)


def test_resolving_an_earlier_step_does_not_hide_the_action(h, shop, process, order, code):
    code.first = lambda: shop.step("quote")
    run = crash_in("charge a", shop, process, order)
    with patch.object(shop.step.signature.result, "decode", raising(sk.CodecError("changed"))):
        process.recover()
        run.cancel()
        h.drain()
    run.resolve("QUOTE")
    h.drain()
    assert shop.done == ["quote", "charge a", "charge a", "refund pay-a"]


def test_a_timeout_that_a_fast_clock_has_seen_stays_passed(h, shop, order, code):
    code.first = lambda: shop.step("quote")
    run = order.handle(timeout=60).start()
    shop.during["quote"] = lambda: (h.advance(61), raising(TypeError())())
    h.drain()
    h.engine.clock.at -= 30 * 10**9
    run.retry()
    h.drain()
    assert (status(run), shop.done) == (sk.Status.TIMED_OUT, ["quote", "quote"])


def test_a_child_that_a_fast_clock_has_stopped_for_the_timeout_is_no_failure(h, shop):
    def worker_with_a_slow_clock():
        h.engine.clock.at -= 30 * 10**9

    @sk.workflow
    def errand() -> None:
        try:
            sk.sleep(DAY)
        finally:
            shop.step("tidy")

    @sk.workflow
    def trip() -> None:
        shop.charge("a")
        errand.handle().start().result()

    shop.during["tidy"] = worker_with_a_slow_clock
    run = trip.handle(timeout=60).start()
    h.advance(60)
    assert (status(run), shop.done) == (sk.Status.TIMED_OUT, ["charge a", "tidy", "refund pay-a"])
