import pytest

import skipper_celery as sk
from tests.support.asserting import A_WHILE, DAY, assert_blocked, outline, raising, status, undeploy


@pytest.fixture
def order(shop, code):
    class Order(sk.Workflow):
        paid: bool = sk.state_field(False)

        def run(self) -> None:
            if code.new:
                shop.notify("inserted")
            shop.charge("a")
            try:
                shop.step("pack")
                sk.wait_until(lambda: self.paid, timeout=DAY)
                shop.step("ship")
            except sk.Cancelled as cancelled:
                shop.notify(f"sorry: {cancelled.reason}")
                raise

        @sk.signal
        def pay(self) -> None:
            self.paid = True

    return Order


def test_cancel_raises_once_then_later_calls_run_then_it_compensates(h, shop, order):
    run = order.handle().start_inline()
    run.cancel("changed my mind")
    run.cancel("twice")
    with pytest.raises(sk.RunCancelled, match="changed my mind"):
        run.result()
    assert shop.done == ["charge a", "pack", "sorry: changed my mind", "refund pay-a"]
    assert outline(run)[2:4] == [("cancel", "changed my mind", None), ("wait", None, "cancelled")]
    with pytest.raises(sk.RunFinished):
        run.cancel()


def test_cancel_without_compensation(h, shop, order):
    run = order.handle().start_inline()
    run.cancel("", compensate=False)
    h.drain()
    assert (status(run), shop.done[-1]) == (sk.Status.CANCELLED, "sorry: ")


def test_a_run_cancelled_before_it_began_does_nothing(h, shop, order):
    run = order.handle(countdown=DAY).start()
    run.cancel()
    h.drain()
    assert (status(run), shop.done) == (sk.Status.CANCELLED, [])


def test_cancel_never_lands_inside_an_action_and_replays_where_it_landed(h, shop, process, order):
    run = order.handle().start()
    shop.during = {"charge a": lambda: run.cancel("no"), "sorry: no": process.die}
    with process.dies():
        h.drain()
    process.recover()
    assert shop.done == ["charge a", "sorry: no", "sorry: no", "refund pay-a"]


@pytest.mark.parametrize("mode", [sk.IMMEDIATE, sk.EVENTUAL])
def test_a_cancel_wins_in_a_last_action_that_can_be_undone(h, shop, mode):
    @sk.workflow(checkpoint_mode=mode)
    def short() -> None:
        shop.charge("a")
        shop.charge("last")

    run = short.handle().start()
    shop.during["charge last"] = run.cancel
    h.drain()
    assert (status(run), shop.done[-1]) == (sk.Status.CANCELLED, "refund pay-a")


def test_cancel_cannot_come_between_an_action_and_the_point_of_no_return(h, shop):
    @sk.workflow
    def shipping() -> None:
        shop.charge("a")
        shop.step("ship")
        sk.clear_compensations()

    run = shipping.handle().start()
    shop.during["ship"] = run.cancel
    h.drain()
    assert shop.done == ["charge a", "ship"]


def test_swallowing_cancelled_does_not_save_the_run(h, shop):
    @sk.workflow
    def defiant() -> str:
        shop.charge("a")
        try:
            sk.sleep(DAY)
        except sk.Cancelled:
            sk.sleep(1)
        return "done"

    run = defiant.handle().start_inline()
    run.cancel()
    h.drain()
    assert status(run) == sk.Status.WAITING
    h.advance(1)
    assert (status(run), shop.done[-1]) == (sk.Status.CANCELLED, "refund pay-a")


def test_a_charge_in_flight_at_a_crash_is_finished_so_that_it_can_be_undone(
    h, shop, process, order
):
    shop.during["charge a"] = process.die
    with process.dies():
        order.handle("r").start_inline()
    order.handle("r").cancel("no")
    shop.during["charge a"] = raising(ConnectionError())
    process.recover()
    assert shop.done == ["charge a"] * 3 + ["sorry: no", "refund pay-a"]
    assert len(set(shop.keys[:3])) == 1


def test_an_action_with_no_undo_is_finished_for_a_cancel_too(h, shop, process, order):
    shop.during["pack"] = process.die
    with process.dies():
        order.handle("r").start_inline()
    order.handle("r").cancel("no")
    process.recover()
    assert shop.done == ["charge a", "pack", "pack", "sorry: no", "refund pay-a"]


def test_a_crash_lets_no_cancel_in_before_the_point_of_no_return(h, shop, process):
    @sk.workflow
    def shipping() -> None:
        shop.charge("a")
        shop.step("ship")
        sk.clear_compensations()

    shop.during["ship"] = process.die
    with process.dies():
        shipping.handle("r").start_inline()
    shipping.handle("r").cancel()
    process.recover()
    assert shop.done == ["charge a", "ship", "ship"]


def test_with_nothing_to_undo_a_crash_buys_an_action_only_one_attempt(h, shop, process):
    polls = []

    @sk.action(retry=sk.Retry(attempts=None))
    def poll() -> None:
        polls.append(1)
        raise ConnectionError if len(polls) > 1 else process.die()

    @sk.workflow
    def polling() -> None:
        poll()

    with process.dies():
        polling.handle("r").start_inline()
    polling.handle("r").cancel()
    process.recover()
    assert (len(polls), status(polling.handle("r"))) == (2, sk.Status.CANCELLED)


