"""retry() and resolve() after an error has been through the workflow's code."""

from datetime import datetime

import pytest

import skipper_celery as sk
from skipper_celery.testing import Harness
from tests.decisions.test_verdicts import REFUNDED, Declined, misspelt_key
from tests.support.asserting import A_WHILE, DAY, assert_blocked, raising, status


@pytest.fixture
def ship(code):
    @sk.action
    def ship(item: str) -> str:
        return item if code.new or item != "bad" else misspelt_key()

    return ship


@pytest.mark.parametrize("repair", ["retry", "resolve"])
def test_a_repair_passes_by_the_handlers_that_ran_and_repeats_nothing(h, shop, code, ship, repair):
    class Order(sk.Workflow):
        notes: list[str] = sk.state_field(factory=list)

        def run(self) -> list[str]:
            try:
                ship("bad")
            except Exception:
                shop.notify("sorry")
                sk.sleep(60)
                raise
            finally:
                shop.step("unlock")
            shop.notify("shipped")
            sk.sleep(3600)
            shop.step("unlock")
            return self.notes

        @sk.signal
        def note(self, text: str) -> None:
            self.notes.append(text)

    run = Order.handle().start()
    run.signal(Order.note, "in the handler")
    h.advance(60)
    assert_blocked(run, "KeyError", "it has made notify #1 and 1 more")
    code.new = True
    run.retry() if repair == "retry" else run.resolve("bad")
    h.advance(3599)
    assert shop.done == ["sorry", "unlock", "shipped"]
    h.advance(1)
    assert (run.result(), shop.done[3:]) == (["in the handler"], ["unlock"])
    assert len(set(shop.keys)) == 4


def test_errors_that_were_collected_are_repaired_one_by_one(h, shop, code):
    broken = {"a", "c"}

    @sk.action
    def send(item: str) -> str:
        return misspelt_key() if item in broken else item

    @sk.workflow
    def batch() -> None:
        errors = []
        for item in "abcd":
            try:
                shop.notify(send(item))
            except KeyError as error:
                errors.append(error)
        if errors:
            raise ExceptionGroup("some failed", errors)

    run = batch.handle().start_inline()
    for item in "ac":
        assert_blocked(run, "KeyError")
        broken.remove(item)
        run.retry()
        h.drain()
    assert (status(run), shop.done) == (sk.Status.COMPLETED, list("bdac"))


@pytest.mark.parametrize("wait", [lambda future: None, lambda future: sk.wait_until(future.done)])
def test_a_delayed_action_is_retried_with_its_key(h, shop, wait):
    @sk.workflow
    def order() -> str:
        first, second = shop.step.delay("a"), shop.step.delay("b")
        wait(first)
        result = first.result() + second.result()
        sk.sleep(1)
        return result

    shop.during["a"] = misspelt_key
    run = order.handle().start()
    h.drain()
    assert_blocked(run, "KeyError")
    run.retry()
    h.advance(1)
    assert (run.result(), sorted(shop.done), len(set(shop.keys))) == ("AB", ["a", "a", "b"], 2)


def test_a_run_that_its_handler_has_refunded_is_not_repaired(h, shop, ship):
    @sk.workflow
    def order() -> None:
        payment = shop.charge("a")
        try:
            ship("bad")
        except Exception:
            shop.refund(payment, "a")
            raise

    run = order.handle().start_inline()
    assert_blocked(run, "has called refund since, so it can't go on")
    with pytest.raises(sk.RunConflict, match="has called refund"):
        run.retry()
    run.cancel()
    h.drain()
    assert (status(run), shop.done) == (sk.Status.CANCELLED, REFUNDED)


def test_a_signal_to_a_missing_run_blocks_until_it_is_there(h):
    class Box(sk.Workflow):
        def run(self) -> None:
            sk.sleep(60)

        @sk.signal
        def put(self) -> None: ...

    @sk.workflow
    def sender() -> None:
        Box.handle("box").signal(Box.put)

    run = sender.handle().start_inline()
    assert_blocked(run, "RunNotFound")
    Box.handle("box").start()
    run.retry()
    assert run.result() is None


