from dataclasses import replace

import pytest

import skipper_celery as sk
from tests.support.asserting import DAY, assert_blocked, outline, status


@pytest.fixture
def billing(shop):
    class Billing(sk.Workflow):
        paid: list[str] = sk.state_field(factory=list)

        def run(self, month: int, last: int = 3) -> int:
            try:
                shop.charge("month")
                sk.wait_until(lambda: self.paid)
                if month == last:
                    return month
                sk.continue_as_new(month + 1, last)
            finally:
                shop.notify(f"closed {month} {self.paid}")

        @sk.signal
        def pay(self, reference: str) -> None:
            self.paid.append(reference)

        @sk.query
        def payments(self) -> list[str]:
            return self.paid

    return Billing


def test_generations_have_fresh_state_history_and_keys_and_share_the_inbox(h, shop, billing):
    run = billing.handle("r").start(1)
    for reference in "abc":
        run.once(reference).signal(billing.pay, reference)
    assert run.result() == 3
    assert shop.done[1::2] == ["closed 1 ['a']", "closed 2 ['b']", "closed 3 ['c']"]
    assert len(set(shop.keys)) == 6
    assert [kind for kind, _, _ in outline(run)] == ["action", "wait", "signal", "action"]
    assert run.describe().generation == 2


def test_once_keys_and_the_first_input_carry_across_generations(h, shop, billing):
    run = billing.handle("r").start(1)
    run.once("hook").signal(billing.pay, "a")
    h.advance(2 * DAY)
    run.signal(billing.pay, "b").result()
    run.once("hook").signal(billing.pay, "a")
    billing.handle("r").start(1)
    h.drain()
    assert (status(run), run.describe().input["month"]) == (sk.Status.WAITING, 3)


def test_an_endless_run_keeps_only_recent_signals(h, billing):
    run = billing.handle("r").start(1, last=0)
    receipts = []
    for _ in range(5):
        receipts.append(run.signal(billing.pay, "x"))
        h.advance(2 * DAY)
    assert receipts[-1].status == "applied"
    with pytest.raises(sk.RunNotFound, match="deleted"):
        receipts[0].result()


def test_only_this_generation_is_undone(h, shop, billing):
    run = billing.handle().start(1)
    run.signal(billing.pay, "a").result()
    run.cancel()
    h.drain()
    assert (shop.done.count("charge month"), shop.done.count("refund pay-month")) == (2, 1)


def test_a_cancel_is_not_lost_between_generations(h, shop, billing):
    run = billing.handle().start(1)
    run.signal(billing.pay, "a")
    shop.during["closed 1 ['a']"] = run.cancel
    h.drain()
    assert (status(run), shop.done[-1]) == (sk.Status.CANCELLED, "refund pay-month")


def test_a_cancel_that_races_the_new_generation_keeps_the_state(h, billing, faults, monkeypatch):
    run = billing.handle("r").start(1)
    faults.at("before_commit", when=lambda _, write: write.forget, do=lambda *_: run.cancel())
    monkeypatch.setattr(h.engine, "policy", replace(h.engine.policy, checkpoint_mode=sk.EVENTUAL))
    run.signal(billing.pay, "a")
    h.drain()
    assert (status(run), run.query(billing.payments)) == (sk.Status.CANCELLED, ["a"])


def test_an_inline_start_goes_through_generations(h):
    @sk.workflow
    def countdown(left: int) -> str:
        return sk.continue_as_new(left - 1) if left else "lift-off"

    assert countdown.handle().start_inline(5).describe().result == "lift-off"


def test_wrong_input_blocks(h):
    @sk.workflow
    def typed(number: int) -> None:
        sk.continue_as_new("two")

    assert_blocked(typed.handle().start_inline(1), "number should be int")
