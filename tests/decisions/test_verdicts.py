"""A run fails, and is undone, only on purpose."""

import asyncio
import json
import os
from dataclasses import replace
from unittest.mock import Mock

import pytest
import tenacity
from celery import Celery

import skipper_celery as sk
from skipper_celery import hosts
from skipper_celery.testing import Harness
from tests.support.asserting import A_WHILE, assert_blocked, raising, status

REFUNDED = ["charge a", "refund pay-a"]


class Declined(Exception):
    pass


def misspelt_key():
    return {"tracking": 1}["trackng"]


def missing_variable():
    return os.environ["NO_SUCH_VARIABLE"]


def failed_assert():
    assert os.sep == "?"


def not_written_yet():
    raise NotImplementedError


def librarys_raise():
    return json.loads("<html>")


def raised_again():
    try:
        misspelt_key()
    except KeyError as error:
        raise error


def typo_in_a_wrapper():
    try:
        return "text".uper()
    except Exception as error:
        raise Declined from error


def in_a_task_group(*works):
    async def one(work):
        work()

    async def all_of_them():
        async with asyncio.TaskGroup() as group:
            for work in works:
                group.create_task(one(work))

    return lambda: asyncio.run(all_of_them())


def under_tenacity(work):
    return tenacity.retry(stop=tenacity.stop_after_attempt(1))(work)


def declined():
    raise Declined


def translated():
    try:
        misspelt_key()
    except KeyError as error:
        raise Declined from error


ACCIDENTS = [
    misspelt_key,
    missing_variable,
    failed_assert,
    not_written_yet,
    librarys_raise,
    raised_again,
    typo_in_a_wrapper,
    lambda: 1 / 0,
    in_a_task_group(lambda: undefined),  # noqa: F821
    in_a_task_group(declined, misspelt_key),
    under_tenacity(misspelt_key),
]
DECISIONS = [
    declined,
    translated,
    raising(ValueError("no")),
    raising(sk.NonRetryableError()),
    Mock(side_effect=Declined()),
    in_a_task_group(declined, declined),
    under_tenacity(declined),
]


@pytest.fixture(params=["an action", "a delayed action", "workflow code", "a child"])
def calling(request, h, shop):
    def start(work):
        @sk.action
        def ship() -> None:
            work()

        @sk.workflow
        def shipping() -> None:
            ship()

        @sk.workflow
        def order() -> None:
            shop.charge("a")
            {
                "an action": ship,
                "a delayed action": lambda: ship.delay().result(),
                "workflow code": work,
                "a child": lambda: shipping.handle().start().result(),
            }[request.param]()

        run = order.handle().start()
        h.advance(A_WHILE)
        return run

    return start


@pytest.mark.parametrize("work", ACCIDENTS)
def test_an_accident_blocks(shop, calling, work):
    assert (status(calling(work)), shop.done) == (sk.Status.BLOCKED, ["charge a"])


@pytest.mark.parametrize("work", DECISIONS)
def test_a_decision_fails_and_undoes(shop, calling, work):
    assert (status(calling(work)), shop.done) == (sk.Status.FAILED, REFUNDED)


def test_the_reason_gives_the_ways_on(after_a_charge):
    run = after_a_charge(misspelt_key)
    assert_blocked(run, "KeyError", "retry()", "resolve()", "catch it", "fail_on", "cancel()")
    with pytest.raises(sk.RunBlocked):
        run.result()


def test_retry_runs_the_same_action_with_the_same_key(after_a_charge, shop, code):
    run = after_a_charge(lambda: "fixed" if code.new else misspelt_key())
    code.new = True
    run.retry()
    assert (run.result(), shop.done) == ("fixed", ["charge a"])
    assert after_a_charge.keys == after_a_charge.keys[:1] * 2


def test_resolve_supplies_the_result(after_a_charge):
    run = after_a_charge(misspelt_key)
    run.resolve("by hand")
    assert (run.result(), len(after_a_charge.keys)) == ("by hand", 1)


