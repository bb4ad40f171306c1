"""Signals that apply between actions, and signals that were never used."""

import logging

import pytest

import skipper_celery as sk
from skipper_celery.testing import Harness
from tests.support.asserting import A_WHILE, assert_blocked, raising, status


@pytest.fixture
def campaign(shop):
    class Campaign(sk.Workflow):
        stopped: bool = sk.state_field(False)
        prefix: str = sk.state_field("")
        notes: list[str] = sk.state_field(factory=list)

        def run(self, items: list[str]) -> list[str]:
            for item in items:
                if not self.stopped:
                    shop.step(self.prefix + item)
            sk.sleep(1)
            return self.notes

        @sk.signal(between_actions=True)
        def stop(self) -> None:
            self.stopped = True
            self.notes.append("stop")

        @sk.signal(between_actions=True)
        def correct(self, prefix: str) -> int:
            if not prefix:
                raise sk.Rejected("empty")
            self.prefix = prefix
            return 1 // len(prefix.strip())

        @sk.signal
        def note(self, text: str) -> None:
            self.notes.append(text)

        @sk.query
        def is_stopped(self) -> bool:
            return self.stopped

    return Campaign


def test_a_stop_flag_overtakes_and_is_seen_before_the_next_action(database_url, shop, campaign):
    with Harness(database_url) as h:
        run = campaign.handle().start(list("abc"))
        shop.during["a"] = lambda: [run.signal(campaign.note, "first"), run.signal(campaign.stop)]
        h.advance(1)
        assert (shop.done, run.result()) == (["a"], ["stop", "first"])
        assert [e.outcome for e in run.history() if e.kind == "signal"] == ["applied"] * 2


def test_one_that_was_sent_before_the_run_began_precedes_its_first_action(h, shop, campaign):
    run = campaign.handle().start(list("ab"))
    refused, taken = run.signal(campaign.correct, ""), run.signal(campaign.correct, "x")
    h.advance(1)
    assert (shop.done, refused.status, taken.result()) == (["xa", "xb"], "rejected", 1)


def test_it_is_applied_during_a_backoff_and_leaves_that_call_as_it_was(h, shop, campaign):
    shop.during["a"] = raising(sk.RetryableError(after=60))
    run = campaign.handle().start_inline(list("abc"))
    run.signal(campaign.correct, "x").result()
    run.signal(campaign.stop).result()
    assert (run.query(campaign.is_stopped), shop.done) == (True, ["a"])
    h.advance(61)
    assert (shop.done, run.result()) == (["a", "a"], ["stop"])


@pytest.mark.parametrize("mode", [sk.IMMEDIATE, sk.EVENTUAL])
def test_it_never_changes_an_action_that_a_crash_cut_short(h, shop, process, campaign, mode):
    class Moded(campaign, checkpoint_mode=mode):
        pass

    shop.during["b"] = process.die
    with process.dies():
        Moded.handle("r").start_inline(list("abc"))
    Moded.handle("r").signal(campaign.correct, "x")
    process.recover()
    assert shop.done == ["a", "b", "b", "xc"]


def test_a_handler_with_a_bug_blocks_and_keeps_the_signal(h, shop, campaign):
    run = campaign.handle().start(list("ab"))
    shop.during["a"] = lambda: run.signal(campaign.correct, " ")
    h.drain()
    assert_blocked(run, "ZeroDivisionError", "discard(1)")
    run.discard(1)
    h.advance(A_WHILE)
    assert (status(run), shop.done) == (sk.Status.COMPLETED, ["a", "b"])


def test_one_that_an_assignment_would_overwrite_waits(h, shop):
    class Account(sk.Workflow):
        balance: int = sk.state_field(0)

        def run(self) -> int:
            self.balance += len(shop.step("interest"))
            shop.notify("statement")
            return self.balance

        @sk.signal(between_actions=True)
        def top_up(self) -> None:
            self.balance += 100

    run = Account.handle().start()
    shop.during["interest"] = lambda: run.signal(Account.top_up)
    assert run.result() == 108


def test_unused_signals_are_logged_listed_and_given_to_on_finished(h, shop, caplog):
    class Invoice(sk.Workflow):
        def run(self) -> None:
            shop.step("close")

        def on_finished(self, status) -> None:
            for late in sk.unused_signals():
                shop.step(f"return {late.arguments['cents']}")

        @sk.signal
        def pay(self, cents: int) -> None: ...

    run = Invoice.handle("r").start()
    shop.during["close"] = lambda: run.signal(Invoice.pay, 5)
    shop.during["return 5"] = lambda: run.signal(Invoice.pay, 6) and raising(ConnectionError())()
    h.advance(1)
    assert shop.done == ["close", "return 5", "return 5"]
    listed = [(one.name, one.arguments, one.outcome) for one in run.unused_signals()]
    assert listed == [("pay", {"cents": cents}, "unused") for cents in (5, 6)]
    message = "Run 'r' ended as COMPLETED without using signal 1 (pay), signal 2 (pay)."
    assert caplog.record_tuples == [("skipper", logging.WARNING, message)]


def test_unused_signals_is_only_for_on_finished(h):
    @sk.workflow
    def early() -> None:
        sk.unused_signals()

    assert_blocked(early.handle().start_inline(), "only for on_finished")
