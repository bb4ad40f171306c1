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

        def in_place():
            with sk.unchecked():  # an event loop and tenacity read the clock
                work()

        @sk.workflow
        def order() -> None:
            shop.charge("a")
            {
                "an action": ship,
                "a delayed action": lambda: ship.delay().result(),
                "workflow code": in_place,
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
