"""The load: a thread that starts, approves and cancels orders, and stands in for the operator."""

import heapq
import threading
import time
from contextlib import suppress

import sqlalchemy as sa

import skipper_celery as sk
from skipper_engine.errors import StoreError
from skipper_engine.status import FINAL
from skipper_engine.store.schema import runs
from tests.chaos import ledger, troubles
from tests.chaos.orders import KINDS
from tests.chaos.saga import Payment

# Enough to keep the workers busy. More would only measure the length of the queue.
MOST_OPEN = 120
# With no order placed or ended for this long, what is open is stranded.
PATIENCE = 60


class Customers:
    def __init__(self, orders, database, deadline):
        self.allowed = 0  # Raised as faults are dealt, so that every fault meets some load.
        self.placed = 0
        # The runs that faults, and not bugs, have left for a person.
        self.retried = set()
        self.stopping = threading.Event()
        self._orders = orders
        self._database = database
        self._deadline = deadline
        self._open = {}
        self._follow_ups = []
        self._once_parked = {}

    def shop(self):
        """Return when every order has ended, or at a limit. The judge tells which it was."""
        progress, give_up_at = None, None
        while (self._open or self.placed < len(self._orders)) and not self.stopping.wait(0.1):
            # Each step can be repeated, as a caller must when a commit's reply is lost.
            with suppress(StoreError, sa.exc.OperationalError):
                self._follow_up()
                self._look()
                self._place()
            now = time.monotonic()
            if progress != (progress := (self.allowed, self.placed, len(self._open))):
                give_up_at = min(now + PATIENCE, self._deadline)
            if now > give_up_at:
                return

    def _place(self):
        while self.placed < self.allowed and len(self._open) < MOST_OPEN:
            order = self._orders[self.placed]
            Payment.handle(order.id).start(order.pause, order.kind != "out of stock", order.trouble)
            self._open[order.id] = order
            self.placed += 1
            if order.kind == "regretted":
                # Timed from its start, the cancel would mostly find it still in the queue.
                self._once_parked[order.id] = order
            else:
                self._plan_follow_up(order)

    def _plan_follow_up(self, order):
        if call := KINDS[order.kind].follow_up:
            when = time.monotonic() + order.follow_up_after
            heapq.heappush(self._follow_ups, (when, order.id, call))

    def _follow_up(self):
        while self._follow_ups and self._follow_ups[0][0] <= time.monotonic():
            _, id, call = self._follow_ups[0]
            if call == "approve":
                Payment.handle(id).once("approval").signal(Payment.approve)
            else:
                with suppress(sk.RunFinished):
                    Payment.handle(id).cancel()
                    ledger.note_return(id, "cancel")
            heapq.heappop(self._follow_ups)

    def _look(self):
        query = sa.select(runs.c.id, runs.c.status, runs.c.due_at).where(
            runs.c.namespace == "default", runs.c.id.in_(list(self._open))
        )
        with self._database.connect() as connection:
            rows = connection.execute(query).all()
        for id, status, due_at in rows:
            if status in FINAL:
                del self._open[id]
                ledger.note_return(id, "run")
            elif status == sk.Status.WAITING and id in self._once_parked:
                self._plan_follow_up(self._once_parked.pop(id))
            elif status == sk.Status.BLOCKED:
                with suppress(sk.RunConflict, sk.RunFinished):  # it has moved on since the look
                    self._repair(self._open[id], is_due=due_at is not None)

    def _repair(self, order, is_due):
        """Only a bug, or five crashes in a row, may block. Any other block is left to the judge."""
        run = Payment.handle(order.id)
        seen = run.describe()
        if "was cut short" in (seen.reason or ""):
            self.retried.add(run.id)
            run.retry(step=seen.step)
        elif troubles.TYPO not in (seen.reason or ""):
            return
        elif not KINDS[order.kind].is_neglected:
            troubles.fix(order.id)
            if seen.step and seen.step.startswith("chaos.ship"):
                run.resolve(None, step=seen.step)  # the bug comes after the shipment
            elif seen.step:
                run.retry(step=seen.step)
        elif not is_due and all(id != order.id for _, id, _ in self._follow_ups):
            del self._open[order.id]
