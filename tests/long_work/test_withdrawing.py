"""A sender gets the handler's value, or the certainty that the signal is never applied."""

import asyncio
from contextvars import Context
from enum import Enum

import pytest
import sqlalchemy as sa

import skipper_celery as sk
from skipper_engine.execution import execute
from tests.support.asserting import DAY, assert_blocked, status
from tests.support.faults import Faults


def define_cart(during=lambda what: None, mode=sk.IMMEDIATE, between=False, branches=False):
    done = []

    @sk.action
    def work(what: str) -> None:
        done.append(what)
        during(what)

    class Cart(sk.Workflow, checkpoint_mode=mode):
        items: list[str] = sk.state_field([])

        def run(self) -> list[str]:
            work("open")
            if branches:
                sk.spawn(sk.sleep, 10)
            while sk.wait_until(lambda: len(self.items) > len(self.seen()), timeout=DAY):
                self.taken = self.items[:]
                work(" ".join(self.items))
            return self.items

        def seen(self):
            return getattr(self, "taken", [])

        @sk.signal(between_actions=between)
        def add(self, item: str) -> int:
            self.items.append(item)
            return 1 // (item != "bug") * len(self.items)

    return Cart, done


def withdraw(receipt):
    """As another process would, wherever the run is."""
    with pytest.raises(TimeoutError, match="is withdrawn"):
        Context().run(receipt.result, 0, withdraw=True)
    assert Context().run(lambda: receipt.status) == "withdrawn"


def test_a_signal_is_withdrawn_while_the_run_is_in_an_action(anywhere):
    Cart, done = define_cart(lambda what: what == "a" and withdraw(second))
    run = Cart.handle().start()
    first, second, third = (run.signal(Cart.add, item) for item in "abc")
    assert (first.result(0, withdraw=True), third.result()) == (1, 2)
    assert (done, run.unused_signals()) == (["open", "a", "a c"], [])
    with pytest.raises(sk.Rejected, match="was withdrawn"):
        second.result()


@pytest.mark.parametrize("kind", [{}, {"between": True}, {"branches": True}], ids=str)
def test_a_turn_that_has_just_applied_it_starts_over_and_repeats_no_action(anywhere, kind):
    def send(what):
        if what == "open":
            receipts.append(run.signal(Cart.add, "a"))
            run.signal(Cart.add, "b")

    receipts = []
    Cart, done = define_cart(send, sk.EVENTUAL, **kind)
    run = Cart.handle().start()
    faults = Faults(anywhere.engine)
    is_applying = lambda run, write: write.withdrawn is not None  # noqa: E731
    faults.at("before_commit", when=is_applying, do=lambda *_: withdraw(receipts[0]), once=True)
    anywhere.advance(3 * DAY)
    faults.check()
    assert (run.result(), done) == (["b"], ["open", "b"])


def test_results_that_were_not_saved_yet_are_kept(h, faults):
    Cart, done = define_cart(mode=sk.EVENTUAL)
    run = Cart.handle().start()
    receipt = run.signal(Cart.add, "a")
    faults.at("before_commit", do=lambda *_: withdraw(receipt), once=True)
    h.drain()
    assert (done, run.fields()) == (["open"], {"items": []})


def test_its_once_key_may_be_sent_again(make_skipper, sqlite_url):
    skipper = make_skipper(sqlite_url)
    Cart, done = define_cart()
    run = Cart.handle().start()

    async def add():
        receipt = await run.once("click").aio.signal(Cart.add, "a")
        return await receipt.result(0.05, withdraw=True)

    with pytest.raises(TimeoutError, match="is withdrawn"):
        asyncio.run(add())
    run.once("click").signal(Cart.add, "a")
    execute(skipper.engine, run.id)
    assert (asyncio.run(add()), done) == (1, ["open", "a"])


def test_withdrawing_a_signal_that_has_blocked_the_run_frees_it(h):
    Cart, _ = define_cart()
    run = Cart.handle().start()
    receipt = run.signal(Cart.add, "bug")
    h.advance(3600)
    assert_blocked(run, "ZeroDivisionError")
    withdraw(receipt)
    h.drain()
    assert status(run) == sk.Status.WAITING


def test_a_machine_gives_back_only_an_event_that_it_has_not_begun(h, shop):
    class Stage(Enum):
        OPEN = 1

    class Go(sk.Event):
        pass

    class Door(sk.StateMachine[Stage, Go, None]):
        initial = Stage.OPEN

        def define(self, m):
            m.state(Stage.OPEN).on(Go, lambda go: (shop.step("go"), sk.sleep(10), sk.stay())[-1])

    run = Door.handle().start()
    begun, queued = run.send(Go()), run.send(Go())
    withdraw(queued)
    with pytest.raises(sk.RunBlocked, match="in the middle of event 1"):
        begun.result(0, withdraw=True)
    h.advance(60)
    assert (begun.result(0, withdraw=True).outcome, shop.done) == (sk.Outcome.STAY, ["go"])


def test_it_needs_a_timeout(h):
    Cart, _ = define_cart()
    with pytest.raises(ValueError, match="needs a timeout"):
        Cart.handle().start().signal(Cart.add, "a").result(withdraw=True)


def test_a_receipt_of_a_rolled_back_signal_leaves_the_next_one_alone(make_skipper, sqlite_url):
    skipper = make_skipper(sqlite_url)
    Cart, _ = define_cart()
    run = Cart.handle().start()
    with sa.create_engine(sqlite_url, poolclass=sa.NullPool).connect() as connection:
        mine = run.using(connection).signal(Cart.add, "mine")
        connection.rollback()
    theirs = run.signal(Cart.add, "theirs")
    with pytest.raises(sk.RunNotFound, match="rolled back"):
        mine.result(0, withdraw=True)
    execute(skipper.engine, run.id)
    assert (theirs.number, theirs.result(0)) == (mine.number, 1)


def test_both_halves_of_a_double_click_hear_of_the_withdrawal(make_skipper, sqlite_url):
    make_skipper(sqlite_url)
    Cart, _ = define_cart()
    click = Cart.handle().start().once("click")
    one, other = (click.signal(Cart.add, "a").aio for _ in range(2))

    async def both():
        waits = one.result(0, withdraw=True), other.result(60, withdraw=True)
        return await asyncio.gather(*waits, return_exceptions=True)

    assert [type(error) for error in asyncio.run(both())] == [TimeoutError] * 2
