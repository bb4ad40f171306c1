"""A run doesn't end over an action that may have had its effect, and undoes nothing twice."""

import json

import pytest

import skipper_celery as sk
from skipper_engine.execution.executor import execute
from tests.support.asserting import A_WHILE, DAY, assert_blocked, raising, status

ONCE = sk.Retry(attempts=1)
CALLS = {"direct": lambda pay: pay(5), "delayed": lambda pay: pay.delay(5).result()}


@pytest.fixture(params=CALLS)
def paying(request, h, shop):
    def start(gateway):
        @sk.workflow
        def order() -> None:
            shop.charge("a")
            CALLS[request.param](gateway.pay)
            sk.sleep(DAY)

        run = order.handle().start()
        h.drain()
        return run

    return start


@pytest.mark.parametrize("error", [TimeoutError(), ConnectionResetError()])
def test_a_cancel_in_the_backoff_waits_for_the_next_attempt(h, gateway, paying, error):
    run = paying(bank := gateway(error, sk.RetryableError()))
    run.cancel()
    h.advance(A_WHILE)
    assert (status(run), bank.taken, bank.refunds) == (sk.Status.CANCELLED, {}, ["payment"])


def test_it_does_not_wait_after_a_plain_refusal(h, gateway, paying):
    run = paying(bank := gateway(sk.RetryableError()))
    run.cancel()
    h.drain()
    assert (status(run), bank.refunds) == (sk.Status.CANCELLED, [])


def test_a_decline_settles_an_earlier_timeout(h, shop, gateway, paying):
    run = paying(bank := gateway(TimeoutError(), ValueError("declined")))
    h.advance(1)
    assert (status(run), bank.refunds, shop.done[-1]) == (sk.Status.FAILED, [], "refund pay-a")


@pytest.mark.parametrize("repair", ["retry", "resolve", "force"])
def test_with_no_attempts_left_it_waits_for_a_person(h, shop, gateway, paying, repair):
    run = paying(bank := gateway(TimeoutError(), retry=ONCE))
    h.advance(DAY)
    assert_blocked(run, "pay raised TimeoutError", "may have had its effect", "force=True")
    assert shop.done == ["charge a"]
    repairs = {"retry": run.retry, "resolve": lambda: run.resolve("payment")}
    repairs.get(repair, lambda: run.cancel(force=True))()
    h.drain()
    assert (status(run), shop.done[-1]) == (sk.Status.FAILED, "refund pay-a")
    assert (len(bank.taken), bank.refunds) == ((1, []) if repair == "force" else (0, ["payment"]))


def test_a_retry_that_is_declined_leaves_nothing_to_undo(h, gateway, paying):
    run = paying(bank := gateway(TimeoutError(), ValueError("declined"), retry=ONCE))
    run.retry()
    h.drain()
    assert (status(run), bank.refunds) == (sk.Status.FAILED, [])


@pytest.mark.parametrize("ending", ["cancel", "limit"])
@pytest.mark.parametrize(("choice", "refunds"), [(True, [None]), (False, [])])
def test_even_if_failed_decides_at_once(h, gateway, paying, choice, refunds, ending):
    retry = ONCE if ending == "limit" else None
    run = paying(bank := gateway(TimeoutError(), undo={"even_if_failed": choice}, retry=retry))
    if ending == "cancel":
        run.cancel()
    h.drain()
    assert (status(run).is_final, bank.refunds) == (True, refunds)


def test_an_unexpected_error_holds_up_a_cancel(h, gateway, paying):
    run = paying(bank := gateway(AssertionError()))
    run.cancel()
    h.advance(DAY)
    assert_blocked(run, "AssertionError", "The cancel waits")
    run.retry()
    h.drain()
    assert (status(run), bank.taken) == (sk.Status.CANCELLED, {})