def test_a_repair_that_names_its_step_reaches_no_other(database_url, shop):
    @sk.workflow
    def order() -> None:
        shop.charge("a")
        shop.charge("b")
        raise Declined

    with Harness(database_url) as h:
        h.mock(shop.refund, raising(ValueError("closed")))
        run = order.handle().start_inline()
        seen = run.describe().step
        run.resolve(step=seen)
        h.drain()
        for repair in (run.resolve, run.retry):
            with pytest.raises(sk.RunConflict, match=f"now stuck at {run.describe().step}"):
                repair(step=seen)
        assert_blocked(run, "refund")


def test_a_repair_leaves_the_time_as_later_calls_saw_it(h, code, ship):
    paid = []

    @sk.action
    def pay_out(item: str, at: datetime) -> str:
        paid.append(item)
        return item

    @sk.workflow
    def batch() -> None:
        errors = []
        for item in ("bad", "b", "c"):
            try:
                ship(item) if item == "bad" else pay_out(item, sk.now())
            except KeyError as error:
                errors.append(error)
        if errors:
            raise errors[0]

    run = batch.handle().start_inline()
    h.advance(DAY)
    code.new = True
    run.retry()
    assert (run.result(), paid) == (None, ["b", "c"])


@pytest.mark.parametrize("behind_a_version", [False, True])
def test_a_fix_that_also_edits_a_later_call_does_not_repeat_it(
    h, shop, code, ship, behind_a_version
):
    @sk.workflow
    def order() -> None:
        report = ship.delay("bad")
        is_new = code.new and (not behind_a_version or sk.version("price", 1, 2) == 2)
        shop.charge("new price" if is_new else "old price")
        report.result()

    run = order.handle().start()
    h.drain()
    code.new = True
    run.retry()
    h.advance(A_WHILE)
    assert shop.done == ["charge old price"]
    assert status(run) == ("COMPLETED" if behind_a_version else "BLOCKED")


def test_a_call_in_a_finally_that_can_be_undone_is_never_made_twice(h, shop, code, ship):
    @sk.workflow
    def order() -> None:
        try:
            ship("bad")
        finally:
            shop.charge(f"until {sk.now()}")

    run = order.handle().start_inline()
    h.advance(DAY)
    code.new = True
    run.retry()
    h.drain()
    assert_blocked(run, "may be the same call again")
    assert len(shop.done) == 1


@pytest.mark.parametrize("ending", ["cancel", "timeout"])
def test_a_cancel_that_lands_in_a_handler_does_not_undo_over_the_error(h, shop, ending):
    @sk.workflow(timeout=60)
    def order() -> None:
        shop.charge("a")
        try:
            shop.step("ship")
            sk.clear_compensations()
        finally:
            shop.notify("unlock")

    def ship_and_slip():
        run.cancel() if ending == "cancel" else h.advance(60)
        misspelt_key()

    run = order.handle().start()
    shop.during["ship"] = ship_and_slip
    h.advance(DAY)
    assert_blocked(run, "KeyError")
    run.resolve("SHIP")
    h.drain()
    assert (status(run).is_final, shop.done) == (True, ["charge a", "ship"])


def test_nor_does_the_cancel_that_a_failing_parent_sends(h, shop, ship):
    @sk.workflow
    def shipment() -> None:
        ship("bad")

    @sk.workflow
    def order() -> None:
        shop.charge("a")
        shipment.handle().start()
        sk.sleep(60)
        raise Declined

    run = order.handle().start()
    h.advance(DAY)
    assert_blocked(run, "KeyError", "The cancel waits")
    assert shop.done == ["charge a"]


def test_a_delayed_charge_that_is_retried_under_a_cancel_gets_its_answer(h, shop):
    @sk.workflow
    def order() -> None:
        charged = shop.charge.delay("a")
        try:
            sk.wait_until(charged.done)
            charged.result()
        except sk.Cancelled:
            sk.sleep(0.01)  # meanwhile the retried charge begins
            raise

    def refuse_the_next_attempt():
        shop.during["charge a"] = raising(sk.RetryableError("busy"))
        misspelt_key()

    shop.during["charge a"] = refuse_the_next_attempt
    run = order.handle().start()
    h.drain()
    run.cancel()
    h.drain()
    assert_blocked(run, "KeyError")
    run.retry()
    h.advance(A_WHILE)
    assert (status(run), shop.done) == (sk.Status.CANCELLED, ["charge a"] * 3 + ["refund pay-a"])
