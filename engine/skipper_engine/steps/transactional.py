"""An attempt whose writes to the app's tables commit together with its checkpoint."""

from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

from skipper_engine.clock import Overdue
from skipper_engine.codec import failures
from skipper_engine.definitions.policies import Again
from skipper_engine.errors import RetryableError, SkipperError, StoreError, StoreUnavailable
from skipper_engine.history.records import Attempt, StepOutcome
from skipper_engine.host.action_context import InAction
from skipper_engine.logs import log
from skipper_engine.store import conflicts, outages
from skipper_engine.store.rows import Columns, Write
from skipper_engine.turn.halts import LeaseLost
from skipper_engine.turn.output import ActionOutput
from skipper_engine.turn.turn import Turn

_OVERTAKEN = "The run's row changed under the action's snapshot. The next attempt locks it first."


class RolledBack(Again):
    """The database undid the attempt, so it is tried until it gets through, whatever its policy."""


def attempt(
    turn: Turn,
    inside: InAction,
    output: ActionOutput,
    fn: Callable[[], Any],
    timeout: int | None,
    record_of: Callable[[Any], Attempt],
) -> None:
    """Either the record is saved and the writes are made, or this raises and neither is."""
    engine, began, was_overtaken = turn.engine, turn.now(), _was_overtaken(turn)
    writing = committing = False
    try:
        with (
            ExitStack() as lending,
            engine.environment.around_action(),
            engine.environment.transaction(engine) as shared,
        ):
            lending.enter_context(inside.writing_in(shared))
            # Under snapshot isolation each heartbeat and signal dooms a long action, which would
            # then never get through. The lock holds up senders, so it is only taken where needed.
            if was_overtaken or not engine.store.database.dialect.has_row_locks:
                shared.lock(turn.run)
            record = record_of(fn())
            shared.prepare()
            if timeout and turn.now() - began > timeout:
                raise Overdue
            feed = output.before_its_commit()
            packed, writing = turn.history.packed_with(record), True
            columns: Columns = {"history": packed.tail, "updated_at": turn.now()}
            write = Write(columns, packed.segments, feed=feed)
            if not shared.runs.write_with_an_action(turn.run, write):
                raise LeaseLost
            engine.faults.before_action_commit(inside)
            committing = True
    except Exception as error:
        cause = error.error if isinstance(error, Again) else error
        if committing and turn.lease.refresh().revision > turn.run.revision:
            log.warning("Run %r: an action committed, and then: %s", turn.run.id, _bare(error))
        elif conflicts.is_conflict(error) and not (writing and outages.is_lock_timeout(cause)):
            is_overtaken = was_overtaken or (writing and not committing)
            raise RolledBack(RetryableError(_OVERTAKEN) if is_overtaken else cause) from error
        elif _is_an_outage(cause) and not (committing and _is_unanswered(cause)):
            # The checkpoint's own error would quote the history.
            raise RolledBack(_bare(cause) if writing else cause) from error
        elif writing and not _is_a_refusal(error):
            # The commit may yet take effect. The next turn will read whether it did.
            kind = StoreUnavailable if _is_an_outage(cause) else StoreError
            raise kind(f"A transactional action's commit failed: {_bare(error)}") from error
        else:
            raise
    turn.run.note_write(write)
    try:
        turn.record(record)
    finally:  # after a time limit here, the record must not be written a second time
        turn.note_saved(packed)


def _is_an_outage(error: Exception) -> bool:
    return isinstance(error, StoreUnavailable) or outages.is_outage(error)


def _is_unanswered(error: Exception) -> bool:
    is_lost = outages.is_connection_lost(error) or conflicts.is_disconnect(error)
    return is_lost or isinstance(error, StoreError)


def _was_overtaken(turn: Turn) -> bool:
    last = turn.history.records[-1] if turn.history.records else None
    if not isinstance(last, Attempt) or last.outcome != StepOutcome.RETRY:
        return False
    return failures.summary(last.value or b"").message == _OVERTAKEN


def _is_a_refusal(error: Exception) -> bool:
    return isinstance(error, LeaseLost | SkipperError) or conflicts.is_violation(error)


def _bare(error: Exception) -> Exception:
    """The driver's words only: SQLAlchemy's would quote the statement, and so the history."""
    error = error.error if isinstance(error, Again) else error
    return getattr(error, "orig", None) or error
