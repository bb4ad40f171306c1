"""An order that goes wrong in three ways, each until the journal says that it is fixed."""

import skipper_celery as sk
from tests.support import journal
from tests.workers.shop import Declined, effect


def is_broken(what):
    return not journal.read("fixed", what=what)


@sk.action(name="incident.charge")
def charge(card: str) -> str:
    effect("charge")
    return f"payment with {card}"


@charge.compensate
def refund(payment: str, card: str) -> None:
    if card == "closed":
        raise Declined("the account is closed")
    effect("refund")


@sk.action(name="incident.ship")
def ship(trouble: str) -> None:
    if trouble == "bug" and is_broken("bug"):
        {}["trackng"]
    if trouble == "stock" and is_broken("stock"):
        raise Declined("it is out of stock")
    effect("ship")


@sk.workflow(name="incident.order")
def order(card: str, trouble: str) -> None:
    charge(card)
    ship(trouble)


class Tally(sk.Workflow, name="incident.Tally"):
    notes: list[str] = sk.state_field(factory=list)

    def run(self, count: int) -> list[str]:
        for number in range(count):
            sk.wait_until(lambda: len(self.notes) > number)  # noqa: B023
            ship(f"{number} {'x' * 500}")
        return self.notes

    @sk.signal
    def note(self, text: str) -> None:
        self.notes.append(text)