def test_a_crash_starts_nothing_that_the_cancel_came_before(h, shop):
    @sk.workflow
    def shipping() -> None:
        shop.charge("a")
        shop.step("ship")
        sk.clear_compensations()

    run = shipping.handle().start()
    shop.during["charge a"] = run.cancel
    h.crash_after(shop.charge, recorded=True)
    h.drain()
    assert shop.done == ["charge a", "refund pay-a"]


def test_a_crash_starts_nothing_in_a_run_that_was_cancelled_at_rest(h, shop):
    @sk.workflow
    def shipping() -> None:
        shop.step("ship")

    run = shipping.handle(countdown=DAY).start()
    run.cancel()
    now = h.engine.clock.now()
    assert h.engine.store.runs.claim(run.id, now, now + 10**9)
    h.advance(DAY)
    assert (status(run), shop.done) == (sk.Status.CANCELLED, [])


@pytest.mark.parametrize("error", [ConnectionError(), TypeError()])
def test_cancel_reaches_a_retrying_or_stuck_run(h, shop, order, error):
    shop.during["pack"] = raising(error)
    run = order.handle().start_inline()
    run.cancel("no")
    h.drain()
    assert shop.done == ["charge a", "pack", "sorry: no", "refund pay-a"]


def test_a_run_that_no_longer_replays_is_compensated_from_history(h, shop, code, order):
    run = order.handle().start_inline()
    code.new = True
    h.advance(DAY)
    assert_blocked(run, "no longer fits")
    run.cancel()
    h.drain()
    assert (status(run), shop.done) == (sk.Status.CANCELLED, ["charge a", "pack", "refund pay-a"])


@pytest.mark.parametrize(
    ("remedy", "refunds"),
    [
        (lambda run: run.resolve("pay-9"), ["refund pay-9"]),
        (lambda run: run.cancel(force=True), []),
    ],
)
def test_cancel_waits_for_a_charge_whose_result_is_unknown(h, shop, order, remedy, refunds):
    h.mock(shop.charge, lambda name: object())
    run = order.handle().start_inline()
    h.mocks.actions.clear()
    run.cancel()
    h.drain()
    assert_blocked(run, "charge #1 ran", "cancel(force=True)")
    remedy(run)
    h.drain()
    assert status(run) == sk.Status.CANCELLED
    assert [done for done in shop.done if done.startswith("refund")] == refunds


def test_cancel_waits_for_a_charge_that_hit_a_bug(h, shop, order):
    shop.during["charge a"] = raising(AttributeError("after the money moved"))
    run = order.handle().start_inline()
    run.cancel()
    h.drain()
    assert_blocked(run, "The cancel waits")
    run.retry()
    h.drain()
    assert (status(run), shop.done[-1]) == (sk.Status.CANCELLED, "refund pay-a")


def test_force_cuts_a_cleanup_short_and_does_not_bring_waived_undos_back(h, shop):
    @sk.workflow
    def slow_to_leave() -> None:
        shop.charge("a")
        try:
            sk.sleep(DAY)
        finally:
            sk.sleep(DAY)

    run = slow_to_leave.handle().start_inline()
    run.cancel(compensate=False)
    h.drain()
    run.cancel(force=True)
    h.drain()
    assert (status(run), shop.done) == (sk.Status.CANCELLED, ["charge a"])


def test_only_force_ends_a_run_whose_workflow_is_gone(h, shop, order):
    run = order.handle().start_inline()
    undeploy(run)
    run.cancel()
    h.advance(A_WHILE)
    assert status(run) == sk.Status.PENDING
    run.cancel(force=True)
    h.drain()
    assert (status(run), shop.done[-1]) == (sk.Status.CANCELLED, "refund pay-a")


def test_signals_and_cancels_keep_their_order(h, shop, order):
    run = order.handle().start_inline()
    before = run.signal(order.pay)
    run.cancel("no")
    after = run.signal(order.pay)
    h.drain()
    assert (before.status, after.status) == ("applied", "unused")
    assert "ship" not in shop.done


def test_the_runs_timeout_cancels_it(h, shop, order):
    run = order.handle(timeout=60).start()
    h.advance(59)
    assert status(run) == sk.Status.WAITING
    h.advance(1)
    with pytest.raises(sk.RunCancelled, match="passed its timeout"):
        run.result()
    assert (status(run), shop.done[-1]) == (sk.Status.TIMED_OUT, "refund pay-a")


def test_the_timeout_cuts_a_backoff_short(h, shop):
    @sk.action(retry=sk.Retry(delay=DAY))
    def down() -> None:
        raise ConnectionError

    @sk.workflow(timeout=60)
    def limited() -> None:
        down()

    run = limited.handle().start()
    h.advance(60)
    assert status(run) == sk.Status.TIMED_OUT


@pytest.mark.parametrize("where", ["action", "code"])
def test_time_running_out_on_a_bug_refunds_nobody(h, shop, code, order, where):
    if where == "action":
        shop.during["pack"] = raising(TypeError())
    run = order.handle(timeout=60).start_inline()
    code.new = where == "code"
    h.advance(DAY)
    assert (status(run), shop.done) == (sk.Status.BLOCKED, ["charge a", "pack"])
