"""Attempts that passed their timeout and are still running, since nothing can stop a thread.

Each gets a small run of its own, whose lease its process holds until the thread ends. So any worker
can see whether it has ended, also if the process has died and taken the thread along.
"""

import threading
from concurrent.futures import Future, wait
from dataclasses import replace
from typing import Any

from skipper_engine.clock import SECOND, after
from skipper_engine.codec import blob
from skipper_engine.errors import StoreError
from skipper_engine.history.documents import Detail, Start
from skipper_engine.history.records import Ending
from skipper_engine.history.steps import Step
from skipper_engine.host.engine import Engine
from skipper_engine.host.ports import LeaseKeeper
from skipper_engine.logs import log
from skipper_engine.runs import creating, keys
from skipper_engine.status import FINAL, Status
from skipper_engine.steps.branch import Branch, Parked
from skipper_engine.store.rows import DELAYED, Run
from skipper_engine.turn.halts import LeaseLost
from skipper_engine.turn.lease import Lease
from skipper_engine.turn.transitions import Finish
from skipper_engine.turn.turn import Turn

WORKFLOW = DELAYED + "skipper.overrun"

# Its end wakes the run that made it. Any other run has to look again.
_LOOK_AGAIN = 30 * SECOND


class Overrun:
    """One thread that was left behind."""

    def __init__(self, turn: Turn, heartbeat: LeaseKeeper, outcome: Future[Any]) -> None:
        """The turn's next write stores its run."""
        engine, now = turn.engine, turn.now()
        unique = keys.uuid4(turn.run, f"overrun {turn.run.epoch}", len(turn.history.records))
        self.id = keys.child_id(turn.run.id, unique.hex)
        start = Start(input=blob.pack({}), at=now)
        run = creating.new_run(engine, self.id, WORKFLOW, turn.run.queue, start)
        turn.require_format()
        run.begin_leased(engine.policy.lease)
        turn.permits.bequeath(run)
        turn.add_child(run)
        self._arguments = engine, heartbeat, replace(turn.new_children[self.id][0]), outcome

    def watch(self) -> None:
        """Start the thread that waits for it. Its run must be stored by now."""
        name = "skipper-overrun"
        threading.Thread(target=_watch, args=self._arguments, name=name, daemon=True).start()


def begin(turn: Turn, outcome: Future[Any] | None) -> Overrun | None:
    if outcome is None or outcome.done():
        return None
    if turn.engine.heartbeat is None:  # no other thread may use the database, as in a TestCase
        wait([outcome])
        return None
    return Overrun(turn, turn.engine.heartbeat, outcome)


def finish(turn: Turn) -> None:
    """End its run. The caller has seen the thread end, or has taken over from its dead process."""
    turn.commit(Finish(Ending(Status.COMPLETED.value, turn.now(), blob.pack(None))))


def is_running(turn: Turn, step: Step) -> bool:
    if step.overrun is None:
        return False
    seen = turn.lease.patiently(lambda: turn.engine.store.runs.header(step.overrun or ""))
    return seen is not None and seen.status not in FINAL


def parked(turn: Turn, branch: Branch, step: Step, cancellable: bool) -> Parked:
    detail = Detail(
        reason=(
            f"An attempt of {step} passed its timeout and is still running, so it could yet take "
            "effect. The run goes on once that has ended. To go on without it, cancel the run "
            f"{step.overrun!r}."
        ),
        waiting_for=f"the end of an attempt of {step}",
        failing_since=step.failing_since,
    )
    until = after(turn.now(), _LOOK_AGAIN)
    return branch.parked(turn, Status.RETRYING, until, detail, cancellable=cancellable, reports=1)


def _watch(engine: Engine, heartbeat: LeaseKeeper, run: Run, outcome: Future[Any]) -> None:
    turn = Turn(Lease(engine, run), inline=True)
    try:
        with heartbeat.renewing(turn.lease):
            while not run.cancel and not wait([outcome], engine.policy.grace / SECOND).done:
                with engine.store.database.holding_off_forks():
                    turn.lease.refresh()
            with engine.store.database.holding_off_forks():
                turn.load()
                finish(turn)
                turn.send_wake_ups()
    except (LeaseLost, StoreError) as error:
        log.warning("An attempt that passed its timeout is no longer watched: %r.", error)
