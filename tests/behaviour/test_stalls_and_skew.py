"""Owners that stall at the worst moment, and workers whose clocks disagree."""

import pytest

import skipper_celery as sk
from skipper_engine.clock import SECOND
from skipper_engine.execution.executor import execute
from tests.support.asserting import raising, status


def test_an_owner_replaced_while_it_waits_for_a_reply_starts_no_action(h, shop, faults):
    @sk.workflow
    def paying() -> None:
        sk.sleep(0)  # a record that has to be saved before the charge
        shop.charge("a")

    def stall(*_):
        h.engine.clock.at += 60 * SECOND
        h.drain()  # a sweeper notices
        h.engine.clock.at += 10 * SECOND
        h.drain()  # and another worker finishes the run
        assert shop.done == ["charge a"]

    run = paying.handle().start()
    faults.at("after_commit", do=stall, once=True)
    execute(h.engine, run.id)
    assert (status(run), shop.done) == (sk.Status.COMPLETED, ["charge a"])


def test_a_slow_clock_does_not_hide_an_interrupted_attempt_from_a_cancel(h, shop):
    @sk.workflow
    def paying() -> None:
        shop.charge("a")

    shop.during["charge a"] = raising(sk.RetryableError("busy"))
    run = paying.handle().start()
    h.drain()
    shop.during["charge a"] = raising(SystemExit())  # the card is charged by then
    with pytest.raises(SystemExit):
        h.advance(1)
    h.engine.clock.at -= SECOND // 2  # for this host, the backoff is not over
    run.cancel()
    h.advance(60)
    assert (status(run), shop.done[-1]) == (sk.Status.CANCELLED, "refund pay-a")
