"""Any other class is taught by a converter, or refused with advice that fits it."""

import dataclasses
import io
import threading
from decimal import Decimal

import attrs
import numpy as np
import pytest
import requests
from kombu.utils import json
from moneyed import Money
from werkzeug.datastructures import MultiDict

import skipper_celery as sk
from skipper_celery.canvas import values
from skipper_celery.operating import parse_arguments
from skipper_celery.operating.plain import plain
from tests.ordinary.parts import giving
from tests.support.asserting import assert_blocked


class Opaque: ...


class Unknown: ...


@dataclasses.dataclass
class Invoice:
    total: Money


def test_a_converter_teaches_any_other_class(h):
    sk.converter(Money, lambda m: (m.amount, m.currency.code), lambda pair: Money(*pair))

    @sk.action
    def double(invoice: Invoice) -> Money:
        return invoice.total * 2

    class Billing(sk.Workflow):
        owed: dict[str, Money] = sk.state_field(factory=dict)

        def run(self, total: Money):
            self.owed["a"] = double(Invoice(total))
            sk.wait_until(lambda: "b" in self.owed)
            return sum(self.owed.values())

        @sk.signal
        def add(self, amount: Money) -> None:
            self.owed["b"] = amount

    run = Billing.handle().start(Money("1.10", "EUR"))
    run.signal(Billing.add, Money(1, "EUR"))
    assert run.result() == Money(Decimal("3.20"), "EUR")
    with pytest.raises(sk.ArgumentError, match="total should be Money"):
        Billing.handle().start(5)


@attrs.define
class Statement:
    invoices: list[Invoice]
    pin: str = attrs.field(default="1234", repr=False)
    earlier: "Statement | None" = None


def test_such_classes_cross_messages_and_can_be_typed_and_shown(h):
    sk.converter(Money, lambda m: (m.amount, m.currency.code), lambda pair: Money(*pair))
    sk.converter(Opaque, vars, lambda _: Opaque())
    statement = Statement([Invoice(Money("1.10", "EUR"))], earlier=Statement([]))

    sent = json.loads(json.dumps(values.sendable(statement, ["json"])))
    assert values.rebuilt(Statement | None, sent) == statement
    typed = parse_arguments.Text(
        '{"invoices": [{"total": ["1.10", "EUR"]}], "earlier": {"invoices": []}}'
    )
    assert parse_arguments.value(Statement, typed) == statement
    with pytest.raises(sk.ArgumentError, match=r"invoices\.0\.total.*converter Money"):
        parse_arguments.value(
            Statement, parse_arguments.Text('{"invoices": [{"total": ["1", "??"]}]}')
        )
    shown = {"invoices": [], "pin": "***", "earlier": None}
    assert plain([statement.earlier, Opaque()]) == [shown, {}]


def test_a_converter_for_a_builtin_is_refused():
    with pytest.raises(sk.DefinitionError, match="can't be stored yet"):
        sk.converter(Decimal, str, Decimal)


@pytest.mark.parametrize(
    ("value", "advice"),
    [
        (Unknown(), "sk.converter(Unknown,"),
        (io.StringIO(), "its contents or its path"),
        (map(str, [1]), "list(...)"),
        (requests.Response(), "its json()"),
        (np.zeros(2), "tolist()"),
        (MultiDict([("a", 1), ("a", 2)]), "getlist()"),
        (threading.Lock(), "only works in this process"),
        (ValueError(), "raise it"),
        (print, "which is code"),
    ],
    ids=lambda part: type(part).__name__,
)
def test_a_refusal_has_advice_for_that_value(h, value, advice):
    give = giving({"part": value})

    @sk.workflow
    def fetch() -> None:
        give()

    assert_blocked(fetch.handle().start_inline(), "result['part']", advice)
