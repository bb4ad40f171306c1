"""Turns records and signals into entries for people. It needs no code, and takes newer formats."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Any

from skipper_engine.client.history_index import HistoryIndex
from skipper_engine.client.views import shown_arguments, shown_result, shown_time
from skipper_engine.clock import to_datetime
from skipper_engine.codec import failures
from skipper_engine.codec.failures import Failure
from skipper_engine.codec.values import event_for_display
from skipper_engine.definitions.workflow import WORKFLOWS
from skipper_engine.errors import CodecError
from skipper_engine.history import records
from skipper_engine.history.documents import CancelNotice, SignalBody
from skipper_engine.history.records import Attempt, Doubt, StepOutcome, Wait
from skipper_engine.history.steps import (
    FAILURES,
    RAISED,
    SUCCEEDED,
    branch_of,
    is_inquiry,
    scope_spawned_by,
    was_cancelled,
)
from skipper_engine.runs.reading import signal_outcome, signature_of, step_name
from skipper_engine.store.rows import DELAYED, EVENT_MARK, InboxMessage, Run
from skipper_engine.store.store import Tables

_PAGE = 1000


@dataclass(frozen=True)
class HistoryEntry:
    """One thing that happened to a run, such as an attempt of an action, a wait or a signal.

    `handle.history()` returns these. An attribute that doesn't apply to the kind is None or empty.

    Attributes:
        kind: `action`, `undo`, `checkpoint`, `middleware`, `child`, `branch`, `call` (on a future
            or a handle), `wait`, `sleep`, `signal`, `event`, `cancel`, `repair`, `version`, `clear`
            (for `clear_compensations`) or `unknown`.
        name: The name of the action, signal, wait and so on. For a cancel, it is the reason.
        outcome: How it went. For a call, that is a word such as `ok`, `failed`, `retry`, `stuck`,
            `lost` or `resolved`. For a wait, it is one such as `open`, `met` or `elapsed`, and for
            a signal one such as `pending`, `applied` or `rejected`.
        at: When it began, or was sent.
        ended_at: When it ended.
        until: A wait's deadline, or when the next attempt is due.
        attempt: The number of the attempt, from 1.
        signal: The number of a signal or an event, for `handle.discard()`.
        label: The name that the call was given with `Action.named`.
        child: The id of the run of a delayed action or a child workflow. For an undo, it is that of
            the child workflow whose work is undone.
        arguments: The arguments of the call or the signal, by name.
        result: What the call or the signal's handler returned.
        error: What it raised.
        by: Who made the repair or sent the signal, if that was given with `handle.by()`.
        is_inquiry: Whether the run was ending, and made this call again only to learn whether it
            had had its effect.
        branch: The branch that it happened in. `"2.1"` is the first that branch 2 has spawned.
        step: The name of its step, such as `"charge@1"`, for `handle.rerun(from_step=...)`.
        undoes: For an undo, the name of the step that it reverses.
        in_doubt: Whether the attempt gave no result, but may have had its effect all the same.
    """

    kind: str
    name: str | None
    outcome: str | None = None
    at: datetime | None = None
    ended_at: datetime | None = None
    until: datetime | None = None
    attempt: int | None = None
    signal: int | None = None
    label: str | None = None
    child: str | None = None
    arguments: Mapping[str, Any] = field(default_factory=dict)
    result: Any = None
    error: Failure | None = None
    by: str | None = None
    is_inquiry: bool = False
    branch: str | None = None
    step: str | None = None
    undoes: str | None = None
    in_doubt: bool = False


def record_entry(history: HistoryIndex, index: int, run: Run) -> HistoryEntry:
    match record := history[index]:
        case Attempt() | Wait():
            entry = (
                _wait(record) if isinstance(record, Wait) else _call(history, index, run, record)
            )
            name = step_name(run, record.action, history.positions[history.steps[index]])
            return replace(entry, step=name)
        case records.Version():
            return HistoryEntry("version", record.change, result=record.value)
        case records.Cleared():
            return HistoryEntry("clear", None, at=to_datetime(record.at))
    return HistoryEntry("unknown", str(record[0]))


def messages_after(store: Tables, run: Run, after: int) -> Iterator[InboxMessage]:
    while after < run.inbox and (page := store.inboxes.read(run.uid, after, _PAGE)):
        yield from page
        after = page[-1].seq


def _call(history: HistoryIndex, index: int, run: Run, record: Attempt) -> HistoryEntry:
    if record.action in (records.SPAWN, records.END):
        return _branch(history, index, record)
    kind, name, label = _named(record)
    signature = signature_of(name if kind == "child" else DELAYED + record.action)
    own = history.defining(history.steps[index], index) or record
    ran = record.outcome in FAILURES or record.outcome in (StepOutcome.OK, StepOutcome.LOST)
    entry = HistoryEntry(
        kind,
        name,
        _outcome(record),
        to_datetime(record.began),
        to_datetime(record.ended),
        shown_time(record.until),
        attempt=history.attempt_number(index) if ran and not own.child else None,
        label=label,
        child=own.child,
        arguments=shown_arguments(own.arguments, signature),
        result=shown_result(record.value, signature) if record.outcome in SUCCEEDED else None,
        error=failures.summary(record.value or b"") if record.outcome in FAILURES else None,
        is_inquiry=is_inquiry(records.key_of(*record[:3])),
        branch=branch_of(record.scope),
        in_doubt=record.doubt == Doubt.LOST_REPLY or record.outcome == StepOutcome.LOST,
    )
    return (
        _with_its_original(history, index, run, entry, record)
        if record.scope == records.UNDO
        else entry
    )


def _with_its_original(
    history: HistoryIndex, index: int, run: Run, entry: HistoryEntry, undo: Attempt
) -> HistoryEntry:
    """An undo's place begins with the position of the step that it undoes."""
    position = str(undo.place).partition("/")[0]
    is_known = position.isdecimal() and int(position) < len(history.in_order)
    if not (original := is_known and history.defining(history.in_order[int(position)], index)):
        return entry
    entry = replace(entry, undoes=step_name(run, original.action, int(position)))
    if original.action.startswith(records.START):
        return replace(entry, child=original.child)
    # An undo gets its action's arguments, and only they tell two refunds apart.
    signature = signature_of(DELAYED + original.action)
    return replace(entry, arguments=shown_arguments(original.arguments, signature))


