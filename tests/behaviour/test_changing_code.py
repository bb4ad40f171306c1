"""Runs parked under old code, and woken under new."""

from dataclasses import dataclass

import pytest

import skipper_celery as sk
from tests.support.asserting import A_WHILE, DAY, assert_blocked, raising, status, undeploy


def script(shop, text):
    """`a` calls step("a"), `!a` notify("a"), `n=a` the step named n; `z` and `z=n` sleep."""
    for word in text.split():
        name, _, argument = word.rpartition("=")
        if word.startswith("z"):
            sk.sleep(DAY, name=argument if name else None)
        elif word == "w":
            sk.wait_until(lambda: False, timeout=7 * DAY)
        elif word == "raise":
            raise ValueError("new rule")
        elif word.startswith("!"):
            shop.notify(word[1:])
        else:
            (shop.step.named(name) if name else shop.step)(argument)


@pytest.fixture
def parked(h, shop, code):
    def park(old, new):
        @sk.workflow
        def changing() -> None:
            shop.charge("x")
            script(shop, new if code.new else old)

        run = changing.handle().start_inline()
        shop.done.clear()
        code.new = True
        return run

    return park


@pytest.mark.parametrize(
    ("old", "new", "runs"),
    [
        ("a z b", "a z c d", "c d"),
        ("a !n z b", "!n a z b", "b"),
        ("m=a n=b z c", "n=b m=a z c", "c"),
        ("m=a n=b z c", "n=b z c", "c"),
        ("a z b", "n=new a z b", "new b"),
        ("a z=w b", "a b", "b"),
        ("m=a z b", "z a", "a"),
    ],
)
def test_safe_changes(h, shop, parked, old, new, runs):
    run = parked(old, new)
    h.advance(DAY)
    assert (status(run), shop.done) == (sk.Status.COMPLETED, runs.split())


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("a z b", "a !n z b", "calls notify #1 where the run had gone on to wait #1"),
        ("a z b", "z b", "reaches wait #1 where the run had gone on to step #1"),
        ("a z b", "a z=first z b", "reaches wait 'first'"),
        ("a z b", "a", "returns where"),
        ("a z b", "a raise z b", "raises ValueError: new rule where"),
        ("m=a z=w b", "m=a raise", "raises ValueError: new rule where"),
        ("a b z c", "b a z c", "step #1 is given another value"),
        ("a z c", "inserted z a c", "step #1 is given another value"),
        ("a b z c", "b z c", "step #1 is given another value for name"),
        ("a z b", "edited z b", "step #1 is given another value for name"),
        ("m=a z b", "m=edited z b", "step 'm' is given another value for name"),
        ("!a z b", "!edited z b", "The workflow's code is the same"),
        ("a z b", "n=a z b", "would repeat step #1"),
        ("m=a z b", "n=a z b", "would repeat step 'm'"),
        ("m=a z=w b", "a z=w b", "would repeat step 'm'"),
        ("a z b", "a w z b", "wait #1 was a sleep, and is now a wait_until"),
    ],
)
def test_other_changes_block_before_any_effect_and_heal_on_rollback(
    h, shop, code, parked, old, new, words
):
    run = parked(old, new)
    h.advance(DAY + A_WHILE)
    assert_blocked(run, "no longer fits", words, "roll back")
    assert shop.done == []
    with pytest.raises(TimeoutError):
        run.result()
    code.new = False
    h.advance(A_WHILE)
    assert (status(run), shop.done) == (sk.Status.COMPLETED, [old.split()[-1]])


def test_a_new_named_call_runs_once_across_replays(h, shop, parked):
    parked("a z z b", "n=new a z z b")
    h.advance(2 * DAY)
    assert shop.done == ["new", "b"]


def test_a_blocked_run_is_tried_ever_less_often(h, code):
    tries = []

    @sk.workflow
    def buggy() -> None:
        tries.append(h.now)
        raise KeyError("oops")

    buggy.handle().start()
    h.advance(3600)
    assert 10 < len(tries) < 20


def test_signals_keep_their_effect_when_a_named_wait_is_dropped(h, code):
    class Poll(sk.Workflow):
        votes: list[int] = sk.state_field(factory=list)

        def run(self) -> list[int]:
            if not code.new:
                sk.wait_until(lambda: len(self.votes) == 1, name="first")
                sk.wait_until(lambda: len(self.votes) == 9, name="second")
            sk.wait_until(lambda: len(self.votes) == 3, name="third")
            sk.sleep(1)
            return self.votes

        @sk.signal
        def vote(self, number: int) -> None:
            self.votes.append(number)

    run = Poll.handle().start()
    for number in (1, 2):
        run.signal(Poll.vote, number).result()
    code.new = True
    run.signal(Poll.vote, 3)
    h.advance(1)
    assert run.result() == [1, 2, 3]


