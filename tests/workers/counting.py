"""A long run, which notes each replay and all that it lets go of."""

import threading
from contextvars import ContextVar

import skipper_celery as sk
from tests.support import journal

customer = ContextVar("customer", default=None)


@sk.action(name="warm.serve")
def serve(number: int) -> str:
    journal.note("served", run=sk.run_id(), number=number, customer=customer.get())
    return f"{customer.get()} {number}"


@sk.action(name="warm.close")
def close() -> None:
    journal.note("closed")


def _open():
    try:
        yield
    finally:
        close()


class Counter(sk.Workflow, name="warm.Counter"):
    asked: int = sk.state_field(0)

    def run(self, ahead: int, rounds: int) -> list[str]:
        with sk.unchecked():
            journal.note("replay", run=sk.run_id())
        customer.set("acme")
        next(door := _open())
        try:
            served = [serve(number) for number in range(-ahead, 0)]
            for number in range(rounds):
                sk.wait_until(lambda: self.asked > number)  # noqa: B023
                served.append(serve(number))
            return served[ahead:]
        finally:
            door.close()

    @sk.signal
    def ask(self) -> None:
        self.asked += 1


tenant = threading.local()


@sk.action
def current_lodger() -> str | None:
    return getattr(tenant, "name", None)


@sk.workflow
def lodger(name: str) -> list[str | None]:
    tenant.name = name
    seen = [current_lodger()]
    sk.sleep(0.01)
    seen.append(current_lodger())
    del tenant.name
    return [*seen, current_lodger()]
