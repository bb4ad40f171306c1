"""Errors and cancels among branches, and the one stack of undos."""

from contextlib import suppress

import pytest

import skipper_celery as sk
from skipper_engine.execution import execute
from tests.support.asserting import DAY, assert_blocked, raising, status


class SoldOut(Exception):
    pass


def sold_out(after=0):
    sk.sleep(after)
    raise SoldOut


def test_a_failed_leg_cancels_the_other_and_undoes_both_newest_first(h, shop):
    def flight():
        shop.charge("flight")
        sk.sleep(20)
        shop.charge("seat")
        sold_out()

    def hotel():
        sk.sleep(10)
        shop.charge("hotel")
        try:
            sk.sleep(DAY)
        finally:
            shop.notify("hotel stopped")

    @sk.workflow
    def trip() -> None:
        sk.gather([sk.spawn(flight), sk.spawn(hotel)])

    run = trip.handle().start()
    h.advance(60)
    assert (status(run), run.describe().error.type) == (sk.Status.FAILED, "SoldOut")
    assert shop.done[3:] == [
        "hotel stopped",
        "refund pay-seat",
        "refund pay-hotel",
        "refund pay-flight",
    ]


def test_an_error_that_is_collected_is_not_the_runs(h):
    @sk.workflow
    def trip() -> list[str]:
        late = sk.spawn(sold_out)
        both = sk.gather([sk.spawn(sold_out), sk.spawn(SoldOut)], return_exceptions=True)
        sk.sleep(DAY)
        with suppress(SoldOut):
            late.result()
        return [type(one).__name__ for one in both]

    run = trip.handle().start()
    h.advance(60)
    h.advance(DAY)
    assert run.result() == ["SoldOut", "SoldOut"]


def test_the_run_waits_for_its_branches_and_fails_with_an_error_that_nobody_collected(h, shop):
    class Trip(sk.Workflow):
        def run(self) -> str:
            shop.charge("fee")
            self.kept = sk.spawn(sold_out, 10)
            sk.spawn(sk.sleep, 100)
            return "fine"

    run = Trip.handle().start()
    h.advance(50)
    assert status(run) == sk.Status.WAITING
    assert "no code has collected" in run.describe().reason
    h.advance(100)
    assert (status(run), shop.done) == (sk.Status.FAILED, ["charge fee", "refund pay-fee"])
    assert "sold_out" in run.describe().error.traceback


def test_an_error_whose_future_is_gone_fails_the_run_at_once(h, shop):
    @sk.workflow
    def trip() -> None:
        sk.spawn(sold_out, 10)
        try:
            sk.sleep(DAY)
        finally:
            sk.sleep(10)
            shop.notify("stopped")

    run = trip.handle().start()
    h.advance(30)
    assert (status(run), run.describe().error.type) == (sk.Status.FAILED, "SoldOut")
    assert shop.done == ["stopped"]


def test_a_cancelled_future_raises_cancelled_in_its_branch_and_those_below(h, shop):
    def leg(name, *below):
        shop.charge(name)
        try:
            sk.gather([sk.spawn(leg, one) for one in below]) if below else sk.sleep(DAY)
        except sk.Cancelled:
            shop.notify(f"{name} stopped")
            raise

    @sk.workflow
    def race() -> str:
        slow, quick = sk.spawn(leg, "outer", "inner"), sk.spawn(sk.sleep, 10)
        assert sk.first([slow, quick]) is quick
        slow.cancel()
        quick.cancel()
        try:
            return slow.result()
        except sk.RunCancelled as error:
            return str(error)

    run = race.handle().start()
    h.advance(20)
    assert run.result() == "Branch 1 (leg) was cancelled."
    assert shop.done == ["charge outer", "charge inner", "inner stopped", "outer stopped"]


@pytest.mark.parametrize("how", ["cancel", "timeout"])
def test_the_runs_cancel_lands_once_in_each_branch_from_the_inside_out(h, shop, how):
    def guarded(name, wait):
        try:
            shop.charge(name)
            wait()
        except sk.Cancelled:
            sk.spawn(shop.notify, f"{name} stopped").result()
            raise

    @sk.workflow
    def trip() -> None:
        guarded("trip", lambda: sk.spawn(guarded, "leg", lambda: sk.sleep(DAY)).result())

    run = trip.handle(timeout=100).start()
    h.advance(50)
    if how == "cancel":
        run.cancel()
    h.advance(100)
    assert status(run) == (sk.Status.CANCELLED if how == "cancel" else sk.Status.TIMED_OUT)
    assert shop.done[2:] == ["leg stopped", "trip stopped", "refund pay-leg", "refund pay-trip"]