def test_a_cancel_undoes_the_blocked_run(h, shop, after_a_charge):
    run = after_a_charge(misspelt_key)
    run.cancel()
    h.drain()
    assert (status(run), shop.done) == (sk.Status.CANCELLED, REFUNDED)


@pytest.mark.parametrize("work", [misspelt_key, lambda: "text".uper()])
def test_a_cancel_from_before_the_error_waits_for_a_person(h, shop, after_a_charge, work):
    run = after_a_charge(lambda: sk_handle().cancel() or work())
    h.advance(A_WHILE)
    assert_blocked(run, "The cancel waits")
    run.resolve("it was shipped")
    assert (run.result(), shop.done) == ("it was shipped", ["charge a"])


def sk_handle():
    return sk.Handle(None, sk.run_id())


@pytest.mark.parametrize("named", [KeyError, (OSError, LookupError), Exception])
@pytest.mark.parametrize("where", ["action", "workflow", "app"])
def test_fail_on_makes_an_error_deliberate(h, shop, after_a_charge, where, named):
    options = {"fail_on": named}
    if where == "app":
        settings = sk.Skipper(Celery(set_as_current=False), **options).settings
        h.engine.policy = replace(h.engine.policy, fail_on=settings.policy().fail_on)
    run = after_a_charge(
        misspelt_key,
        options if where == "workflow" else None,
        **options if where == "action" else {},
    )
    assert (status(run), shop.done) == (sk.Status.FAILED, REFUNDED)


def test_a_workflows_fail_on_covers_its_own_code_and_its_delayed_actions(h, gateway):
    @sk.action
    def parse() -> None:
        librarys_raise()

    @parse.compensate
    def forget(_: None) -> None: ...

    @sk.workflow(fail_on=ValueError)
    def strict(delayed: bool) -> None:
        parse.delay().result() if delayed else librarys_raise()

    runs = [strict.handle().start(delayed) for delayed in (True, False)]
    h.drain()
    assert [status(run) for run in runs] == [sk.Status.FAILED] * 2


def test_fail_on_exception_leaves_the_bug_classes_blocking(after_a_charge):
    assert_blocked(after_a_charge(lambda: "text".uper(), fail_on=Exception), "AttributeError")


def test_fail_on_is_checked_where_it_is_given(monkeypatch):
    monkeypatch.setattr(hosts, "newest", None)
    with pytest.raises(TypeError, match="fail_on must be an exception class"):
        sk.action(fail_on="KeyError")(misspelt_key)


def test_the_verdict_outlasts_the_process(h, shop):
    @sk.action
    def ship(on_purpose: bool) -> None:
        declined() if on_purpose else misspelt_key()

    @sk.workflow
    def order(on_purpose: bool) -> None:
        try:
            ship(on_purpose)
        except Exception:
            sk.sleep(60)
            raise

    runs = [order.handle().start(on_purpose) for on_purpose in (True, False)]
    h.advance(60)
    assert [status(run) for run in runs] == [sk.Status.FAILED, sk.Status.BLOCKED]


def test_workflow_code_may_catch_an_accident_and_decide(h, shop):
    @sk.action
    def ship() -> None:
        misspelt_key()

    @sk.workflow
    def order() -> None:
        shop.charge("a")
        try:
            ship()
        except KeyError as error:
            raise Declined from error

    assert (status(order.handle().start_inline()), shop.done) == (sk.Status.FAILED, REFUNDED)


@pytest.fixture
def ship(code):
    @sk.action
    def ship(item: str) -> str:
        return item if code.new or item != "bad" else misspelt_key()

    return ship


