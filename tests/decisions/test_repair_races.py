"""What a person has settled stays settled, whatever happens to the run around the repair."""

import os

import pytest

import skipper_celery as sk
from tests.support.asserting import DAY, status


def test_a_crash_in_the_undo_does_not_repeat_the_call_that_was_asked_about(h, shop, process):
    @sk.action(retry=sk.Retry(attempts=1))
    def pay() -> str:
        shop.done.append("pay")
        raise TimeoutError

    @pay.compensate
    def pay_back(payment: str) -> None:
        shop.step(f"pay back {payment}")

    @sk.workflow
    def order() -> None:
        pay()

    run = order.handle().start_inline()
    run.resolve("payment")
    shop.during["pay back payment"] = process.die
    with process.dies():
        h.drain()
    process.recover()
    assert (status(run), shop.done.count("pay")) == (sk.Status.FAILED, 1)


def test_a_repair_that_a_new_generation_overtakes_is_a_conflict(h, faults):
    @sk.action
    def fetch() -> bytes:
        return os.urandom(10_000)  # too much to stay in the run's row

    @sk.action
    def parse() -> None:
        raise AssertionError

    @sk.workflow
    def feed(is_first: bool) -> None:
        if is_first:
            fetch()
            parse()
            sk.continue_as_new(False)
        sk.sleep(DAY)

    def overtaken(_):
        run.resolve()
        h.drain()

    run = feed.handle().start_inline(True)
    faults.at("before_repair", do=overtaken, once=True)
    with pytest.raises(sk.RunConflict, match="is not stuck at"):
        run.retry(step=run.describe().step)
    assert status(run) == sk.Status.WAITING