def test_a_cancel_ends_a_run_whose_method_has_returned(h, shop):
    @sk.workflow
    def trip() -> None:
        shop.charge("fee")
        sk.spawn(sk.sleep, DAY)

    run = trip.handle().start_inline()
    run.cancel()
    h.drain()
    assert (status(run), shop.done[-1]) == (sk.Status.CANCELLED, "refund pay-fee")


def test_a_cancel_drops_a_queued_action_and_lets_a_running_one_reach_its_point_of_no_return(
    h, shop
):
    def ship():
        shop.step("ship")
        sk.clear_compensations()

    @sk.workflow
    def order() -> None:
        shop.charge("x")
        sk.spawn(ship).result()

    early = order.handle().start_inline()
    early.cancel()
    execute(h.engine, early.id)
    assert (status(early), shop.done) == (sk.Status.CANCELLED, ["charge x", "refund pay-x"])

    late = order.handle().start_inline()
    shop.during["ship"] = lambda: (late.cancel(), execute(h.engine, late.id))
    h.drain()
    assert (status(late), shop.done[2:]) == (sk.Status.COMPLETED, ["charge x", "ship"])


def test_a_cancel_waits_for_a_lost_shipment_even_if_the_charge_began_later(h, shop):
    @sk.workflow
    def order() -> None:
        sk.spawn(lambda: (shop.step("ship"), sk.clear_compensations()))
        shop.charge("x")

    shop.during["ship"] = raising(TimeoutError())
    run = order.handle().start()
    h.drain()
    run.cancel()
    h.advance(60)
    assert sorted(shop.done) == ["charge x", "ship", "ship"]


def test_a_bug_in_a_branch_blocks_and_cancels_nothing(h, shop, code):
    def buggy():
        shop.charge("a")
        return shop.step("fixed") if code.new else None.typo

    @sk.workflow
    def trip() -> list[str]:
        with suppress(Exception):
            return sk.gather([sk.spawn(buggy), sk.spawn(lambda: sk.sleep(60) or "slept")])

    run = trip.handle().start()
    h.drain()
    assert_blocked(run, "AttributeError")
    code.new = True
    h.advance(120)
    assert (run.result(), shop.done) == (["FIXED", "slept"], ["charge a", "fixed"])


@pytest.mark.parametrize("repair", ["retry", "resolve"])
@pytest.mark.parametrize("collected", [True, False])
def test_an_unexpected_error_in_a_branch_is_repaired(h, shop, repair, collected):
    def leg(name):
        value = shop.step(name)
        sk.sleep(100)
        return shop.step(f"after {value}")

    @sk.workflow
    def trip() -> None:
        legs = [sk.spawn(leg, "a"), sk.spawn(leg, "b")]
        try:
            if collected:
                sk.gather(legs)
        except KeyError:
            shop.notify("sorry")
            raise
        del legs
        sk.sleep(200)
        shop.notify("done")

    shop.during["a"] = lambda: {}["missing"]
    run = trip.handle().start()
    h.advance(10)
    assert_blocked(run, "step #1 of branch 1", "KeyError")
    run.retry() if repair == "retry" else run.resolve("A")
    h.advance(DAY)
    assert status(run) == sk.Status.COMPLETED
    expected = ["a"] * (1 + (repair == "retry")) + ["after A", "after B", "b", "done"]
    assert sorted(shop.done) == expected + ["sorry"] * collected


def test_a_stuck_action_blocks_the_run_once_nothing_else_can_happen(h, shop):
    @sk.workflow
    def trip() -> list:
        return sk.gather([sk.spawn(shop.step, "a"), sk.spawn(sk.sleep, 100)])

    shop.during["a"] = raising(TypeError())
    run = trip.handle().start()
    h.advance(10)
    assert (status(run), "which is blocked" in run.describe().reason) == (sk.Status.WAITING, True)
    h.advance(100)
    assert_blocked(run, "TypeError")
    run.retry()
    assert run.result() == ["A", None]


