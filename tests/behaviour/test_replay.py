import gc
import logging
import sys
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime, timedelta

import pytest

import skipper_celery as sk
from tests.support.asserting import DAY, assert_blocked, raising, status


class Declined(Exception):
    def __init__(self, code: int, *, bank: str):
        super().__init__(f"{bank} said {code}")
        self.code, self.bank = code, bank


def test_an_actions_error_is_the_same_live_and_on_replay(h, shop):
    seen = []

    @sk.workflow
    def pay() -> None:
        try:
            shop.step("a")
        except Declined as error:
            seen.append((str(error), error.code, error.bank))
        sk.sleep(1)

    shop.during["a"] = raising(Declined(51, bank="b"))
    pay.handle().start()
    h.advance(1)
    assert (seen, shop.done) == ([("b said 51", 51, "b")] * 2, ["a"])


def test_finally_and_with_run_their_actions_once_at_the_real_exit(h, shop):
    @contextmanager
    def lock():
        shop.step("lock")
        try:
            yield
        finally:
            shop.step("unlock")

    class Locked(sk.Workflow):
        holding: bool = sk.state_field(False)

        def run(self) -> None:
            try:
                with lock():
                    self.holding = True
                    sk.sleep(DAY)
            finally:
                self.holding = False

        @sk.query
        def holds(self) -> bool:
            return self.holding

    run = Locked.handle().start_inline()
    assert (shop.done, run.query(Locked.holds)) == (["lock"], True)
    h.advance(DAY)
    assert (shop.done, run.query(Locked.holds)) == (["lock", "unlock"], False)


@pytest.mark.parametrize("then", ["return", "raise", "act"])
def test_swallowing_the_suspension_does_no_harm(h, shop, then):
    @sk.workflow
    def greedy() -> str:
        try:
            sk.sleep(DAY)
        except:  # noqa: E722
            if then == "raise":
                raise ValueError from None
            return shop.step("wrong") if then == "act" else "wrong"
        return "right"

    run = greedy.handle().start_inline()
    assert status(run) == sk.Status.WAITING
    h.advance(DAY)
    assert (run.result(), shop.done) == ("right", [])


@pytest.mark.parametrize("style", ["except", "suppress"])
def test_a_loop_that_swallows_everything_still_parks(h, shop, style):
    def with_except():
        while True:
            try:
                sk.sleep(DAY)
                return shop.step("a")
            except:  # noqa: E722
                pass

    def with_suppress():
        while True:
            with suppress(BaseException):
                sk.sleep(DAY)
                return shop.step("a")

    @sk.workflow
    def stubborn() -> str:
        return with_except() if style == "except" else with_suppress()

    run = stubborn.handle().start()
    h.advance(DAY)
    assert (run.result(), shop.done, sys.exception()) == ("A", ["a"], None)


