"""A receipt is what the sender of a signal or an event holds once that is stored."""

from typing import TYPE_CHECKING, Generic, TypeVar, cast

from skipper_celery import hosts
from skipper_celery.client import waiting
from skipper_celery.client.sender import Sender
from skipper_celery.hosts import Host
from skipper_engine import context
from skipper_engine.client import Interest
from skipper_engine.clock import Duration
from skipper_engine.definitions import Definition
from skipper_engine.errors import RunBlocked
from skipper_engine.execution import current_execution
from skipper_engine.history import SignalOutcome
from skipper_engine.runs import reading
from skipper_engine.steps import await_receipt
from skipper_engine.store import Delivery, Pulse, Tables

if TYPE_CHECKING:
    from skipper_celery.client.aio import AsyncReceipt

R_co = TypeVar("R_co", covariant=True)


class Receipt(Generic[R_co]):
    """A receipt tells whether a run has applied one signal or event, and what came of it.

    `signal` and `send` return one. For a repeated `once` key it is that of the first delivery.

    Attributes:
        run_id: The id of the run that gets the signal.
        number: The signal's number within that run, which `Handle.discard` takes.
    """

    def __init__(
        self,
        host: Host | None,
        delivery: Delivery,
        definition: Definition,
        sender: Sender,
    ) -> None:
        self.run_id = delivery.run_id
        self.number = delivery.seq
        self._host = host
        self._delivery = delivery
        self._definition = definition
        self._sender = sender

    @property
    def aio(self) -> "AsyncReceipt[R_co]":
        """This is the same receipt with coroutines for its calls, for async views."""
        from skipper_celery.client.aio import AsyncReceipt  # it is built on this module

        return AsyncReceipt(self)

    @property
    def status(self) -> str:
        """The status is `"pending"`, `"applied"`, `"rejected"`, `"discarded"` or `"withdrawn"`.

        It is `"unused"` if the run ended first, and `"interrupted"` if a machine ended in the
        middle of the event. Each read asks the database.
        """
        context.current().allow_io("status on a receipt")
        return self._read(self._sender.reads(hosts.current(self._host).engine)).outcome.outcome

    def result(self, timeout: Duration | None = None, *, withdraw: bool = False) -> R_co:
        """Wait until the run has applied the signal, and return what its handler returned.

        A query after this sees what the handler changed. Workflow code can give neither argument.

        Args:
            timeout: How long to wait, in seconds or as a `timedelta`. The default is no limit.
            withdraw: Take the signal back at the timeout, so that a `TimeoutError` means that it is
                never applied. An event on which a machine has begun to act is waited for instead.

        Raises:
            Rejected: The handler refused the signal.
            RunFinished: The run ended without applying it.
            RunBlocked: The run can't go on until a person repairs it.
            TimeoutError: The signal was not applied within `timeout`.
        """
        if here := current_execution():
            if timeout is not None or withdraw:
                here.refuse("In workflow code a receipt's result() takes no timeout.")
            return cast(
                R_co, here.ask(await_receipt(self._definition, self.run_id, self._delivery))
            )
        if withdraw and timeout is None:
            raise ValueError("withdraw=True needs a timeout, after which the signal is taken back.")
        context.current().allow_io("result() on a receipt")
        host = hosts.current(self._host)
        self._sender.refuse_uncommitted(host.engine, "A receipt's result()")
        seen = self._wait(host, timeout)
        if withdraw and seen.outcome.outcome == "pending":
            self._withdraw(host)
            # A machine that has taken its event can't give it back, so the answer is waited for.
            seen = self._wait(host, None)
        if seen.outcome.outcome == "pending" or (withdraw and seen.outcome.outcome == "withdrawn"):
            raise self._unanswered(host, seen, withdraw)
        stored = reading.stored_signal_result(self.run_id, seen)
        return cast(R_co, reading.decode_signal_result(self._definition, seen.message.name, stored))

    def __repr__(self) -> str:
        return f"<receipt for signal {self.number} of {self.run_id!r}>"

    def _read(self, store: Tables) -> reading.ReceiptState:
        return reading.receipt_state(store, self.run_id, self._delivery)

    def _interest(self) -> Interest:
        last: Pulse | None = None

        def has_changed(pulse: Pulse) -> bool:
            nonlocal last
            earlier, last = last, pulse._replace(length=0)
            return earlier != last

        return Interest(self.run_id, has_changed)

    def _wait(self, host: Host, timeout: Duration | None) -> reading.ReceiptState:
        seen = self._read(host.engine.store)

        def is_over() -> bool:
            nonlocal seen
            seen = self._read(host.engine.store)
            return seen.is_over

        if not seen.is_over:
            waiting.wait_for(host, self._interest(), is_over, timeout)
        return seen

    def _withdraw(self, host: Host) -> None:
        engine, outcome = host.engine, SignalOutcome(outcome="withdrawn").seal()
        place = self.run_id, self._delivery.uid, self.number
        if engine.store.inboxes.withdraw(*place, outcome, engine.clock.now()):
            engine.observer.withdrawn(self._definition.name)

    def _unanswered(self, host: Host, seen: reading.ReceiptState, withdraw: bool) -> Exception:
        run, what = host.engine.store.runs.get(self.run_id), seen.message.label
        if run is None:
            fate = "is withdrawn" if withdraw else "still waits for it"
            return TimeoutError(f"Run {self.run_id!r} has not been started, so {what} {fate}.")
        error: type[Exception] = RunBlocked if seen.is_over else TimeoutError
        problem = f"has not applied {what} yet"
        if seen.outcome.outcome == "withdrawn":
            error, problem = TimeoutError, f"did not apply {what} in time, so that is withdrawn"
        elif withdraw:
            error, problem = RunBlocked, f"is in the middle of {what}, which can't be withdrawn"
        detail = reading.detail_of(run)
        if error is TimeoutError and withdraw and detail.signal == self.number:
            return error(f"Run {self.run_id!r} {problem}. It had blocked the run.")
        why = detail.reason or ""
        return error(f"Run {self.run_id!r} {problem}. It is {run.status}. {why}".rstrip())
