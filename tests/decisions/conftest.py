from types import SimpleNamespace

import pytest

import skipper_celery as sk


@pytest.fixture
def after_a_charge(h, shop):
    """Starts a run that charges, and then calls `work` in an action."""

    def start(work, workflow=None, **options):
        @sk.action(**options)
        def ship() -> object:
            start.keys.append(sk.idempotency_key())
            return work()

        @sk.workflow(**workflow or {})
        def order() -> object:
            shop.charge("a")
            return ship()

        start.ship = ship
        return order.handle().start_inline()

    start.keys = []
    return start


@pytest.fixture
def gateway(h):
    """Makes a `pay` that takes the money once a key, and then raises the next of `errors`."""

    def make(*errors, undo=None, **options):
        made = SimpleNamespace(taken={}, refunds=[], errors=list(errors))

        @sk.action(**options)
        def pay(cents: int) -> str:
            made.taken[sk.idempotency_key()] = cents
            if made.errors:
                raise made.errors.pop(0)
            return "payment"

        @pay.compensate(**undo or {})
        def pay_back(payment: str | None, cents: int) -> None:
            made.refunds.append(payment)
            del made.taken[sk.original_key()]

        made.pay, made.pay_back = pay, pay_back
        return made

    return make