def _named(record: Attempt) -> tuple[str, str, str | None]:
    """Gives its kind, its name and its label."""
    given = record.place if type(record.place) is str else None
    if is_inquiry(records.key_of(*record[:3])):
        return "action", record.action, None
    if record.scope == records.UNDO:
        return "undo", record.action.removeprefix(records.START), None
    if record.action in (records.CHECKPOINT, records.MIDDLEWARE):
        return record.action.removeprefix("#"), str(given), None
    if record.action.startswith(records.START):
        return "child", record.action.removeprefix(records.START), None
    if record.action.startswith("#"):
        return "call", record.action.removeprefix("#"), None
    return "action", record.action, given


def _outcome(record: Attempt) -> str:
    if was_cancelled(record):
        return "cancelled"
    return "failed" if record.outcome in RAISED else StepOutcome(record.outcome).name.lower()


def _branch(history: HistoryIndex, index: int, record: Attempt) -> HistoryEntry:
    """The start or the end of a branch."""
    spawn, outcome = records.key_of(*record[:3]), StepOutcome(record.outcome).name.lower()
    if record.action == records.END:
        scope, _, ordinal = record.scope.rpartition(records.BRANCH_MARK)
        spawn = records.key_of(scope, records.SPAWN, int(ordinal))
    elif record.outcome == StepOutcome.OK:
        outcome = "started"
    start = history.defining(history.step_with(spawn), index) or record
    return HistoryEntry(
        "branch",
        shown_arguments(start.arguments, None).get("function"),
        outcome,
        to_datetime(record.began),
        error=failures.summary(record.value or b"") if record.outcome in FAILURES else None,
        branch=branch_of(scope_spawned_by(spawn)),
    )


def cancel_entry(stored: bytes, is_too_late: bool) -> HistoryEntry:
    try:
        notice = CancelNotice.read(stored)
    except CodecError as damage:
        return HistoryEntry("cancel", None, error=failures.describe(damage))
    return HistoryEntry(
        "cancel", notice.reason, "too late" if is_too_late else None, to_datetime(notice.at)
    )


def _wait(record: Wait) -> HistoryEntry:
    return HistoryEntry(
        "sleep" if record.sleep else "wait",
        record.place if type(record.place) is str else None,
        StepOutcome(record.outcome).name.lower(),
        to_datetime(record.began),
        None if record.outcome == StepOutcome.OPEN else to_datetime(record.ended),
        shown_time(record.until),
        branch=branch_of(record.scope),
    )


def signal_entry(message: InboxMessage, run: Run) -> HistoryEntry:
    definition = WORKFLOWS.get(run.workflow)
    signature = definition.signals.get(message.name) if definition else None
    outcome = signal_outcome(message, run)
    error = failures.summary(outcome.error) if outcome.error else None
    name, result = message.name.removeprefix(EVENT_MARK), shown_result(outcome.value, signature)
    arguments, by, is_taken = {}, None, message.seq <= run.applied
    try:
        body = SignalBody.read(message.body)
        by = body.by
        if message.is_event:
            arguments = event_for_display(name, body.arguments)
        else:
            arguments = shown_arguments(body.arguments, signature)
        if message.is_event and definition:
            name, arguments = definition.read_event(name, body.arguments)
            result = outcome.value and definition.read_event_result(outcome.value)
    except CodecError as damage:
        error = failures.describe(damage)
    return HistoryEntry(
        "event" if message.is_event else "signal",
        name,
        # An event's outcome is stored once its hooks are through.
        "applying" if outcome.outcome == "pending" and is_taken else outcome.outcome,
        to_datetime(message.sent_at),
        signal=message.seq,
        arguments=arguments,
        result=result,
        error=error,
        by=by,
    )
