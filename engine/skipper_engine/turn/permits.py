"""Decides what each commit of a turn does to the run's permits.

| Permits of   | Are given back                                                              |
| ------------ | --------------------------------------------------------------------------- |
| The run      | With its final status; or with its ending, if it has never begun            |
| An attempt   | With its record; or when the run stops for anything but the limit it awaits |

A crash gives back nothing. The permits stay with the run, whose next owner uses them.
"""

from contextlib import suppress

from skipper_engine.errors import StoreError
from skipper_engine.host.engine import Engine
from skipper_engine.status import FINAL
from skipper_engine.store.lock_waits import impatient
from skipper_engine.store.permit_requests import Holding, PermitAnswer, PermitChange, PermitRequest
from skipper_engine.store.rows import LIMITED, Columns, Run, WakeUp


class TurnPermits:
    """Works out the change to a run's permits that goes with each commit of one turn."""

    # The answer to the latest request.
    answer = PermitAnswer()
    # The attempt that the run holds permits for is over, or will not be made.
    are_spent = False
    _heir: Run | None = None

    def __init__(self, engine: Engine, run: Run) -> None:
        self._engine, self._run = engine, run

    def spend(self) -> None:
        """Have the next commit give back the attempt's permits."""
        self.are_spent = bool(self._run.permits & Holding.ATTEMPT)

    def bequeath(self, heir: Run) -> None:
        """Leave the attempt's permits to the run that watches its thread."""
        if self._run.permits & Holding.ATTEMPT:
            self._heir = heir
            heir.inherit_permits()

    def change(
        self, columns: Columns, request: PermitRequest | None, stops: bool
    ) -> PermitChange | None:
        """The change that goes with a commit, if any. With `stops`, no attempt follows at once."""
        returns = 0
        if columns.get("status") in FINAL:
            returns = Holding.ATTEMPT | Holding.RUN
        elif self.are_spent or (stops and columns.get("action") != LIMITED):
            returns = Holding.ATTEMPT
        if columns.get("ending") and not self._run.permits & Holding.ADMITTED:
            returns |= Holding.RUN  # it was stopped in the queue
        returns, heir = int(returns & self._run.permits), self._heir
        if not (returns or request or heir):
            return None
        to = (heir.id, heir.uid) if heir else None
        return PermitChange(self._engine.timing, returns, request, to)

    def note_commit(self, answer: PermitAnswer) -> list[WakeUp]:
        """Store newer rules, and wake the waiters that the commit found locked.

        If that fails, a sweeper does it.
        """
        engine, self.answer = self._engine, answer
        self.are_spent, self._heir = False, None
        with suppress(StoreError), impatient():
            if answer.outdated:
                rules = {need.name: need.rule for need in answer.outdated}
                engine.store.limits.declare(rules, engine.clock.now())
            if answer.behind:
                return engine.store.buckets.serve(engine.timing, answer.behind)[1]
        return []
