"""A call whose outcome is unknown keeps its key by what it is, and not by where it stands."""

import pytest

import skipper_celery as sk
from skipper_engine.runs import cancelling
from tests.support.asserting import status

WAYS = ["direct", "delayed", "in a child"]


def paying(ledger, way):
    @sk.workflow
    def pay_one(who: str) -> None:
        ledger.send(who)

    def pay(who):
        if way == "direct":
            ledger.send(who)
        else:
            (ledger.send.delay(who) if way == "delayed" else pay_one.handle().start(who)).result()

    return pay


@pytest.fixture(params=WAYS)
def payroll(request, h, ledger):
    """Gives the failed run, whose reply for Bob was lost, and the list that its rerun pays."""
    pay, due = paying(ledger, request.param), ["ann", "bob"]

    @sk.action
    def unpaid() -> list[str]:
        return due[:]

    @sk.workflow
    def payroll() -> None:
        ledger.charge("funds")
        for who in unpaid():
            pay(who)

    ledger.unanswered = {"bob"}
    run = payroll.handle("r").start()
    h.drain()
    assert status(run) == "FAILED"
    ledger.mend()
    return run, due


def test_the_key_follows_the_arguments_to_another_place(ledger, payroll):
    old, due = payroll
    due[:] = ["bob", "cy"]
    old.rerun().result()
    assert ledger.standing == {"funds": 1, "ann": 1, "bob": 1, "cy": 1}


def test_another_call_in_its_place_waits_for_a_person(h, ledger, payroll):
    old, due = payroll
    due[:] = ["cy", "di"]
    new = old.rerun()
    h.drain()
    assert (status(new), ledger.calls) == ("BLOCKED", ["funds", "cy"])
    assert "with another value for what, and that call may have had" in new.describe().reason
    new.retry()
    new.result()
    assert ledger.standing == {"funds": 1, "ann": 1, "bob": 1, "cy": 1, "di": 1}


def test_a_person_can_say_that_it_was_the_same_call(h, ledger, payroll):
    old, due = payroll
    due[:] = ["cy", "bob, by another name"]
    new = old.rerun()
    h.drain()
    new.resolve("paid")
    new.result()
    assert ledger.calls == ["funds", "cy"]


@pytest.mark.parametrize("is_delayed", [False, True])
def test_a_rerun_that_gets_no_answer_passes_the_doubt_on(h, is_delayed):
    errors, keys = [ConnectionResetError(), sk.RetryableError("too many requests")], []

    @sk.action(retry=sk.Retry(attempts=1))
    def pay() -> None:
        keys.append(sk.idempotency_key())
        if errors:
            raise errors.pop(0)

    @sk.workflow
    def once() -> None:
        return pay.delay().result() if is_delayed else pay()

    run = once.handle().start()
    for _ in range(2):
        h.drain()
        assert [step.effect for step in run.rerun(dry_run=True).again] == ["unknown"]
        run = run.rerun()
    run.result()
    assert (len(keys), len(set(keys))) == (3, 1)


def test_a_notice_of_the_failure_holds_up_no_other_call(h, ledger):
    @sk.workflow
    def noisy() -> None:
        try:
            ledger.send("parcel")
        finally:
            ledger.send("apology" if ledger.declined else "receipt")

    ledger.declined, ledger.unanswered = {"parcel"}, {"apology"}
    old = noisy.handle().start_inline()
    ledger.mend()
    old.rerun("send@0").result()
    assert ledger.standing == {"apology": 1, "parcel": 1, "receipt": 1}


@pytest.mark.parametrize("how", [{"force": True}, {"compensate": False}])
def test_what_a_crash_left_unrecorded_is_not_repeated_by_default(h, ledger, faults, how):
    @sk.workflow(checkpoint_mode=sk.EVENTUAL)
    def quick() -> None:
        for what in "abc":
            ledger.send(what)

    old, store = quick.handle().start(), h.engine.store

    def cancel_and_crash(_):
        if ledger.calls == ["a"]:
            cancelling.cancel(store, old.id, None, h.engine.clock.now(), "", *undo_and_force)
            h.crash_after(ledger.send)

    undo_and_force = how.get("compensate", True), how.get("force", False)
    faults.at("before_action", do=cancel_and_crash)
    h.advance(1000)
    assert (status(old), ledger.calls) == ("CANCELLED", ["a", "b"])
    with pytest.raises(sk.RunConflict, match="would make its later calls again"):
        old.rerun()
    assert old.rerun("send", dry_run=True).again[-1].effect == "unrecorded"


def test_the_key_still_goes_to_its_call_after_another_has_had_its_place(h, ledger, payroll):
    old, due = payroll
    due[:] = ["cy", "di", "bob"]
    new = old.rerun()
    h.drain()
    new.retry()
    new.result()
    assert ledger.standing == {"funds": 1, "ann": 1, "bob": 1, "cy": 1, "di": 1}


def test_a_rerun_that_is_given_up_at_the_question_passes_it_on(h, ledger, payroll):
    old, due = payroll
    due[:] = ["cy", "bob, by another name"]
    first = old.rerun()
    h.drain()
    first.cancel(compensate=False)
    h.drain()
    second = first.rerun()
    h.drain()
    assert status(second) == "BLOCKED" and "bob, by another name" not in ledger.calls


@pytest.mark.parametrize("is_delayed", [False, True])
def test_a_call_that_is_resolved_as_the_earlier_one_is_undone_by_that_key(h, is_delayed):
    amounts, keys = [10], []

    @sk.action(retry=sk.Retry(attempts=1))
    def pay(cents: int) -> str:
        keys.append(sk.idempotency_key())
        raise ConnectionResetError

    @pay.compensate
    def take_back(payment: str, cents: int) -> None:
        keys.append(sk.original_key())

    @sk.action
    def quote() -> int:
        return amounts[0]

    @sk.workflow
    def doomed() -> None:
        pay.delay(quote()).result() if is_delayed else pay(quote())
        raise sk.NonRetryableError("no stock")

    old = doomed.handle().start()
    h.drain()
    old.cancel(force=True)
    h.drain()
    amounts[0] = 11
    new = old.rerun("quote")
    h.drain()
    keys[1:] = []
    new.resolve("payment-1")
    h.drain()
    assert (status(new), keys) == ("FAILED", [keys[0]] * 2)


def test_the_key_waits_for_its_call_in_a_later_generation(h, ledger, code):
    @sk.workflow
    def rounds(number: int) -> None:
        if code.new and not number:
            sk.continue_as_new(1)
        ledger.send("bob")

    ledger.unanswered = {"bob"}
    old = rounds.handle().start_inline(0)
    ledger.mend()
    code.new = True
    old.rerun().result()
    assert (ledger.calls, ledger.standing) == (["bob"], {"bob": 1})
