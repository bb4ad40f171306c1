"""Giving a run back when the database is in trouble, or a caller holds a row that it needs.

That is not the run's fault, so it counts as no lost lease. A thread keeps what the turn could not
write, and writes it as soon as it can. So no action repeats, and the worker is free meanwhile.
"""

from contextlib import suppress

from skipper_engine import forks
from skipper_engine.clock import SECOND
from skipper_engine.errors import RowHeld, StoreError, StoreUnavailable
from skipper_engine.history.documents import Detail
from skipper_engine.logs import log
from skipper_engine.store.lock_waits import impatient
from skipper_engine.turn.lease import Lease
from skipper_engine.turn.turn import Parting, Turn

_FIRST_PAUSE = SECOND // 20


def give_back(turn: Turn, error: StoreUnavailable) -> None:
    is_news = not (turn.run.stalls or isinstance(error, RowHeld))
    message = "Run %r is set aside until the database takes its write. %s"
    (log.warning if is_news else log.info)(message, turn.run.id, error)
    parting = turn.parting(Detail(reason=f"It goes on by itself. {error}"))
    keep(turn.lease, parting)


def keep(lease: Lease, parting: Parting) -> None:
    heartbeat = lease.engine.heartbeat
    if heartbeat is None or not heartbeat.in_background(lease, parting, _insist):
        with suppress(StoreError):  # then its lease runs out
            _write(lease, parting)


def _insist(lease: Lease, parting: Parting) -> None:
    engine, pause = lease.engine, _FIRST_PAUSE
    while True:
        try:
            with forks.held_off(firmly=not engine.store.database.dialect.has_row_locks):
                return _write(lease, parting)
        except StoreUnavailable:
            engine.clock.sleep(pause)
            # Several tries to a grace period, so that this gets in ahead of a takeover.
            pause = min(2 * pause, engine.policy.grace // 4)
        except StoreError as error:
            return log.warning("Run %r was not given back. %s", lease.run.id, error)


def _write(lease: Lease, parting: Parting) -> None:
    """Both writes are fenced, so they do nothing if the run has a new owner."""
    runs, run = lease.engine.store.runs, lease.run
    with impatient():
        runs.refuse_if_held(run.id)
        # The write that failed may have taken effect, and left only the lease to give up.
        if not (parting.write and runs.write(run, parting.write, if_no_news=False)):
            runs.release(run, parting.columns, parting.is_in_doubt)
