"""Shows a run's history to people. It works without the run's code, and on newer formats."""

from collections import Counter, deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import partial
from typing import Any, NamedTuple, overload

from skipper_engine.client.views import shown_arguments, shown_result, shown_time
from skipper_engine.clock import to_datetime
from skipper_engine.codec import blob, failures
from skipper_engine.codec.failures import Failure
from skipper_engine.codec.values import event_for_display, for_display
from skipper_engine.definitions.action import ACTIONS
from skipper_engine.definitions.workflow import WORKFLOWS
from skipper_engine.errors import CodecError
from skipper_engine.history import records
from skipper_engine.history.documents import CancelNotice, Repair, SignalBody, Start
from skipper_engine.history.log import History
from skipper_engine.history.records import Attempt, StepOutcome, Wait
from skipper_engine.history.steps import (
    FAILURES,
    RAISED,
    SUCCEEDED,
    Step,
    branch_of,
    is_inquiry,
    scope_spawned_by,
)
from skipper_engine.runs.reading import signal_outcome, signature_of
from skipper_engine.status import Status
from skipper_engine.steps.overruns import WORKFLOW as OVERRUN
from skipper_engine.store.rows import EVENT_MARK, InboxMessage, Run
from skipper_engine.store.store import Tables

_PAGE = 1000


@dataclass(frozen=True)
class HistoryEntry:
    """One thing that happened to a run, such as an attempt of an action, a wait or a signal."""

    # action, undo, checkpoint, middleware, child, branch, call (on a future or a handle), wait,
    # sleep, signal, event, cancel, repair, version, clear or unknown
    kind: str
    name: str | None
    outcome: str | None = None
    at: datetime | None = None
    ended_at: datetime | None = None
    # A wait's deadline, or when the next attempt is due.
    until: datetime | None = None
    attempt: int | None = None
    # A signal's number, for discard().
    signal: int | None = None
    # The name given with `named`.
    label: str | None = None
    # The id of the run that a delayed action or a child workflow is. For an undo, the child
    # workflow whose work it undoes.
    child: str | None = None
    arguments: Mapping[str, Any] = field(default_factory=dict)
    result: Any = None
    error: Failure | None = None
    # Who made the repair or sent the signal, if the handle was told.
    by: str | None = None
    # The run is ending, and makes this action again only to learn whether it had its effect.
    is_inquiry: bool = False
    # The branch that it happened in. "2.1" is the first that the method's second one has spawned.
    branch: str | None = None


class _Line(NamedTuple):
    at: int | None
    entry: Callable[[], HistoryEntry]
    # A cancel is shown before the first of these.
    follows_a_cancel: bool = False


class Timeline(Sequence[HistoryEntry]):
    """The entries of a run's present generation, in order. Unapplied signals come last.

    Values are only decoded for the entries that are asked for.
    """

    def __init__(self, store: Tables, run: Run) -> None:
        self._lines = list(_lines(History(store.runs.segments(run), run.history), store, run))
        if run.cancel:
            # An overrun's run completes when it is cancelled, which is all that the cancel asks.
            is_late = Status.COMPLETED in (run.status, run.ending) and run.workflow != OVERRUN
            cancel = partial(_cancel, run.cancel, is_late)
            self._insert(_Line(None, cancel), lambda line: line.follows_a_cancel)
        since = Start.read(run.start).at if run.generation else 0
        for repair in sorted(map(Repair.read, store.runs.repairs(run)), key=lambda r: r.at):
            if repair.at >= since:
                self._add_repair(repair)

    def __len__(self) -> int:
        return len(self._lines)

    @overload
    def __getitem__(self, index: int) -> HistoryEntry: ...

    @overload
    def __getitem__(self, index: slice) -> list[HistoryEntry]: ...

    def __getitem__(self, index: int | slice) -> HistoryEntry | list[HistoryEntry]:
        if isinstance(index, slice):
            return [line.entry() for line in self._lines[index]]
        return self._lines[index].entry()

    def _add_repair(self, repair: Repair) -> None:
        at = to_datetime(repair.at)
        entry = HistoryEntry("repair", repair.name, at=at, arguments=repair.options, by=repair.by)
        self._insert(_Line(repair.at, lambda: entry), lambda line: (line.at or 0) > repair.at)

    def _insert(self, new: _Line, before: Callable[[_Line], bool]) -> None:
        found = (n for n, line in enumerate(self._lines) if before(line))
        self._lines.insert(next(found, len(self._lines)), new)


def unused_signals(store: Tables, run: Run) -> list[HistoryEntry]:
    """Gives the signals and events that the run has not applied, oldest first."""
    unused = (message for message in _inbox(store, run, run.applied) if message.outcome is None)
    return [signal_entry(message, run) for message in unused]


def attempts(log: History) -> Iterator[tuple[Attempt, Callable[[], HistoryEntry]]]:
    failed: Counter[records.Key] = Counter()
    by_position = {str(step.position): step for step in log.steps.values()}
    for record in log.records:
        if isinstance(record, Attempt):
            key = records.key_of(*record[:3])
            # An undo's place begins with the position of the step that it undoes.
            is_undo = record.scope == records.UNDO
            undone = by_position.get(str(record.place).partition("/")[0]) if is_undo else None
            if record.action in (records.SPAWN, records.END):
                yield record, partial(_branch, log, record)
            else:
                yield record, partial(_attempt, record, log.steps[key], failed[key] + 1, undone)
            failed[key] += record.outcome in FAILURES
            failed[key] *= record.outcome != StepOutcome.RESET