@pytest.mark.parametrize("fails", [True, False])
def test_a_timeout_that_the_code_caught_counts_only_if_the_run_is_undone(h, gateway, fails):
    bank = gateway(TimeoutError(), retry=ONCE)

    @sk.workflow
    def order() -> None:
        try:
            bank.pay(5)
        except TimeoutError:
            if fails:
                raise ValueError("no payment") from None

    assert status(order.handle().start_inline()) == ("BLOCKED" if fails else "COMPLETED")


def test_a_cancel_of_code_that_no_longer_fits_settles_it_from_history(h, gateway, code):
    bank = gateway(TimeoutError(), TimeoutError())

    @sk.workflow
    def order() -> None:
        if not code.new:
            bank.pay(5)

    run = order.handle().start_inline()
    code.new = True
    run.cancel()
    h.advance(A_WHILE)
    assert (status(run), bank.taken, bank.refunds) == (sk.Status.CANCELLED, {}, ["payment"])


@pytest.mark.parametrize("mode", [sk.IMMEDIATE, sk.EVENTUAL])
@pytest.mark.parametrize("call", CALLS)
def test_a_cancel_during_the_last_action_is_too_late(h, shop, mode, call):
    @sk.workflow(checkpoint_mode=mode)
    def order() -> str:
        shop.charge("a")
        return shop.step("ship") if call == "direct" else shop.step.delay("ship").result()

    run = order.handle().start()
    shop.during["ship"] = lambda: run.cancel("changed my mind") or h.drain()
    assert (run.result(), shop.done) == ("SHIP", ["charge a", "ship"])
    assert [e.outcome for e in run.history() if e.kind == "cancel"] == ["too late"]


def test_a_cancel_still_drops_a_last_action_that_is_only_queued(h, shop):
    @sk.workflow
    def order() -> str:
        shop.charge("a")
        return shop.step.delay("ship").result()

    run = order.handle("~last").start_inline()
    run.cancel()
    execute(h.engine, run.id)
    h.drain()
    assert (status(run), shop.done) == (sk.Status.CANCELLED, ["charge a", "refund pay-a"])


def test_a_refused_connection_does_not_hold_up_a_cancel(h, shop, after_a_charge):
    run = after_a_charge(raising(ConnectionRefusedError()))
    run.cancel()
    h.drain()
    assert (status(run), shop.done[-1]) == (sk.Status.CANCELLED, "refund pay-a")


@pytest.mark.parametrize("dies_in", ["ship", "mail"])
def test_eventual_keeps_the_point_of_no_return_through_a_crash(h, shop, process, dies_in):
    @sk.workflow(checkpoint_mode=sk.EVENTUAL)
    def order() -> None:
        shop.charge("a")
        shop.step("pack")
        shop.step("ship")
        sk.clear_compensations()
        shop.step("mail")
        sk.sleep(DAY)

    shop.during[dies_in] = process.die
    with process.dies():
        order.handle("r").start_inline()
    order.handle("r").cancel()
    process.recover()
    assert status(order.handle("r")) == sk.Status.CANCELLED
    assert "refund pay-a" not in shop.done


def test_an_undo_that_was_called_by_hand_is_not_made_again(h, shop):
    @sk.workflow
    def order() -> None:
        payments = [shop.charge(name) for name in "aba"]
        shop.refund(payments[0], name="a")
        raise ValueError

    assert status(order.handle().start_inline()) == sk.Status.FAILED
    assert shop.done[3:] == ["refund pay-a", "refund pay-b", "refund pay-a"]


@pytest.mark.parametrize(("repair", "refunds"), [("retry", 2), ("resolve", 1)])
def test_one_with_other_arguments_waits_for_a_person(h, shop, repair, refunds):
    @sk.workflow
    def order() -> None:
        shop.refund(shop.charge("a"), "a part")
        raise ValueError

    run = order.handle().start_inline()
    assert_blocked(run, "has called refund for it, with other arguments")
    getattr(run, repair)()
    h.drain()
    assert (status(run), shop.done.count("refund pay-a")) == (sk.Status.FAILED, refunds)


