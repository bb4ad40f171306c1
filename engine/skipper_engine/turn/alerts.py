"""Telling people, through the log, of what they would otherwise never hear about."""

import logging
import re
from contextlib import suppress

from skipper_engine.clock import SECOND, roughly
from skipper_engine.codec import failures
from skipper_engine.codec.credentials import redact
from skipper_engine.errors import CodecError, RunBlocked
from skipper_engine.history.documents import Detail, Start
from skipper_engine.history.records import Attempt, Ending, Wait
from skipper_engine.history.steps import Step
from skipper_engine.logs import log
from skipper_engine.status import Status
from skipper_engine.store.rows import Run
from skipper_engine.turn.halts import Block
from skipper_engine.turn.turn import Turn

# A reason may quote a time, an address or a random id, and still have the same cause.
_NUMBERS = re.compile(r"[0-9a-f]*[0-9][0-9a-f]*|\b[a-f]{4}\b")
_NAMED = 10
_LONG = 600 * SECOND


def blocked(turn: Turn, block: Block, old_status: str, old_detail: bytes | None) -> None:
    """Log a block as an error, unless it repeats the last one or is that of a stuck child."""
    message, run = "Run %r of %s is %s. %s", turn.run
    facts = (run.id, run.workflow, block.status, block.detail.reason)
    is_known = old_status == Status.BLOCKED and _is_repeat(block, old_detail)
    if block.status != Status.BLOCKED or block.awaited or is_known:
        log.log(logging.DEBUG if run.stalls > 1 else logging.WARNING, message, *facts)
    else:
        error = _revived(turn, block.detail.error) or RunBlocked(block.detail.reason)
        if block.detail.error is None and turn.error_origin and turn.error_origin.stored is None:
            error = error.with_traceback(turn.error_origin.trace)
        log.error(message, *facts, exc_info=error)


def retrying(turn: Turn, step: Step, previous: Attempt | Wait | None) -> None:
    """Warn once, with the attempt that shows that this is no passing fault."""
    since, ended = step.failing_since, previous.ended if previous else 0
    if max(ended, since) < since + _LONG <= step.last.ended:
        failure = failures.summary(step.error or b"")
        facts = (turn.run.id, step, roughly(turn.now() - since), failure)
        log.warning("Run %r has been retrying %s for %s, and goes on. The last error: %s", *facts)


def failed(turn: Turn, ending: Ending) -> None:
    if ending.status == Status.FAILED:
        error = _revived(turn, turn.error_origin.stored if turn.error_origin else ending.error)
        run = turn.run
        log.error(
            "Run %r of %s failed with %s", run.id, run.workflow, ending.reason, exc_info=error
        )


def ended(turn: Turn, ending: Ending) -> None:
    if turn.run.inbox > turn.inbox.applied and (unused := turn.inbox.unused()):
        names = ", ".join(
            f"{message.label} ({message.name.lstrip('#')})" for message in unused[:_NAMED]
        )
        more = f" and {len(unused) - _NAMED:,} more" * (len(unused) > _NAMED)
        log.warning(
            "Run %r ended as %s without using %s.", turn.run.id, ending.status, names + more
        )


def unheard_failures(turn: Turn, ids: set[str], after: int, until: int | None = None) -> None:
    """Log the failures among these delayed actions, for a parent that listens no more.

    Those that fail later report themselves, as do those whose future was dropped at once.
    """
    store, patiently = turn.engine.store, turn.lease.patiently
    while ids and (page := patiently(lambda: store.children.reports(turn.run, after))):  # noqa: B023
        for child in page:
            is_due = until is None or (child.report or 0) <= until
            if is_due and child.id in ids and child.status == Status.FAILED:
                run = patiently(lambda: store.runs.get(child.id))  # noqa: B023
                if run and not Start.read(run.start).unwatched:
                    _log_unheard_failure(turn, run)
        after = page[-1].report or 0


def delayed_action_failed(turn: Turn) -> None:
    """Log that this delayed action has failed, unless its parent is still to hear of it."""
    if turn.start.unwatched or not _has_a_listener(turn):
        _log_unheard_failure(turn, turn.run)


def _has_a_listener(turn: Turn) -> bool:
    ids, get = (turn.run.id, turn.run.parent_id or ""), turn.engine.store.runs.get
    run, parent = turn.lease.patiently(lambda: [get(id) for id in ids])
    if not (run and run.report and parent):
        return False
    is_of_this_generation = parent.generation == (turn.start.generation or 0)
    return is_of_this_generation or run.report <= (Start.read(parent.start).reports or 0)


def _log_unheard_failure(turn: Turn, run: Run) -> None:
    stored = Detail.read(run.detail).error if run.detail else None
    log.error(
        "The delayed action %s of run %r failed, and nothing waits for it. It is run %r. %s",
        *(run.workflow.lstrip("#"), run.parent_id, run.id, stored and failures.summary(stored)),
        exc_info=_revived(turn, stored),
    )


def _is_repeat(block: Block, old_detail: bytes | None) -> bool:
    with suppress(CodecError):
        old = (Detail.read(old_detail).reason or "") if old_detail else ""
        return _NUMBERS.sub("", redact(str(block))) in _NUMBERS.sub("", old)
    return False


def _revived(turn: Turn, stored: bytes | None) -> BaseException | None:
    """The stored copy of the error, because that has no credentials in it."""
    if stored is None:
        return None
    try:
        error = failures.decode(stored)
        if turn.error_origin and turn.error_origin.stored == stored and turn.error_origin.trace:
            return error.with_traceback(turn.error_origin.trace)
        error.add_note(failures.summary(stored).traceback)
    except (CodecError, AttributeError, TypeError):  # a frozen class takes no note
        return None
    return error