def _lines(log: History, store: Tables, run: Run) -> Iterator[_Line]:
    inbox = _inbox(store, run, (Start.read(run.start).applied or 0) if run.generation else 0)
    messages = deque((m.seq, _Line(m.sent_at, partial(signal_entry, m, run))) for m in inbox)
    calls, was_cancelled = (entry for _, entry in attempts(log)), False
    for record in log.records:
        match record:
            case records.Switch(kind=records.SwitchKind.RESUME) if _is_the_runs(record.value):
                was_cancelled = True
            case Attempt():
                is_after_cancel = (
                    was_cancelled or _is_the_runs_cancel(record) or record.scope == records.UNDO
                )
                yield _Line(record.began, next(calls), is_after_cancel)
            case Wait() if log.steps[records.key_of(*record[:3])].last is not record:
                continue
            # Waits for children, and a machine's own, are only marks for replay.
            case Wait() if record.action != records.AWAIT and not record.scope.endswith(".w"):
                is_after_cancel = _is_the_runs_cancel(record)
                yield _Line(record.began, partial(_wait, record), is_after_cancel)
            case records.Version():
                entry = partial(HistoryEntry, "version", record.change, result=record.value)
                yield _Line(None, entry)
            case records.Cleared():
                entry = partial(HistoryEntry, "clear", None, at=to_datetime(record.at))
                yield _Line(record.at, entry)
            case records.Unknown():
                yield _Line(None, partial(HistoryEntry, "unknown", record.kind))
            case records.Interjection() | records.Switch() if record.signal:
                found = next((one for one in messages if one[0] == record.signal), None)
                if found:
                    messages.remove(found)
                    yield found[1]
        if isinstance(record, Wait | records.Note):
            while messages and messages[0][0] <= (record.applied or 0):
                yield messages.popleft()[1]
    yield from (line._replace(follows_a_cancel=True) for _, line in messages)


def _is_the_runs_cancel(record: Attempt | Wait) -> bool:
    return record.outcome == StepOutcome.CANCELLED and _is_the_runs(record.value)


def _is_the_runs(cancellation: bytes | None) -> bool:
    """A cancel of one branch alone has a third item, and a branch's end stores none."""
    return cancellation is not None and len(for_display(cancellation, blob.unpack)) == 2


def _inbox(store: Tables, run: Run, after: int) -> Iterator[InboxMessage]:
    while after < run.inbox and (page := store.inboxes.read(run.uid, after, _PAGE)):
        yield from page
        after = page[-1].seq


def _attempt(record: Attempt, step: Step, number: int, undone: Step | None) -> HistoryEntry:
    action = ACTIONS.get(record.action)
    signature = action.signature if action else None
    given = record.place if type(record.place) is str else None
    if is_inquiry(step.key):
        kind, name, label = "action", record.action, None
    elif record.scope == records.UNDO:
        kind, name, label = "undo", record.action.removeprefix(records.START), None
    elif record.action in (records.CHECKPOINT, records.MIDDLEWARE):
        kind, name, label = record.action.removeprefix("#"), str(given), None
    elif record.action.startswith(records.START):
        kind, name, label = "child", record.action.removeprefix(records.START), None
        signature = signature_of(name)
    elif record.action.startswith("#"):
        kind, name, label = "call", record.action.removeprefix("#"), None
    else:
        kind, name, label = "action", record.action, given
    arguments = shown_arguments(record.arguments or step.arguments, signature)
    if undone and not undone.is_workflow:
        # An undo gets its action's arguments, and only they tell two refunds apart.
        original = ACTIONS.get(undone.last.action)
        arguments = shown_arguments(undone.arguments, original.signature if original else None)
    ran = record.outcome in FAILURES or record.outcome in (StepOutcome.OK, StepOutcome.LOST)
    return HistoryEntry(
        kind,
        name,
        "failed" if record.outcome in RAISED else StepOutcome(record.outcome).name.lower(),
        to_datetime(record.began),
        to_datetime(record.ended),
        shown_time(record.until),
        attempt=number if ran and not step.child else None,
        label=label,
        child=step.child or (undone.child if undone and undone.is_workflow else None),
        arguments=arguments,
        result=shown_result(record.value, signature) if record.outcome in SUCCEEDED else None,
        error=failures.summary(record.value or b"") if record.outcome in FAILURES else None,
        is_inquiry=is_inquiry(step.key),
        branch=branch_of(record.scope),
    )


def _branch(log: History, record: Attempt) -> HistoryEntry:
    """The start or the end of a branch."""
    spawn, outcome = records.key_of(*record[:3]), StepOutcome(record.outcome).name.lower()
    if record.action == records.END:
        scope, _, ordinal = record.scope.rpartition(records.BRANCH_MARK)
        spawn = records.key_of(scope, records.SPAWN, int(ordinal))
    elif record.outcome == StepOutcome.OK:
        outcome = "started"
    return HistoryEntry(
        "branch",
        shown_arguments(log.steps[spawn].arguments, None).get("function"),
        outcome,
        to_datetime(record.began),
        error=failures.summary(record.value or b"") if record.outcome in FAILURES else None,
        branch=branch_of(scope_spawned_by(spawn)),
    )


def _cancel(stored: bytes, is_too_late: bool) -> HistoryEntry:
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
    arguments, by = {}, None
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
        outcome.outcome,
        to_datetime(message.sent_at),
        signal=message.seq,
        arguments=arguments,
        result=result,
        error=error,
        by=by,
    )