@pytest.mark.parametrize("repair", ["retry", "resolve"])
def test_a_repair_passes_by_the_handlers_that_ran_and_repeats_nothing(h, shop, code, ship, repair):
    class Order(sk.Workflow):
        notes: list[str] = sk.state_field(factory=list)

        def run(self) -> list[str]:
            try:
                ship("bad")
            except Exception:
                shop.notify("sorry")
                sk.sleep(60)
                raise
            finally:
                shop.step("unlock")
            shop.notify("shipped")
            sk.sleep(3600)
            shop.step("unlock")
            return self.notes

        @sk.signal
        def note(self, text: str) -> None:
            self.notes.append(text)

    run = Order.handle().start()
    run.signal(Order.note, "in the handler")
    h.advance(60)
    assert_blocked(run, "KeyError", "it has made notify #1 and 1 more")
    code.new = True
    run.retry() if repair == "retry" else run.resolve("bad")
    h.advance(3599)
    assert shop.done == ["sorry", "unlock", "shipped"]
    h.advance(1)
    assert (run.result(), shop.done[3:]) == (["in the handler"], ["unlock"])
    assert len(set(shop.keys)) == 4


def test_errors_that_were_collected_are_repaired_one_by_one(h, shop, code):
    broken = {"a", "c"}

    @sk.action
    def send(item: str) -> str:
        return misspelt_key() if item in broken else item

    @sk.workflow
    def batch() -> None:
        errors = []
        for item in "abcd":
            try:
                shop.notify(send(item))
            except KeyError as error:
                errors.append(error)
        if errors:
            raise ExceptionGroup("some failed", errors)

    run = batch.handle().start_inline()
    for item in "ac":
        assert_blocked(run, "KeyError")
        broken.remove(item)
        run.retry()
        h.drain()
    assert (status(run), shop.done) == (sk.Status.COMPLETED, list("bdac"))


@pytest.mark.parametrize("wait", [lambda future: None, lambda future: sk.wait_until(future.done)])
def test_a_delayed_action_is_retried_with_its_key(h, shop, wait):
    @sk.workflow
    def order() -> str:
        first, second = shop.step.delay("a"), shop.step.delay("b")
        wait(first)
        result = first.result() + second.result()
        sk.sleep(1)
        return result

    shop.during["a"] = misspelt_key
    run = order.handle().start()
    h.drain()
    assert_blocked(run, "KeyError")
    run.retry()
    h.advance(1)
    assert (run.result(), sorted(shop.done), len(set(shop.keys))) == ("AB", ["a", "a", "b"], 2)


def test_a_run_that_its_handler_has_refunded_is_not_repaired(h, shop, ship):
    @sk.workflow
    def order() -> None:
        payment = shop.charge("a")
        try:
            ship("bad")
        except Exception:
            shop.refund(payment, "a")
            raise

    run = order.handle().start_inline()
    assert_blocked(run, "has called refund since, so it can't go on")
    with pytest.raises(sk.RunConflict, match="has called refund"):
        run.retry()
    run.cancel()
    h.drain()
    assert (status(run), shop.done) == (sk.Status.CANCELLED, REFUNDED)


def test_a_signal_to_a_missing_run_blocks_until_it_is_there(h):
    class Box(sk.Workflow):
        def run(self) -> None:
            sk.sleep(60)

        @sk.signal
        def put(self) -> None: ...

    @sk.workflow
    def sender() -> None:
        Box.handle("box").signal(Box.put)

    run = sender.handle().start_inline()
    assert_blocked(run, "RunNotFound")
    Box.handle("box").start()
    run.retry()
    assert run.result() is None


def test_a_repair_that_names_its_step_reaches_no_other(database_url, shop):
    @sk.workflow
    def order() -> None:
        shop.charge("a")
        shop.charge("b")
        raise Declined

    with Harness(database_url) as h:
        h.mock(shop.refund, raising(ValueError("closed")))
        run = order.handle().start_inline()
        seen = run.describe().step
        run.resolve(step=seen)
        h.drain()
        for repair in (run.resolve, run.retry):
            with pytest.raises(sk.RunConflict, match=f"now stuck at {run.describe().step}"):
                repair(step=seen)
        assert_blocked(run, "refund")
