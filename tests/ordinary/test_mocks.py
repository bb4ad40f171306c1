"""The mocks of the harness."""

import asyncio
from contextlib import suppress
from unittest.mock import AsyncMock, call

import pytest
import stripe

import skipper_celery as sk
from skipper_celery.testing import Harness
from tests.support.asserting import status


@pytest.fixture
def order(shop):
    @sk.workflow
    def order(names: list[str]) -> list[str]:
        paid = []
        for name in names:
            with suppress(Exception):
                paid.append(shop.charge(name=name))
            sk.sleep(1)
        return paid

    return order


def test_a_mock_records_each_call_once_whatever_is_replayed(h, shop, order):
    charge = h.mock(shop.charge, return_value="paid")
    run = order.handle().start(["a", "b"])
    h.advance(2)
    assert (run.result(), shop.done) == (["paid", "paid"], [])
    assert charge.call_args_list == [call(name="a"), call(name="b")]
    charge.assert_called_with("b")


def test_a_side_effect_is_what_it_is_for_any_mock(h, shop, order):
    charge = h.mock(shop.charge, side_effect=[ConnectionError, "first", ValueError("no")])
    run = order.handle().start(["a", "b"])
    h.advance(60)
    assert (run.result(), charge.call_count) == (["first"], 3)
    h.mock(shop.charge, AsyncMock(return_value="async"))
    run = order.handle().start(["c"])
    h.advance(1)
    assert run.result() == ["async"]


class Declined(Exception): ...


@pytest.mark.parametrize(
    ("error", "ending"),
    [(Declined(), "FAILED"), (ValueError(), "FAILED"), (stripe.CardError("", "", ""), "BLOCKED")],
)
def test_a_librarys_error_is_no_more_deliberate_from_a_mock(h, shop, error, ending):
    @sk.workflow
    def checkout() -> None:
        shop.charge("a")

    h.mock(shop.charge, side_effect=error)
    assert status(checkout.handle().start_inline()) == ending


def wrong(name):
    assert name == "another"


async def wrong_later(name):
    wrong(name)


async def wrong_in_a_group(name):
    async with asyncio.TaskGroup() as group:
        group.create_task(wrong_later(name))


@pytest.mark.parametrize("side_effect", [wrong, wrong_later, wrong_in_a_group, []])
@pytest.mark.parametrize("how", ["start", "start_inline"])
def test_a_failed_assertion_fails_the_test_whatever_the_code_catches(
    h, shop, order, side_effect, how
):
    h.mock(shop.charge, side_effect=side_effect)
    with pytest.raises(AssertionError, match=r"another|used up"):
        getattr(order.handle(), how)(["a"])
        h.drain()


def test_a_strict_harness_refuses_an_action_with_no_mock(shop, order):
    with Harness(strict=True) as h:
        order.handle().start(["a"])
        with pytest.raises(AssertionError, match=r"h\.mock\(charge"):
            h.drain()
        assert shop.done == []
        spy = h.mock(shop.charge, shop.charge)
        order.handle().start(["b"])
        h.drain()
        assert (shop.done, spy.call_count) == (["charge b"], 1)


def test_the_undo_of_a_mock_is_not_run_for_real(shop):
    @sk.workflow
    def doomed() -> None:
        shop.charge("a")
        raise ValueError

    with Harness(strict=True) as h:
        h.mock(shop.charge, return_value="paid")
        first = doomed.handle().start_inline()
        refund = h.mock(shop.refund)
        doomed.handle().start_inline()
        assert (status(first), shop.done) == ("FAILED", [])
        refund.assert_called_once_with("paid", "a")


def test_a_child_can_be_replaced(h, shop):
    class Shipping(sk.Workflow):
        def run(self, parcel: str) -> str:
            return shop.step(parcel)

        @sk.signal
        def hurry(self) -> None: ...

        def on_finished(self, status: sk.Status) -> None:
            shop.notify("over")

    @sk.workflow
    def order(parcel: str) -> str:
        try:
            child = Shipping.handle().start(parcel)
            child.signal(Shipping.hurry)
            return child.result()
        except sk.RunFailed as failure:
            return str(failure.__cause__)

    def ship(parcel):
        sk.sleep(60)
        if parcel == "piano":
            raise ValueError("too heavy")
        return "shipped"

    shipping = h.mock(Shipping, ship)
    runs = [order.handle().start(parcel) for parcel in ("book", "piano")]
    h.advance(60)
    assert [run.result() for run in runs] == ["shipped", "too heavy"]
    assert (shipping.call_count, shop.done) == (2, [])
    with Harness():
        assert Shipping.handle().start("book").result() == "BOOK"


def test_what_cannot_be_mocked_is_named(h, shop):
    with pytest.raises(TypeError, match="neither"):
        h.mock(print)
    with pytest.raises(TypeError, match="return_value="):
        h.mock(shop.charge, "paid")