def test_a_new_generation_waits_for_the_branches(h, shop):
    @sk.workflow
    def loop(round: int) -> None:
        shop.notify(f"round {round}")
        if round == 1:
            sk.spawn(lambda: (sk.sleep(10), shop.notify("late")))
            sk.continue_as_new(2)

    loop.handle().start(1)
    h.advance(20)
    assert shop.done == ["round 1", "late", "round 2"]


def test_a_known_failure_stops_the_next_action(h, shop):
    @sk.workflow
    def order() -> None:
        shop.charge("x")
        sk.spawn(raising(SoldOut()))
        try:
            shop.step("ship")
        finally:
            sk.sleep(10)

    run = order.handle().start()
    h.advance(20)
    assert (status(run), shop.done) == (sk.Status.FAILED, ["charge x", "refund pay-x"])


@pytest.mark.parametrize("how", ["gather", "race"])
def test_errors_that_the_code_has_passed_over_are_only_logged(h, shop, caplog, how):
    @sk.workflow
    def trip() -> None:
        if how == "gather":
            with suppress(SoldOut):
                sk.gather([sk.spawn(sold_out, 1), sk.spawn(sold_out, 2)])
        else:
            loser = sk.spawn(sold_out, 1)
            sk.sleep(2)
            loser.cancel()
        shop.charge("train")
        sk.sleep(10)

    run = trip.handle().start()
    h.advance(20)
    assert (status(run), shop.done) == (sk.Status.COMPLETED, ["charge train"])
    assert caplog.text.count("passes over an error of its branch") == 1


def test_a_sleeping_branch_does_not_keep_a_cancel_from_being_too_late(h, shop):
    @sk.workflow
    def order() -> None:
        shop.charge("x")
        watchdog = sk.spawn(sk.sleep, 10)
        shop.step("ship")
        watchdog.cancel()

    def cancel():
        run.cancel()
        h.advance(20)
        execute(h.engine, run.id)
        assert run.describe().wake_at is None

    run = order.handle().start_inline()
    shop.during["ship"] = cancel
    h.drain()
    assert (status(run), shop.done) == (sk.Status.COMPLETED, ["charge x", "ship"])


def test_a_cancelled_branch_leaves_what_it_only_waits_for(h, shop):
    @sk.workflow
    def order() -> str:
        shop.charge("x")
        shipping = shop.step.delay("ship")
        sk.spawn(shipping.result).cancel()
        return shipping.result()

    assert order.handle().start().result() == "SHIP"


def test_a_second_cancel_spares_branches_that_clean_up_after_the_first(h, shop):
    def leg():
        try:
            sk.sleep(DAY)
        except sk.Cancelled:
            sk.spawn(lambda: (sk.sleep(10), shop.notify("released"))).result()
            raise

    @sk.workflow
    def trip() -> None:
        sk.spawn(leg).cancel()
        sold_out(5)

    run = trip.handle().start()
    h.advance(20)
    assert (status(run), shop.done) == (sk.Status.FAILED, ["released"])


@pytest.mark.parametrize("repair", ["retry", "resolve"])
@pytest.mark.parametrize("shape", ["passed on", "watched"])
def test_a_repair_reaches_code_that_saw_the_error_through_a_future(h, shop, repair, shape):
    @sk.workflow
    def trip() -> str:
        if shape == "passed on":
            future = sk.spawn(shop.step.delay("a").result)
        else:
            future = sk.spawn(shop.step, "a")
            sk.wait_until(future.done)
        return future.result()

    shop.during["a"] = lambda: {}["missing"]
    run = trip.handle().start()
    h.drain()
    assert_blocked(run, "KeyError")
    run.retry() if repair == "retry" else run.resolve("A")
    assert run.result() == "A"


@pytest.mark.parametrize("is_alone", [True, False])
def test_a_timeout_that_passes_during_cleanup_waits_for_that(h, shop, is_alone):
    @sk.workflow
    def trip() -> None:
        sk.spawn(sold_out)
        try:
            sk.sleep(DAY)
        except sk.Cancelled:
            sk.sleep(30) if is_alone else sk.spawn(sk.sleep, 30).result()
            shop.notify("tidied")

    run = trip.handle(timeout=10).start()
    h.advance(20)
    assert run.describe().wake_at > h.now
    h.advance(20)
    assert (status(run), shop.done) == (sk.Status.FAILED, ["tidied"])
