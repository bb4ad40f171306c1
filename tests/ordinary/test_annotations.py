"""Annotations are read when they are first needed."""

import sys
from dataclasses import make_dataclass

import pytest

import skipper_celery as sk
from tests.support.asserting import assert_blocked

MODELS = """
from dataclasses import dataclass
import script_flows  # the cycle that TYPE_CHECKING avoids

@dataclass
class Order:
    cents: int
"""
FLOWS = """
from dataclasses import dataclass
from typing import TYPE_CHECKING
import skipper_celery as sk

if TYPE_CHECKING:
    from collections.abc import Sequence
    import script_models as models
    from script_models import Order
    from only_stubs import Client

@sk.action
def total(orders: `Sequence[Order]`, client: `Client | None` = None) -> `Receipt`:
    return Receipt(sum(order.cents for order in orders), orders[0])

class Checkout(sk.Workflow):
    receipt: `Receipt | None` = sk.state_field(None)

    def run(self, order: `models.Order`) -> `Receipt`:
        self.receipt = total([order, order])
        sk.sleep(1)
        return self.receipt

    @sk.signal
    def amend(self, order: `Order`) -> None: ...

@dataclass
class Receipt:
    cents: int
    first: `Order`
"""
SCRIPT = """
import script_flows, script_models
import skipper_celery as sk
from skipper_celery.testing import Harness

with Harness() as h:
    run = script_flows.Checkout.handle().start(script_models.Order(2))
    try:
        run.signal(script_flows.Checkout.amend, 5)
    except sk.ArgumentError as error:
        print(error)
    h.advance(1)
    print(run.result())
"""
STYLES = {
    "quoted": FLOWS.replace("`", '"'),
    "postponed": "from __future__ import annotations" + FLOWS.replace("`", ""),
} | ({"lazy": FLOWS.replace("`", "")} if sys.version_info >= (3, 14) else {})


@pytest.mark.parametrize("style", STYLES)
@pytest.mark.slow
def test_forward_references_and_imports_for_type_checkers_work(tmp_path, python, style):
    (tmp_path / "script_models.py").write_text(MODELS)
    (tmp_path / "script_flows.py").write_text(STYLES[style])
    refusal, result = python(SCRIPT).splitlines()
    assert "order should be Order, not int" in refusal
    assert result == "Receipt(cents=4, first=Order(cents=2))"


def test_a_refusal_names_the_annotation_that_cannot_be_resolved(h):
    @sk.workflow
    def checkout(order: "Ordr") -> None: ...  # noqa: F821

    with pytest.raises(sk.ArgumentError, match="'Ordr'"):
        checkout.handle().start(make_dataclass("Order", ["cents"])(1))
    assert checkout.handle().start(1).result() is None


class Connection:
    def __enter__(self): ...

    def close(self): ...


@pytest.mark.parametrize("hint", [Connection, list[Connection], Connection | None])
def test_a_result_that_could_never_be_stored_is_refused_before_the_effect(h, hint):
    called = []

    @sk.action
    def connect() -> hint:
        called.append(True)

    @sk.workflow
    def order() -> None:
        connect()

    run = order.handle().start()
    h.drain()
    assert_blocked(run, "connect was not called", "Connection", "keep it inside the action")
    assert called == []
