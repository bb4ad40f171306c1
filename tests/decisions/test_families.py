"""What becomes of children, delayed actions and the calls that actions make."""

from contextlib import suppress
from datetime import datetime

import pytest

import skipper_celery as sk
from skipper_celery.testing import Harness
from tests.support.asserting import A_WHILE, DAY, assert_blocked, raising, status


@pytest.fixture
def leg(shop):
    @sk.workflow
    def leg(name: str, how: str = "") -> None:
        if how == "nested":
            leg.handle().start(f"{name} inner").result()
        shop.charge.delay(name) if how == "delayed" else shop.charge(name)
        if how == "delayed":
            sk.sleep(0.1)
        if how == "cleared":
            sk.clear_compensations()

    return leg


def failing_after(start_child, shop):
    @sk.workflow
    def trip() -> None:
        shop.charge("before")
        start_child().result()
        shop.charge("after")
        raise ValueError

    return trip


@pytest.mark.parametrize(
    ("how", "options", "undone"),
    [
        ("", {}, ["flight"]),
        ("nested", {}, ["flight", "flight inner"]),
        ("cleared", {}, []),
        ("", {"undo_with_parent": False}, []),
    ],
)
def test_a_completed_child_is_undone_with_its_parent(database_url, shop, leg, how, options, undone):
    trip = failing_after(lambda: leg.handle("leg", **options).start("flight", how), shop)
    with Harness(database_url) as h:
        run = trip.handle().start()
        h.drain()
        assert (status(run), status(leg.handle("leg"))) == ("FAILED", "COMPLETED")
    refunds = [done.removeprefix("refund pay-") for done in shop.done if "refund" in done]
    assert refunds == ["after", *undone, "before"]


def test_so_is_what_it_left_running(h, shop, leg):
    run = failing_after(lambda: leg.handle().start("flight", "delayed"), shop).handle().start()
    shop.during["charge flight"] = raising(TimeoutError())
    h.advance(A_WHILE)
    assert (status(run), shop.done[-2]) == ("FAILED", "refund pay-flight")


@pytest.mark.slow
def test_its_undos_have_its_keys_and_its_id_and_survive_any_crash(h, shop):
    def scenario(h):
        seen = []

        def note(key):
            seen.append((key, sk.run_id()))
            return ""

        h.mock(book, lambda: note(sk.idempotency_key()))
        h.mock(unbook, lambda booking: note(sk.original_key()))
        run = trip.handle().start()
        h.drain()
        assert len(seen) >= 2 and set(seen) == {(seen[0][0], "leg")}
        return status(run)

    @sk.action
    def book() -> str: ...

    @book.compensate
    def unbook(booking: str) -> None: ...

    @sk.workflow
    def flight() -> None:
        book()

    trip = failing_after(lambda: flight.handle("leg").start(), shop)
    assert Harness.crash_everywhere(scenario).points > 10


def test_a_childs_unknown_outcome_is_settled_too(h, shop, gateway):
    bank = gateway(TimeoutError(), retry=sk.Retry(attempts=1))

    @sk.workflow
    def hopeful() -> None:
        with suppress(TimeoutError):
            bank.pay(5)

    run = failing_after(lambda: hopeful.handle().start(), shop).handle().start()
    h.drain()
    assert_blocked(run, "may have had its effect")
    run.retry()
    h.drain()
    assert (status(run), bank.taken) == ("FAILED", {})


@pytest.mark.parametrize(("repair", "undone"), [("retry", ["refund pay-flight"]), ("resolve", [])])
def test_a_child_that_outran_its_cancel_is_not_undone_unasked(h, shop, repair, undone):
    @sk.workflow
    def ticket() -> None:
        shop.charge("flight")
        shop.step("issue")

    run = failing_after(ticket.handle("ticket").start, shop).handle().start()
    shop.during["issue"] = ticket.handle("ticket").cancel
    h.drain()
    assert_blocked(run, "too late for 'ticket'")
    getattr(run, repair)()
    h.drain()
    assert (status(run), shop.done[4:]) == (
        "FAILED",
        ["refund pay-after", *undone, "refund pay-before"],
    )


def test_a_notice_that_is_sent_off_before_a_failure_is_sent(h, shop):
    @sk.workflow
    def order() -> None:
        shop.charge("a")
        shop.notify.delay("sorry")
        shop.charge.delay("never")
        raise ValueError

    run = order.handle().start()
    h.drain()
    assert (status(run), shop.done) == ("FAILED", ["charge a", "refund pay-a", "sorry"])


