"""Giving back the run of a turn that was cut short.

After an interruption the lease counts as lost. Trouble in the database, or a row that a caller
holds, is not the run's fault and doesn't count. A thread then keeps what the turn could not write,
and writes it as soon as it can. So no action repeats, and the worker is free meanwhile.
"""

from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from skipper_engine import limits
from skipper_engine.clock import SECOND
from skipper_engine.codec import failures
from skipper_engine.errors import RowHeld, StoreError, StoreUnavailable
from skipper_engine.history.documents import Detail
from skipper_engine.logs import log
from skipper_engine.status import Status
from skipper_engine.store.lock_waits import impatient
from skipper_engine.store.rows import BRIEF_STALLS, Columns, Write
from skipper_engine.turn.lease import Lease
from skipper_engine.turn.turn import Transition, Turn

_FIRST_PAUSE = SECOND // 20


class Handover(NamedTuple):
    """What a thread, or another process, is to write for a turn."""

    # The columns for a release that saves nothing, and a write that also saves what is unsaved.
    columns: Columns
    write: Write | None
    leaves_an_action_in_flight: bool


@dataclass
class _GiveBack(Transition):
    columns: Columns
    goes_on = True

    def write(self, turn: Turn) -> Write:
        return Write(self.columns | {"leased": False})


def abandon(turn: Turn, error: BaseException) -> None:
    """Give the run back at once after an interruption. If even that fails, its lease runs out."""
    engine, run, now = turn.engine, turn.run, turn.now()
    failure = failures.in_words(error)
    expected = not isinstance(error, Exception) or isinstance(error, StoreError)
    trace = None if expected or engine.interrupts.caused(error) else error
    log.warning("Run %r was interrupted by %s.", run.id, failure, exc_info=trace)
    # Ever later, so that a short spell of trouble doesn't use up all of the run's tries.
    due_at = now + (2 ** min(run.lost, limits.LOST_LEASES) - 1) * SECOND
    sent_at = now if engine.waker.takes(due_at) else None
    columns: Columns = {"due_at": due_at, "sent_at": sent_at, "updated_at": now}
    if run.status != Status.BLOCKED:  # a blocked run keeps its reason
        detail = Detail(reason=f"It was interrupted by {failure}.", error=failures.encode(error))
        columns |= {"detail": detail.seal(), "action": None}
    if engine.faults.before_abandon(run):
        columns = {"due_at": now, "sent_at": None}
    with suppress(StoreError), impatient():
        if engine.store.runs.abandon(run, columns) and columns["sent_at"]:
            turn.send_later(run.wake_up()._replace(due_at=due_at))


def give_back(turn: Turn, error: StoreUnavailable) -> None:
    """Have the run given back as soon as the database takes a write."""
    run, now, saves = turn.run, turn.now(), turn.was_committing
    is_first = not (run.stalls or isinstance(error, RowHeld))
    message = "Run %r is set aside until the database takes its write. %s"
    (log.warning if is_first else log.info)(message, run.id, error)
    stalls = 0 if saves and turn.has_progressed else min(run.stalls, BRIEF_STALLS - 1)
    due_at = now + min(SECOND // 2 << stalls, turn.engine.policy.grace)
    columns: Columns = {"due_at": due_at, "sent_at": None, "claimed_at": None, "updated_at": now}
    columns["stalls"] = stalls + 1
    if run.status != Status.BLOCKED:
        detail = Detail(reason=f"It goes on by itself. {error}")
        columns |= {"detail": detail.seal(), "action": None, "timing": None}
    in_flight = turn.in_flight.note_handover(loses_records=not saves and turn.history.unsaved > 0)
    for id in turn.new_children:
        turn.revise_child(id, sent_at=None)  # the sweeper sends them, as it does this run
    write = turn.prepare(_GiveBack(columns))[0] if saves else None
    keep(turn.lease, Handover(columns, write, in_flight))


def keep(lease: Lease, handover: Handover) -> None:
    heartbeat = lease.engine.heartbeat
    if heartbeat is None or not heartbeat.in_background(lease, handover, _insist):
        with suppress(StoreError):  # then its lease runs out
            _write(lease, handover)


def _insist(lease: Lease, handover: Handover) -> None:
    engine, pause = lease.engine, _FIRST_PAUSE
    while True:
        try:
            with engine.store.database.holding_off_forks():
                return _write(lease, handover)
        except StoreUnavailable:
            engine.clock.sleep(pause)
            # Several tries to a grace period, so that this gets in ahead of a takeover.
            pause = min(2 * pause, engine.policy.grace // 4)
        except StoreError as error:
            return log.warning("Run %r was not given back. %s", lease.run.id, error)


def _write(lease: Lease, handover: Handover) -> None:
    """Both writes are fenced, so they do nothing if the run has a new owner."""
    runs, run = lease.engine.store.runs, lease.run
    with impatient():
        runs.refuse_if_held(run.id)
        # The write that failed may have taken effect, and left only the lease to give up.
        if not (handover.write and runs.write(run, handover.write, if_no_news=False)):
            runs.release(run, handover.columns, handover.leaves_an_action_in_flight)
