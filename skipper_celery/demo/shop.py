"""This is the demo's app. Its workers and its script all import it, in the demo's own folder."""

import time
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path

from celery import Celery

import skipper_celery as sk

FOLDER = Path.cwd()
# Each action notes here that it began, which is the truth that the demo checks against.
EFFECTS = FOLDER / "effects.log"
# The warehouse doesn't answer while this file exists.
WAREHOUSE_HANGS = FOLDER / "warehouse-hangs"

app = Celery("shop", broker=f"sqla+sqlite:///{FOLDER / 'broker.db'}")
# A short lease, so that nobody has to watch for half a minute.
sk.Skipper(app, database_url=f"sqlite:///{FOLDER / 'shop.db'}", lease=3, sweep_interval=0.5)


@dataclass(frozen=True)
class Order:
    """An order waits `patience` seconds for its review."""

    id: str
    total: Decimal
    patience: float


class NotApproved(Exception):
    """The order was turned down, or nobody reviewed it in time."""


def note(action: str, order: Order) -> None:
    with EFFECTS.open("a") as effects:
        effects.write(f"{order.id} {action} {sk.idempotency_key()}\n")


@sk.action
def charge(order: Order) -> str:
    note("charge", order)
    return f"payment-for-{order.id}"


@charge.compensate
def refund(payment: str, order: Order) -> None:
    note("refund", order)


@sk.action
def reserve(order: Order) -> None:
    note("reserve", order)
    while WAREHOUSE_HANGS.exists():
        time.sleep(0.05)


@sk.action
def ship(order: Order) -> str:
    note("ship", order)
    return f"parcel-for-{order.id}"


# In an app the raise would do. This file is part of a library, whose errors only block a run.
class Checkout(sk.Workflow, fail_on=NotApproved):
    """A checkout charges and reserves, and ships once a person has approved the order."""

    approved: bool | None = sk.state_field(None)

    def run(self, order: Order) -> str:
        charge(order)
        reserve(order)
        sk.wait_until(lambda: self.approved is not None, timeout=order.patience)
        if not self.approved:
            raise NotApproved(order.id)
        return ship(order)

    @sk.signal
    def review(self, approved: bool) -> None:
        self.approved = approved
