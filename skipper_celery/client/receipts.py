"""A receipt is what the sender of a signal or an event holds once that is stored."""

from typing import TYPE_CHECKING, Generic, TypeVar, cast

from skipper_celery import hosts
from skipper_celery.client.sender import Sender
from skipper_celery.hosts import Host
from skipper_engine import context
from skipper_engine.clock import Duration, nanos
from skipper_engine.definitions import Definition
from skipper_engine.errors import RunBlocked
from skipper_engine.execution import current_execution
from skipper_engine.runs import reading
from skipper_engine.steps import await_receipt
from skipper_engine.store import Delivery, Tables

if TYPE_CHECKING:
    from skipper_celery.client.aio import AsyncReceipt

R_co = TypeVar("R_co", covariant=True)


class Receipt(Generic[R_co]):
    """A receipt tells whether a run has applied one signal, and what its handler returned.

    For a repeated `once` key it is the receipt of the first delivery.
    """

    def __init__(
        self,
        host: Host | None,
        run_id: str,
        delivery: Delivery,
        definition: Definition,
        sender: Sender,
    ) -> None:
        self.run_id = run_id
        self.number = delivery.seq
        self._host = host
        self._delivery = delivery
        self._definition = definition
        self._sender = sender

    @property
    def aio(self) -> "AsyncReceipt[R_co]":
        """This receipt has the same calls as coroutines."""
        from skipper_celery.client.aio import AsyncReceipt  # it is built on this module

        return AsyncReceipt(self)

    @property
    def status(self) -> str:
        """The signal is pending, applied, rejected or discarded.

        If the run ended first, it is unused or interrupted.
        """
        context.current().allow_io("status on a receipt")
        return self._read(self._sender.reads(hosts.current(self._host).engine)).outcome.outcome

    def result(self, timeout: Duration | None = None) -> R_co:
        """Wait for the handler's value. A query after this sees what the handler changed.

        Raises the handler's Rejected, RunFinished if the signal went unused, RunBlocked if
        only a person can help, or TimeoutError.
        """
        if here := current_execution():
            if timeout is not None:
                here.refuse("In workflow code a receipt's result() takes no timeout.")
            return cast(
                R_co, here.ask(await_receipt(self._definition, self.run_id, self._delivery))
            )
        context.current().allow_io("result() on a receipt")
        host = hosts.current(self._host)
        self._sender.refuse_uncommitted(host.engine, "A receipt's result()")
        seen = self._read(host.engine.store)

        def is_over() -> bool:
            nonlocal seen
            seen = self._read(host.engine.store)
            return seen.is_over

        if not seen.is_over:
            host.wait_for(is_over, None if timeout is None else nanos("timeout", timeout))
        if seen.outcome.outcome == "pending":
            run = reading.fetch(host.engine.store, self.run_id, None)
            error = RunBlocked if seen.is_over else TimeoutError
            raise error(
                f"Run {self.run_id!r} has not applied {seen.message.label} yet. "
                f"It is {run.status}. {reading.detail_of(run).reason or ''}".rstrip()
            )
        stored = reading.stored_signal_result(self.run_id, seen)
        return cast(R_co, reading.decode_signal_result(self._definition, seen.message.name, stored))

    def __repr__(self) -> str:
        return f"<receipt for signal {self.number} of {self.run_id!r}>"

    def _read(self, store: Tables) -> reading.ReceiptState:
        return reading.receipt_state(store, self.run_id, self._delivery.uid, self.number)
