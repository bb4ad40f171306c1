"""Repairs and purges, where runs have parents and children."""

from decimal import Decimal

import pytest

import skipper_celery as sk
from skipper_engine.execution.executor import execute
from tests.support.asserting import DAY, assert_blocked, raising, status


@pytest.fixture
def database_url():
    return "sqlite://"


@pytest.fixture
def pair(h, shop):
    """A parent that is blocked by two delayed actions."""

    @sk.workflow
    def pair() -> None:
        shop.charge("a")
        sk.gather([shop.step.delay("one"), shop.notify.delay("two")])

    shop.during.update(one=raising(TypeError("down")), two=raising(NameError("sent")))
    handle = pair.handle("p").start()
    h.drain()
    assert_blocked(handle, "It waits for")
    shop.done.clear()
    return handle


def test_a_bulk_retry_reaches_only_the_children_that_match(h, run, shop, skipper, pair):
    assert sorted(blockage.count for blockage in skipper.overview().blocked) == [1, 1]
    action = pair.describe().action
    assert len(run("retry", "--workflow", "pair", "--action", action, "-y", "--json")["done"]) == 1
    h.drain()
    assert shop.done == [{"step": "one", "notify": "two"}[action]]


def test_a_repair_through_the_parent_is_in_its_history_once(h, pair):
    pair.by("ann").retry()
    assert [(entry.name, entry.by) for entry in pair.history() if entry.by] == [("retry", "ann")]


def test_no_cancel_of_a_delayed_action_makes_its_parent_refund(h, run, shop, skipper, pair):
    child = next(iter(skipper.runs(parent="p"))).id
    assert "Cancel the parent" in run("cancel", child, "--no-compensate", code=1)
    tally = run("cancel", "--status", "BLOCKED", "--no-compensate", "-y", "--json")
    h.drain()
    assert (tally["done"], status(pair), shop.done) == (["p"], "CANCELLED", [])
    assert [e.arguments for e in pair.history() if e.by] == [{"compensate": False, "force": False}]


def test_resolve_through_a_parent_that_is_behind_is_refused(h, run, shop):
    @sk.action
    def price() -> Decimal:
        raise TypeError

    @sk.workflow
    def child() -> None:
        price()
        price()

    parent = sk.workflow(name="parent")(lambda: child.handle("c").start().result()).handle("p")
    parent.start()
    h.drain()
    run("resolve", "p", "--value", "49.90")
    execute(h.engine, "c")
    assert "has moved on" in run("resolve", "p", "--value", "49.90", code=1)
    assert [e.result for e in child.handle("c").history() if e.result] == [Decimal("49.90")]


def test_an_undo_that_is_backing_off_can_be_retried_in_bulk(h, run, shop):
    shop.during["refund pay-a"] = raising(ConnectionError())
    workflow = sk.workflow(name="failing", fail_on=ValueError)(lambda: int(shop.charge("a")))
    failing = workflow.handle("r").start_inline()
    assert run("retry", "--action", "refund", "-y", "--json")["done"] == ["r"]
    assert "Did you mean 'refund'" in run("retry", "--action", "refnud", code=2)
    h.drain()
    assert status(failing) == "FAILED"


def test_a_purge_does_not_lift_a_pause(h, skipper, shop):
    @sk.workflow
    def handing_over() -> None:
        shop.step.delay("later")

    skipper.pause(handing_over)
    handing_over.handle().start()
    h.advance(DAY)
    assert (skipper.purge(0), skipper.resume(handing_over)) == (0, 1)
    h.drain()
    assert (shop.done, skipper.purge(0)) == (["later"], 2)


def test_a_purge_refunds_nobody(h, skipper, shop):
    check = sk.workflow(name="check")(lambda: "fine")

    @sk.workflow
    def loan() -> str:
        shop.charge("a")
        checking = check.handle("shared").start()
        sk.sleep(DAY)
        return checking.result()

    check.handle("shared").start_inline()
    run = loan.handle().start_inline()
    assert skipper.purge(0) == 1
    h.advance(DAY)
    assert_blocked(run, "has been purged")
    check.handle("shared").start()
    h.advance(DAY)
    assert (run.result(), shop.done) == ("fine", ["charge a"])
