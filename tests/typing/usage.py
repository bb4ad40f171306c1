"""Checked by mypy, never run. Each `type: ignore` marks a mistake that mypy must report."""

from dataclasses import dataclass
from typing import assert_type

import skipper_celery as sk


@dataclass
class Order:
    total: int


@sk.action(retry=sk.Retry(attempts=2))
def charge(order: Order) -> str:
    return "payment"


@charge.compensate
def refund(payment: str, order: Order) -> None: ...


@charge.compensate(even_if_failed=True)
def void(payment: str | None, order: Order) -> None: ...


@charge.compensate  # type: ignore[arg-type]
def wrong_result(payment: int, order: Order) -> None: ...


@charge.compensate(even_if_failed=True)  # type: ignore[arg-type]
def forgets_none(payment: str, order: Order) -> None: ...


class Checkout(sk.Workflow):
    approved: bool | None = sk.state_field(None)
    notes: list[str] = sk.state_field(factory=list)
    count: int = sk.state_field("zero")  # type: ignore[assignment]
    gate = sk.version("pricing", 1, 2)

    def run(self, order: Order, gift: bool = False) -> str:
        assert_type(self.gate, int)
        assert_type(sk.checkpoint("c", lambda: 1), int)
        charge("order")  # type: ignore[arg-type]
        charge.named("n")()  # type: ignore[call-arg]
        return assert_type(charge.named("n")(order), str)

    @sk.signal
    def review(self, approved: bool) -> int:
        return 1

    @sk.query
    def noted(self, prefix: str) -> list[str]:
        return self.notes


class Other(sk.Workflow):
    def run(self) -> None: ...

    @sk.signal
    def poke(self) -> None: ...


@sk.workflow(queue="slow")
def onboard(user_id: int) -> float:
    return 1.0


checkout = Checkout.handle("a").start(Order(1), gift=True)
assert_type(checkout, sk.Handle[Checkout])
assert_type(checkout.result(), str)
assert_type(checkout.once("k").signal(Checkout.review, True).result(), int)
assert_type(checkout.query(Checkout.noted, prefix="a"), list[str])
assert_type(onboard.handle().start_inline(1).result(), float)

Checkout.handle().start("order")  # type: ignore[arg-type]
Checkout.handle().start_inline()  # type: ignore[call-arg]
onboard.handle().start("1")  # type: ignore[arg-type]
checkout.signal(Checkout.review, "yes")  # type: ignore[call-overload]
checkout.signal(Other.poke)  # type: ignore[call-overload]
checkout.query(Checkout.noted)  # type: ignore[call-overload]


@sk.action
def weigh(order: Order) -> float:
    return 1.5


@sk.workflow
def tally(order: Order, times: int = 1) -> int:
    payment, weight = sk.gather((charge.delay(order), weigh.delay(order)))
    assert_type(payment, str)
    assert_type(weight, float)
    three = (weigh.delay(order), Other.handle().start(), charge.delay(order))
    assert_type(sk.gather(three), tuple[float, None, str])
    assert_type(sk.gather([weigh.delay(order)]), list[float])
    assert_type(sk.gather([weigh.delay(order)], return_exceptions=True), list[float | Exception])
    two = (charge.delay(order), weigh.delay(order))
    assert_type(sk.gather(two, return_exceptions=True), tuple[str | Exception, float | Exception])
    assert_type(sk.action(order.__repr__, name="describe")(), str)
    sk.action(order.__repr__, nmae="describe")  # type: ignore[call-overload]
    return times


def start_in_bulk(order: Order) -> None:
    assert_type(Checkout.start_many({"a": (order,)}, queue="q"), list[sk.Handle[Checkout]])
    assert_type(tally.start_many((order, n) for n in range(3))[0].result(), int)
    Checkout.start_many([(order, True)])
    tally.start_many([(order,)])
    Other.start_many([()])
    Checkout.start_many([("order",)])  # type: ignore[list-item]
    Checkout.start_many([order])  # type: ignore[list-item]
    tally.start_many([(order, "twice")])  # type: ignore[list-item]
    Other.start_many([(order,)])  # type: ignore[list-item]


sk.converter(Checkout, lambda checkout: 1, lambda number: Checkout())
sk.converter(Checkout, lambda checkout: 1, lambda number: Other())  # type: ignore[arg-type,return-value]


@sk.workflow
def branching(order: Order) -> None:
    assert_type(sk.spawn(charge, order).result(), str)
    assert_type(sk.gather((sk.spawn(weigh, order), charge.delay(order))), tuple[float, str])
    sk.spawn(charge, "order")  # type: ignore[arg-type]
    assert_type(sk.last_progress(0), int)


async def following(run: sk.Handle[Checkout]) -> None:
    assert_type(next(run.stream(after=3)), sk.StreamItem)
    async for item in run.aio.stream():
        assert_type(item.attempt, int | None)


@sk.action(limits=[sk.Limit("provider", rate=10, share=lambda order, **_: order.total)])
def limited(order: Order) -> str:
    return "page"


def flowing(order: Order) -> None:
    assert_type(limited(order), str)
    assert_type(Checkout.handle("a", priority=1, if_ended="restart").start(order).created, bool)
    Checkout.handle("a", debounce=30, max_wait=60).early(5).schedule(sk.Cron("@daily"), order)
    Checkout.handle("a").schedule("@daily", "order")  # type: ignore[arg-type]
    Checkout.handle("a", if_ended="again")  # type: ignore[arg-type]
    sk.Cron("@daily", overlap="wait")  # type: ignore[arg-type]