@pytest.mark.parametrize("charged_in", ["the workflow", "a child"])
@pytest.mark.parametrize("refunded_in", ["the workflow", "an action", "a delayed one", "a child"])
def test_nor_is_one_that_was_called_elsewhere_in_the_family(h, shop, charged_in, refunded_in):
    @sk.action
    def make_amends(payment: str) -> None:
        shop.refund(payment, "a")

    @sk.workflow
    def helper(payment: str | None) -> str | None:
        return shop.refund(payment, "a") if payment else shop.charge("a")

    @sk.workflow
    def order() -> None:
        shop.charge("kept")
        payment = helper.handle().start(None).result() if charged_in == "a child" else helper(None)
        {
            "the workflow": helper,
            "an action": make_amends,
            "a delayed one": lambda payment: make_amends.delay(payment).result(),
            "a child": lambda payment: helper.handle().start(payment).result(),
        }[refunded_in](payment)
        raise ValueError

    run = order.handle().start()
    h.drain()
    assert (status(run), shop.done[2:]) == (sk.Status.FAILED, ["refund pay-a", "refund pay-kept"])


@pytest.mark.parametrize("how", ["child", "first", "as_completed", "wait_until"])
def test_a_cancel_is_too_late_however_the_last_action_is_waited_for(h, shop, how):
    @sk.workflow
    def shipment() -> str:
        shop.charge("postage")
        return shop.step("ship")

    @sk.workflow
    def order() -> str:
        shop.charge("a")
        future = shipment.handle().start() if how == "child" else shop.step.delay("ship")
        if how == "wait_until":
            sk.wait_until(future.done)
        elif how != "child":
            sk.first([future]) if how == "first" else list(sk.as_completed([future]))
        return future.result()

    run = order.handle().start()
    shop.during["ship"] = lambda: run.cancel() or h.drain()
    assert (run.result(), shop.done[-1]) == ("SHIP", "ship")


def test_a_void_by_hand_settles_a_timeout(h, gateway):
    bank, voided = gateway(TimeoutError(), retry=ONCE), []

    @sk.workflow
    def order() -> None:
        try:
            bank.pay(5)
        except TimeoutError:
            bank.pay_back(None, 5)
            raise

    h.mock(bank.pay_back, lambda payment, cents: voided.append(payment))
    assert (status(order.handle().start_inline()), voided) == (sk.Status.FAILED, [None])


@pytest.mark.parametrize(("credit", "ending"), [(100, "FAILED"), (30, "BLOCKED")])
def test_an_undo_by_hand_is_found_when_the_action_returns_nothing(h, credit, ending):
    ledger = []

    @sk.action
    def debit(cents: int) -> None:
        if ledger:
            raise ValueError("declined")
        ledger.append(-cents)

    @debit.compensate
    def credit_back(_: None, cents: int) -> None:
        ledger.append(cents)

    @sk.workflow
    def order() -> None:
        debit(100)
        try:
            debit(100)
        finally:
            credit_back(None, credit)

    assert (status(order.handle().start_inline()), ledger) == (ending, [-100, credit])


@pytest.mark.parametrize("attempts", [1, 2])
@pytest.mark.parametrize("call", CALLS)
def test_a_decline_that_the_workflow_names_is_an_answer(h, call, attempts):
    replies = [lambda: json.loads("declined"), raising(TimeoutError())]

    @sk.action(retry=sk.Retry(attempts=attempts))
    def pay(cents: int) -> None:
        replies.pop()()

    pay.compensate(lambda result, cents: None)

    @sk.workflow(fail_on=json.JSONDecodeError)
    def order() -> None:
        CALLS[call](pay)

    run = order.handle().start()
    h.advance(1)
    if attempts == 1:
        run.retry()
        h.drain()
    assert (status(run), replies) == (sk.Status.FAILED, [])
