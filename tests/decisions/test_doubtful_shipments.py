"""No cancel or timeout refunds an order whose shipment raised an error that nobody has seen."""

from types import SimpleNamespace

import pytest

import skipper_celery as sk
from tests.support.asserting import A_WHILE, DAY, assert_blocked, raising, status


@pytest.fixture
def carrier(h):
    """Its `ship` does what `during` says, and then raises the next of `errors`."""
    made = SimpleNamespace(errors=[AssertionError("no label")], during=lambda: None)

    @sk.action
    def ship() -> None:
        made.during()
        if made.errors:
            raise made.errors.pop(0)

    made.ship = ship
    return made


@pytest.fixture
def ordering(h, shop, carrier):
    def start(how, is_last=False, **options):
        def guarded():
            try:
                carrier.ship()
            except Exception:
                shop.step("report")
                raise

        def delayed():
            carrier.ship.delay().result()

        @sk.workflow
        def order() -> None:
            shop.charge("a")
            {"direct": carrier.ship, "guarded": guarded, "delayed": delayed}[how]()
            if not is_last:
                sk.clear_compensations()
                sk.sleep(DAY)

        return order.handle(**options).start()

    return start


def cancelling(h, run):
    return lambda: run.cancel() or h.drain()


@pytest.mark.parametrize("repair", ["retry", "resolve"])
def test_a_cancel_that_lands_in_the_handler_waits_for_a_person(h, shop, carrier, ordering, repair):
    run = ordering("guarded")
    carrier.during = cancelling(h, run)
    h.advance(A_WHILE)
    assert_blocked(run, "ship #1 raised AssertionError", "The cancel waits")
    getattr(run, repair)()
    h.drain()
    assert (status(run), shop.done) == (sk.Status.CANCELLED, ["charge a"])


def test_so_does_a_timeout_and_a_person_can_then_cancel(h, shop, carrier, ordering):
    run = ordering("guarded", timeout=5)
    carrier.during = lambda: h.advance(6)
    h.drain()
    assert_blocked(run, "ship #1 raised AssertionError")
    assert shop.done == ["charge a"]
    run.cancel()
    h.drain()
    assert (status(run).is_final, shop.done) == (True, ["charge a", "refund pay-a"])


def test_an_error_that_the_code_is_done_with_holds_up_nothing(h, shop, carrier):
    @sk.workflow
    def order() -> None:
        shop.charge("a")
        try:
            carrier.ship()
        except AssertionError:
            shop.step("report")
        sk.sleep(DAY)

    run = order.handle().start_inline()
    run.cancel()
    h.drain()
    assert (status(run), shop.done[-1]) == (sk.Status.CANCELLED, "refund pay-a")


def test_a_cancel_during_a_delayed_shipment_waits_for_a_person(h, shop, carrier, ordering):
    run = ordering("delayed")
    carrier.during = cancelling(h, run)
    h.advance(A_WHILE)
    assert_blocked(run, "ship #1 raised AssertionError", "The cancel waits")
    assert shop.done == ["charge a"]


@pytest.mark.parametrize("how", ["direct", "delayed"])
@pytest.mark.parametrize("errors", [[], [sk.RetryableError()], [ConnectionRefusedError()]])
def test_a_shipment_that_a_person_retries_gets_its_answer(h, shop, carrier, ordering, how, errors):
    run = ordering(how)
    h.drain()
    carrier.errors += errors
    run.retry()
    run.cancel()
    h.advance(A_WHILE)
    assert (status(run), shop.done) == (sk.Status.CANCELLED, ["charge a"])


def test_a_handlers_call_does_not_count_as_the_last_action(h, shop, carrier, ordering):
    run = ordering("guarded", is_last=True)
    carrier.during = cancelling(h, run)
    h.drain()
    run.resolve()
    h.drain()
    assert (status(run), shop.done) == (sk.Status.COMPLETED, ["charge a"])


def test_nor_does_it_make_a_cancel_too_late(h, shop, gateway):
    bank = gateway(AssertionError())

    @sk.workflow
    def order() -> None:
        try:
            bank.pay(5)
        except AssertionError:
            shop.step("report")
            raise

    run = order.handle().start_inline()
    run.resolve("payment")
    run.cancel()
    h.drain()
    assert (status(run), bank.refunds) == (sk.Status.CANCELLED, ["payment"])


def test_a_block_in_the_handler_tells_of_the_shipment_too(h, shop, ordering):
    shop.during["report"] = raising(AttributeError("no pager"))
    run = ordering("guarded")
    h.drain()
    assert_blocked(run, "no pager", "ship #1 raised AssertionError: no label", "may have had")


def test_a_cancel_waits_for_a_delayed_shipment_that_is_stuck(h, shop, carrier, ordering):
    run = ordering("delayed")
    carrier.errors, carrier.during = [AttributeError("no label")], cancelling(h, run)
    h.advance(A_WHILE)
    assert_blocked(run, "no label", "The cancel waits")
    run.resolve()
    h.drain()
    assert (status(run), shop.done) == (sk.Status.CANCELLED, ["charge a"])