@pytest.mark.filterwarnings("error::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize("kept", ["in a variable", "on self"])
def test_a_generators_finally_runs_once_at_the_real_exit(h, shop, kept):
    def held():
        try:
            yield from "ab"
        finally:
            shop.step("release")

    class Iterating(sk.Workflow):
        def run(self) -> None:
            items = held()
            if kept == "on self":
                self.items = items
            for _ in items:
                sk.sleep(1)

    run = Iterating.handle().start()
    h.advance(2)
    gc.collect()
    assert (status(run), shop.done) == (sk.Status.COMPLETED, ["release"])


@pytest.mark.parametrize(
    ("fn", "words"), [(lambda shop: {}["typo"], "KeyError"), (lambda s: s.step("a"), "step.named")]
)
def test_a_bug_in_a_checkpoint_refunds_nobody(h, shop, fn, words):
    @sk.workflow
    def buggy() -> None:
        shop.charge("x")
        sk.checkpoint("c", lambda: fn(shop))

    assert_blocked(buggy.handle().start_inline(), words)
    assert shop.done == ["charge x"]


def test_time_and_draws_replay_alike_and_differ_between_runs(h, shop):
    passes = {}

    @sk.workflow
    def dice() -> None:
        seen = [sk.now(), sk.uuid4(), sk.uuid4(), sk.random()]
        sk.sleep_until(sk.now() + DAY)
        seen.append(sk.now())
        passes.setdefault(sk.run_id(), []).append(seen)
        sk.sleep(DAY)

    for id in "ab":
        dice.handle(id).start()
    h.engine.clock.at += 3600 * 10**9  # no worker for an hour
    began = h.now
    h.advance(2 * DAY)
    (a, again), (b, _) = passes["a"], passes["b"]
    assert a == again
    assert (a[0], a[4], a[1].version) == (began, began + DAY, 4)
    assert len({a[1], a[2], b[1]}) == 3
    assert 0 <= a[3] < 1
    assert a[3] != b[3]


def test_the_logger_is_silent_on_replay(h, shop, caplog):
    @sk.workflow
    def chatty() -> None:
        for word in ("one", "two"):
            sk.logger.info(word)
            sk.sleep(1)
        sk.logger.info("three")

    with caplog.at_level(logging.INFO, "skipper.workflow"):
        chatty.handle("r").start()
        h.advance(2)
    assert [(r.message, r.run_id) for r in caplog.records] == [
        ("one", "r"),
        ("two", "r"),
        ("three", "r"),
    ]


@dataclass
class Quote:
    price: int


def test_checkpoint_keeps_its_result_and_its_changes(h):
    calls = []

    class Priced(sk.Workflow):
        quotes: list[Quote] = sk.state_field(factory=list)

        def run(self) -> tuple[Quote, list[Quote]]:
            quote = sk.checkpoint("quote", lambda: self.fetch())
            sk.sleep(1)
            return quote, self.quotes

        def fetch(self):
            calls.append(sk.idempotency_key())
            self.quotes.append(Quote(len(calls)))
            return Quote(7)

    run = Priced.handle().start()
    h.advance(1)
    assert (run.result(), len(calls)) == ((Quote(7), [Quote(1)]), 1)


def test_checkpoint_blocks_on_a_change_that_replay_would_lose(h):
    class Leaky(sk.Workflow):
        def run(self) -> None:
            sk.checkpoint("c", lambda: setattr(self, "x", 1))

    assert_blocked(Leaky.handle().start_inline(), "would be lost on replay")


def test_checkpoint_keeps_a_change_to_a_field_through_another_variable(h):
    class Aliased(sk.Workflow):
        items: list[int] = sk.state_field(factory=list)

        def run(self) -> list[int]:
            self.view = self.items
            sk.checkpoint("c", lambda: self.view.append(1))
            sk.sleep(1)
            return self.items

    run = Aliased.handle().start()
    h.advance(1)
    assert run.result() == [1]


def test_a_failed_checkpoint_fails_again_on_replay_without_running(h):
    calls = []

    def lookup():
        calls.append(1)
        raise Declined(1, bank="b")

    @sk.workflow
    def tolerant() -> int:
        try:
            sk.checkpoint("c", lookup)
        except Declined as error:
            sk.sleep(1)
            return error.code
        return 0

    run = tolerant.handle().start()
    h.advance(1)
    assert (run.result(), calls) == (1, [1])


@pytest.mark.parametrize(
    ("misuse", "words"),
    [
        (lambda shop: [shop.step.named("n")(x) for x in "aa"], "'n' is used for two calls"),
        (lambda shop: shop.step(1), "name should be str, not int"),
        (lambda shop: shop.step(), "missing a required argument"),
        (lambda shop: sk.sleep_until(datetime(2031, 1, 1)), "naive"),
        (lambda shop: sk.sleep("1"), "timedelta or a number"),
        (lambda shop: sk.wait_until(True), "takes a function"),
        (lambda shop: sk.version("v", 2, 1), "min_version <= max_version"),
    ],
)
def test_misuse_blocks_even_under_except_exception(h, shop, misuse, words):
    @sk.workflow
    def sloppy() -> None:
        shop.charge("x")
        try:
            misuse(shop)
        except Exception:
            raise Declined(1, bank="b") from None

    assert_blocked(sloppy.handle().start_inline(), words)
    assert "refund pay-x" not in shop.done


def test_a_deadline_too_far_to_store_is_for_ever(h):
    @sk.workflow
    def patient() -> None:
        sk.sleep(timedelta.max)

    assert patient.handle().start_inline().describe().wake_at.year == 2262


def test_keys_differ_for_an_id_that_is_reused(h, shop):
    @sk.workflow
    def once() -> None:
        shop.step("a")

    once.handle("r").start_inline()
    h.engine.store.database.statement(lambda c: c.exec_driver_sql("DELETE FROM skipper_runs"))
    once.handle("r").start_inline()
    assert len(set(shop.keys)) == 2
