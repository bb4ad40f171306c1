"""The payment saga: charge, book, wait, ship. It handles no error, and sets no retry policy."""

from datetime import timedelta

import sqlalchemy as sa

import skipper_celery as sk
from tests.chaos import ledger, troubles
from tests.chaos.troubles import BUG, LOST_REPLY

Trouble = tuple[str, str] | None

# No unique column: a doubled write must show, and not be refused.
books = sa.Table(
    "chaos_books",
    sa.MetaData(),
    sa.Column("order_id", sa.String(50), nullable=False),
    sa.Column("entry", sa.String(10), nullable=False),
)


class OutOfStock(Exception):
    pass


def _request(effect, **facts):
    ledger.request(sk.run_id(), effect, sk.idempotency_key(), **facts)


def _ask_the_provider(effect, trouble, **facts):
    """A lost reply and a bug both come after the provider has acted."""
    if troubles.is_provider_down():
        ledger.note_refusal(sk.run_id())
        raise ConnectionRefusedError("The provider is down.")
    if trouble == (effect, LOST_REPLY) and sk.attempt() <= 2:
        _request(effect, trouble=LOST_REPLY, **facts)
        raise TimeoutError("The provider's reply never came.")
    if _has_a_bug(effect, trouble):
        _request(effect, trouble=BUG, **facts)
        troubles.misread({})
    _request(effect, **facts)


def _has_a_bug(place, trouble):
    return trouble == (place, BUG) and not troubles.is_fixed(sk.run_id())


def _returned(call):
    ledger.note_return(sk.run_id(), call)


def _write(entry):
    sk.connection().execute(books.insert().values(order_id=sk.run_id(), entry=entry))
    _request(entry)


@sk.action(name="chaos.charge")
def charge(trouble: Trouble) -> str:
    _ask_the_provider("charge", trouble)
    return sk.idempotency_key()


@charge.compensate
def refund(receipt: str, trouble: Trouble) -> None:
    _ask_the_provider("refund", trouble, receipt=receipt)


@sk.action(name="chaos.book", transactional=True)
def book() -> None:
    _write("book")


@book.compensate
def unbook(result: None) -> None:
    _write("unbook")


@sk.action(name="chaos.ship")
def ship(in_stock: bool, due: float | None, trouble: Trouble) -> None:
    if not in_stock:
        raise OutOfStock
    _ask_the_provider("ship", trouble, due=due)


class Payment(sk.Workflow, name="chaos.Payment"):
    approved: bool = sk.state_field(False)

    def run(self, pause: float | None, in_stock: bool, trouble: Trouble) -> None:
        charge(trouble)
        _returned("charge")
        book()
        _returned("book")
        if pause is None:
            sk.wait_until(lambda: self.approved)
            ship(in_stock, None, trouble)
        else:
            due = sk.now() + timedelta(seconds=pause)
            sk.sleep_until(due)
            ship(in_stock, due.timestamp(), trouble)
        _returned("ship")
        if _has_a_bug("workflow", trouble):
            troubles.misread({})
        sk.clear_compensations()

    @sk.signal
    def approve(self) -> None:
        self.approved = True

    @sk.signal
    def remark(self) -> None:
        """It changes nothing, but its sender holds the run's row until it commits."""