def test_a_version_in_code_is_fixed_when_first_reached(h, shop, code):
    @sk.workflow
    def gated() -> int:
        sk.sleep(DAY)
        version = sk.version("fraud-check", 1, 2) if code.new else 1
        if version == 2:
            shop.notify("check")
        shop.step("a")
        sk.sleep(DAY)
        return version

    passed = gated.handle().start()
    h.advance(DAY)
    not_yet = gated.handle().start_inline()
    code.new = True
    h.advance(2 * DAY)
    assert (passed.result(), not_yet.result()) == (1, 2)
    assert shop.done == ["a", "check", "a"]


def test_a_version_in_the_class_is_fixed_at_creation(h):
    def deploy(*versions):
        class Gated(sk.Workflow):
            gate = sk.version("pricing", *versions) if versions else 1

            def run(self) -> int:
                sk.sleep(DAY)
                return self.gate

        return Gated

    before, second = deploy().handle().start(), deploy(1, 2).handle().start()
    third = deploy(2, 3).handle().start()
    h.advance(DAY)
    assert (second.result(), third.result()) == (2, 3)
    assert_blocked(before, "version 1 of 'pricing'", "2 to 3")
    deploy(1, 3)
    h.advance(A_WHILE + DAY)
    assert before.result() == 1


def test_a_deploy_that_blocks_leaves_no_version_behind(h, shop, code):
    @sk.workflow
    def gated() -> None:
        sk.sleep(1)
        if code.new and sk.version("v", 1, 2) == 2:
            raise NameError("typo")
        shop.step("old way")
        sk.sleep(DAY)

    run = gated.handle().start_inline()
    for code.new in (True, False, True):
        h.advance(A_WHILE)
    h.advance(DAY)
    assert (status(run), shop.done) == (sk.Status.COMPLETED, ["old way"])


def test_state_fields_can_be_added_removed_and_given_other_defaults(h):
    def deploy(new):
        class Fields(sk.Workflow):
            limit: int = sk.state_field(2 if new else 1)
            if new:
                token: str = sk.state_field(factory=lambda: str(sk.uuid4()))
            else:
                gone: int = sk.state_field(0)

            def run(self) -> int:
                sk.sleep(DAY)
                tokens.append(getattr(self, "token", None))
                sk.sleep(DAY)
                return self.limit

        return Fields

    tokens = []
    run = deploy(new=False).handle().start_inline()
    deploy(new=True)
    h.advance(2 * DAY)
    assert run.result() == 1
    assert tokens[0] == tokens[1] is not None


@dataclass
class Receipt:
    id: str


def test_a_result_that_no_longer_decodes_blocks_and_is_never_run_again(h):
    calls = []

    def deploy(returns):
        @sk.action
        def pay() -> returns:
            calls.append(1)
            return "p1"

        @sk.workflow
        def paying() -> None:
            pay()
            sk.sleep(1)

        return paying

    run = deploy(str).handle().start_inline()
    deploy(Receipt)
    h.advance(1)
    assert_blocked(run, "pay #1", "result should be Receipt, not str")
    run.retry()
    h.drain()
    deploy(str)
    h.advance(A_WHILE)
    assert (status(run), calls) == (sk.Status.COMPLETED, [1])


def test_a_worker_that_lacks_the_workflow_leaves_the_run(h, shop):
    def deploy():
        @sk.workflow
        def newer() -> int:
            return 1

        return newer

    run = deploy().handle().start()
    undeploy(run)
    h.advance(A_WHILE)
    assert status(run) == sk.Status.PENDING
    assert "doesn't know the workflow 'newer'" in run.describe().reason
    deploy()
    h.advance(A_WHILE)
    assert run.result() == 1


def test_a_new_named_call_that_fails_does_not_refund_an_old_run(h, shop, parked):
    run = parked("a z b", "n=new a z b")
    shop.during["new"] = raising(ValueError("no"))
    h.advance(DAY)
    assert_blocked(run, "step 'n', which was added", "ValueError")
    assert shop.done == ["new"]
    run.retry()
    run.result()
    assert shop.done == ["new", "new", "b"]


def test_a_stuck_named_call_can_be_replaced(h, shop, parked):
    shop.during["a"] = raising(TypeError())
    run = parked("m=a", "n=b raise")
    run.retry()
    h.drain()
    assert (status(run), shop.done) == (sk.Status.FAILED, ["b", "refund pay-x"])


def test_an_added_call_does_not_hide_the_charge_that_was_in_flight(h, shop, code, process):
    @sk.workflow
    def named() -> None:
        if code.new:
            shop.notify.named("added")("added")
        shop.step.named("first")("a")
        shop.charge.named("pay")("x")

    shop.during["charge x"] = process.die
    with process.dies():
        named.handle("r").start_inline()
    code.new = True
    named.handle("r").cancel()
    process.recover()
    assert shop.done == ["a", "charge x", "added", "charge x", "refund pay-x"]