def test_a_cancel_drops_those_from_before_it_and_not_its_handlers(h, shop):
    @sk.workflow
    def order() -> None:
        shop.step.delay("ship")
        try:
            sk.sleep(DAY)
        except sk.Cancelled:
            shop.notify.delay("cancelled")
            raise

    shop.during["ship"] = raising(sk.RetryableError(after=60))
    run = order.handle().start()
    h.drain()
    run.cancel()
    h.advance(A_WHILE)
    assert (status(run), shop.done) == ("CANCELLED", ["ship", "cancelled"])


def test_one_that_the_code_gave_up_waiting_for_is_dropped(h, shop):
    @sk.workflow
    def order() -> None:
        shipping = shop.step.delay("ship")
        if not sk.wait_until(shipping.done, timeout=10):
            sk.sleep(1)
            raise TimeoutError

    shop.during["ship"] = raising(sk.RetryableError(after=60))
    run = order.handle().start()
    h.advance(A_WHILE)
    assert (status(run), shop.done) == ("FAILED", ["ship"])


def test_a_child_id_that_is_used_twice_blocks(h, shop, leg):
    @sk.workflow
    def fulfil(items: list[str]) -> None:
        sk.gather([leg.handle(f"{sk.run_id()}-{item}").start(item) for item in items])

    run = fulfil.handle("order").start(["lamp", "lamp"])
    h.drain()
    assert_blocked(run, "'order-lamp', which it has used before")


def test_also_by_an_earlier_generation(h, leg):
    @sk.workflow
    def monthly() -> None:
        leg.handle("invoice").start("a").result()
        sk.continue_as_new()

    run = monthly.handle().start()
    h.drain()
    assert_blocked(run, "used before")


def test_an_action_in_an_action_has_its_own_key_in_every_attempt(h):
    attempts = []

    @sk.action
    def pay(person: str, at: datetime) -> None:
        attempts[-1].append((person, sk.idempotency_key()))

    @sk.action
    def pay_all(people: list[str]) -> None:
        attempts.append([("all", sk.idempotency_key())])
        for person in people if sk.attempt() == 1 else reversed(people):
            pay(person, sk.now())
        if sk.attempt() == 1:
            raise ConnectionError

    @sk.workflow
    def payroll() -> None:
        pay_all(["ann", "bob", "ann"])

    payroll.handle().start()
    h.advance(1)
    assert sorted(attempts[0]) == sorted(attempts[1])
    assert len({key for _, key in attempts[0]}) == 4


@pytest.mark.parametrize("has_undo", [False, True])
def test_an_undoable_one_blocks_there_unless_the_outer_has_an_undo(h, shop, has_undo):
    @sk.action
    def outer() -> None:
        with suppress(Exception):
            shop.charge("a")

    if has_undo:
        outer.compensate(lambda result: None)

    @sk.workflow
    def order() -> None:
        outer()

    run = order.handle().start_inline()
    assert (status(run), shop.done) == (
        ("COMPLETED", ["charge a"]) if has_undo else ("BLOCKED", [])
    )


def test_a_run_that_an_action_starts_starts_once(h, shop, leg):
    @sk.action
    def kick_off() -> None:
        leg.delay("a")
        leg.handle().start("a")
        leg.start_many([("b",), ("c",)])
        if sk.attempt() < 3:
            raise ConnectionError

    @sk.workflow
    def order() -> None:
        kick_off()

    run = order.handle().start()
    h.advance(A_WHILE)
    assert (status(run), sorted(shop.done)) == ("COMPLETED", [f"charge {name}" for name in "aabc"])


def test_also_through_inner_actions_in_a_run_from_format_1(h, shop, leg, monkeypatch):
    @sk.action
    def kick_one_off() -> None:
        leg.delay("a")

    @sk.action
    def kick_all_off() -> None:
        for _ in range(3):
            kick_one_off()

    @sk.workflow
    def order() -> None:
        kick_all_off()

    monkeypatch.setattr("skipper_engine.definitions.workflow.FORMAT", None)
    order.handle().start()
    h.drain()
    assert shop.done == ["charge a"] * 3


def test_a_worker_that_does_not_know_the_format_leaves_the_undos_alone(h, shop, leg, monkeypatch):
    run = failing_after(lambda: leg.handle().start("flight"), shop).handle().start()
    shop.during["refund pay-after"] = raising(ConnectionError())
    h.drain()
    monkeypatch.setattr("skipper_engine.history.log.FORMAT", 1)
    h.advance(1)
    assert_blocked(run, "format 2", "newer release")
