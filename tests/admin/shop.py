"""A shop's workflows, and a morning's worth of their runs."""

from dataclasses import dataclass
from datetime import timedelta
from decimal import Decimal
from enum import Enum, auto
from types import SimpleNamespace

import skipper_celery as sk

DAY = timedelta(days=1)


@dataclass(frozen=True)
class Order:
    customer: str
    total: Decimal


class Verdict(Enum):
    APPROVE = auto()
    DECLINE = auto()


class Standing(Enum):
    PAST_DUE = auto()
    SUSPENDED = auto()
    RECOVERED = auto()
    CANCELLED = auto()


class BillingEvent(sk.Event): ...


class CardUpdated(BillingEvent):
    card: str


class Paid(BillingEvent):
    amount: Decimal

    def __post_init__(self):
        assert self.amount > 0, "a payment is positive"


class Extended(BillingEvent): ...


class CustomerLeft(BillingEvent): ...


def define(h):
    """In a function, so that the names are free again when the harness closes."""
    faults = {}

    def work(name, seconds):
        h.advance(seconds)
        if fault := faults.get((sk.run_id(), name)):
            raise fault.with_traceback(None)

    @sk.action(retry=sk.Retry(attempts=3, delay=20, then_block=True))
    def charge(order: Order) -> str:
        work("charge", 0.42)
        return f"pay_{order.customer}"

    @charge.compensate
    def refund(payment: str, order: Order) -> None:
        work("refund", 0.31)

    @sk.action
    def reserve(order: Order) -> int:
        work("reserve", 0.035)
        return 1

    @sk.action
    def mail(customer: str, template: str) -> None:
        work("mail", 0.12)

    @sk.workflow
    def shipment(order: Order) -> str:
        mail(order.customer, "shipped")
        return "1Z999AA10123456784"

    class Checkout(sk.Workflow):
        verdict: Verdict | None = sk.state_field(None)
        notes: list[str] = sk.state_field(factory=list)

        def run(self, order: Order) -> str:
            reserve(order)
            charge(order)
            sk.wait_until(lambda: self.verdict is not None, timeout=30 * DAY, name="review")
            if self.verdict is not Verdict.APPROVE:
                raise ValueError("the review declined it")
            return shipment.handle(f"ship-{sk.run_id()}"[:200]).start(order).result()

        @sk.signal
        def review(self, verdict: Verdict, note: str = "") -> None:
            self.verdict = verdict

        @sk.signal
        def annotate(self, note: str) -> None:
            if note == "bug":
                raise KeyError(note)
            self.notes.append(note)

    class Dunning(sk.StateMachine[Standing, BillingEvent, Order]):
        initial = Standing.PAST_DUE

        def define(self, m):
            with m.state(Standing.PAST_DUE) as s:
                s.on_entry(lambda: mail(self.input.customer, "past-due"))
                s.on(CardUpdated, self.collect)
                s.after(3 * DAY, lambda: mail(self.input.customer, "reminder"), id="remind")
                s.timeout(7 * DAY, lambda: sk.transition_to(Standing.SUSPENDED))
            with m.state(Standing.SUSPENDED) as s:
                s.on_entry(lambda: mail(self.input.customer, "suspended"))
                s.on(Extended, lambda e: sk.transition_to(Standing.PAST_DUE))
                s.on(Paid, lambda e: sk.transition_to(Standing.RECOVERED))
                s.after(14 * DAY, lambda: mail(self.input.customer, "last-call"), id="warn")
                s.timeout(30 * DAY, lambda: sk.transition_to(Standing.CANCELLED))
            m.on(CustomerLeft, lambda e: sk.transition_to(Standing.CANCELLED))
            m.state(Standing.RECOVERED).terminal()
            m.state(Standing.CANCELLED).terminal()

        def collect(self, event):
            if event.card.startswith("expired"):
                return sk.stay()
            charge(self.input)
            return sk.transition_to(Standing.RECOVERED)

    return SimpleNamespace(Checkout=Checkout, Dunning=Dunning, faults=faults)


def populate(h, shop, skipper):
    customers = ["acme", "globex", "initech", "umbrella", "hooli"]
    orders = [Order(customers[n % 5], Decimal(1990 + 735 * n) / 100) for n in range(64)]
    late = shop.Dunning.handle("dunning-acme-0412", tags={"customer": "acme"}).start(orders[5])
    h.advance(DAY)
    late.send(CardUpdated("expired-4242"))
    h.advance(9 * DAY)
    for n, order in enumerate(orders):
        run = shop.Checkout.handle(f"order-{10400 + n}", tags={"customer": order.customer})
        if n % 9 == 7:
            shop.faults[run.id, "charge"] = ConnectionError("the gateway answered 502")
        if n == 13:
            shop.faults[run.id, "refund"] = ValueError("the card has been closed")
        if n in (50, 59):
            shop.faults[run.id, "reserve"] = AttributeError("'Order' object has no attribute 'sku'")
        run.start(order)
        h.advance(97)
        if n % 4 and run.describe().status == sk.Status.WAITING:
            verdict = Verdict.DECLINE if n % 10 == 3 else Verdict.APPROVE
            run.by("reviews").signal(shop.Checkout.review, verdict)
        if n % 12 == 0:
            shop.Dunning.handle(f"dunning-{order.customer}-05{n:02}").start(order)
    h.drain()
    skipper.pause("shipment", by="on-call")
    h.advance(600)
