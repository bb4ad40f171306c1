"""Describes a run to people. It works without the run's code, and on newer formats."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from typing import TYPE_CHECKING, Any, Self

from skipper_engine.clock import to_datetime
from skipper_engine.codec import blob, failures
from skipper_engine.codec.failures import Failure
from skipper_engine.codec.signatures import Signature
from skipper_engine.codec.values import for_display
from skipper_engine.definitions.workflow import WORKFLOWS
from skipper_engine.errors import CodecError, DefinitionError
from skipper_engine.history.documents import CancelNotice, Detail, FeedValue, Start, State
from skipper_engine.history.lineage import Lineage
from skipper_engine.machine.position import Position
from skipper_engine.runs.reading import detail_of, signature_of, step_of
from skipper_engine.status import FINAL, Status
from skipper_engine.store.rows import HELD, LIMITED, Run
from skipper_engine.turn.output import PROGRESS

_MAY_BE_LARGE = ("state", "input", "result", "tags", "schedule", "previous", "rerun_of", "deadline")


@dataclass(frozen=True)
class PendingCancel:
    """A cancel that was accepted for a run that has yet to end, as in `RunInfo.pending_cancel`.

    Attributes:
        reason: The text that was given to `cancel`.
        at: When it was asked for.
        compensate: Whether the run's actions are to be undone.
        force: Whether it goes straight to the undos, without waiting for any action's outcome.
    """

    reason: str
    at: datetime
    compensate: bool
    force: bool


@dataclass(frozen=True)
class RunInfo:
    """A description of one run when it was read, from `handle.describe()` or `skipper.runs()`.

    Times are in UTC. An attribute that doesn't apply to the run is None.

    Attributes:
        id: The run's id.
        workflow: The name of its workflow.
        queue: The Celery queue whose workers run it.
        parent: The id of the run that started it as a child or a delayed action.
        status: Where it stands.
        state: For a state machine, the name of its state.
        reason: Why it is held up or has ended, in words. For a blocked run it includes the remedy.
        waiting_for: What it waits for, in words.
        wake_at: When it is next due by itself, as at the end of a sleep.
        action: The name of the action that it is blocked at, or is retrying.
        signal: The number of the signal that it is blocked at, for `handle.discard()`.
        step: The name of the stuck call. Pass it to `handle.retry()` or `handle.resolve()`, so that
            they repair only that call.
        retrying_since: When the action that it is retrying first failed.
        blocked_by: The id of a blocked child, if only that holds up this run.
        input: The arguments that it was started with, by name.
        result: What the workflow returned, once the run has completed.
        error: The error that has failed it, blocked it, or made it retry.
        tags: The tags that it was started with.
        generation: How many times it has called `continue_as_new`.
        created_at: When it was stored.
        updated_at: When it last changed.
        finished_at: When it ended.
        schedule: The id of the schedule that started it.
        previous: If it has restarted an ended id, the id that the earlier run now has.
        rerun_of: If it is a rerun, the id of the run that it goes on from.
        deadline: When its timeout passes.
        progress: The latest value that any of its actions has given to `sk.progress`.
        pending_cancel: A cancel that was accepted, until the run has ended.
        limit: The name of the limit that it waits for.
        priority: Its priority, from -100 to 100.
        rerun: If it has been rerun, the id of the new run.
        ending: The status that it is to end with, while its undos or `on_finished` are under way.
    """

    id: str
    workflow: str
    queue: str
    parent: str | None
    status: Status
    state: str | None
    reason: str | None
    waiting_for: str | None
    wake_at: datetime | None
    action: str | None
    signal: int | None
    step: str | None
    retrying_since: datetime | None
    blocked_by: str | None
    input: Mapping[str, Any] | None
    result: Any
    error: Failure | None
    tags: Mapping[str, str]
    generation: int
    created_at: datetime
    updated_at: datetime
    finished_at: datetime | None
    schedule: str | None
    previous: str | None
    rerun_of: str | None
    deadline: datetime | None
    progress: Any = None
    pending_cancel: PendingCancel | None = None
    limit: str | None = None
    priority: int = 0
    rerun: str | None = None
    ending: Status | None = None

    def completed_by(self, load: Callable[[], "RunInfo"]) -> Self:
        """Leaves the attributes that may be large to `load`, which their first use calls."""
        for name in _MAY_BE_LARGE:
            del vars(self)[name]
        vars(self)["_load"] = load
        return self

    def __getstate__(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.__dataclass_fields__}

    if not TYPE_CHECKING:  # or type checkers would accept any attribute

        def __getattr__(self, name):
            if name not in _MAY_BE_LARGE:
                raise AttributeError(f"RunInfo has no attribute {name!r}")
            whole = self._load()
            vars(self).update({large: getattr(whole, large) for large in _MAY_BE_LARGE})
            return getattr(whole, name)


def shown_detail(run: Run) -> Detail:
    if run.leased and run.status != Status.BLOCKED:
        return Detail()  # it tells why the run last stopped, and the run has gone on since
    try:
        return detail_of(run)
    except CodecError as error:
        return Detail(reason=str(error))


def describe(run: Run) -> RunInfo:
    detail = shown_detail(run)
    try:
        start: Start | None = Start.read(run.start)
        lineage = start and Lineage.in_(start)
    except CodecError:
        start = lineage = None
    signature = signature_of(run.workflow)
    is_debounced = start and start.debounced_since and not run.epoch
    return RunInfo(
        id=run.id,
        workflow=run.workflow,
        queue=run.queue,
        parent=run.parent_id,
        status=Status(run.status),
        state=_state(run),
        reason=detail.reason,
        waiting_for="its starts to pause" if is_debounced else detail.waiting_for,
        wake_at=None if run.leased or run.action in (HELD, LIMITED) else shown_time(run.due_at),
        action=run.action if detail.step is not None or detail.child else None,
        signal=detail.signal,
        step=step_of(run, detail),
        retrying_since=shown_time(detail.failing_since),
        blocked_by=detail.child,
        input=shown_arguments(start.input, signature) if start else None,
        result=shown_result(detail.result, signature),
        error=failures.summary(detail.error) if detail.error else None,
        tags=start.tags if start else {},
        generation=run.generation,
        created_at=to_datetime(run.created_at),
        updated_at=to_datetime(run.updated_at),
        finished_at=to_datetime(run.updated_at) if run.status in FINAL else None,
        progress=run.progress and for_display(run.progress, _decode_progress),
        pending_cancel=_pending_cancel(run),
        limit=detail.limit,
        priority=run.priority or 0,
        schedule=start.schedule if start else None,
        previous=start.previous if start else None,
        rerun_of=lineage.of if lineage else None,
        deadline=shown_time(start.deadline) if start else None,
        rerun=run.rerun,
        ending=Status(run.ending) if run.ending else None,
    )


def _decode_progress(stored: bytes) -> Any:
    return for_display(FeedValue.read(stored).value, PROGRESS.decode)


def _pending_cancel(run: Run) -> PendingCancel | None:
    if run.cancel and run.status not in FINAL:
        with suppress(CodecError):  # the run blocks, and says so
            notice = CancelNotice.read(run.cancel)
            at = to_datetime(notice.at)
            return PendingCancel(notice.reason, at, notice.compensate, notice.force)
    return None


def fields(run: Run) -> dict[str, Any]:
    """Gives the run's state fields as they were last saved."""
    stored = Start.read(run.start).fields | (State.read(run.state).fields if run.state else {})
    definition = WORKFLOWS.get(run.workflow)
    codecs = definition.codecs if definition else {}
    with suppress(DefinitionError):
        names = definition.stored_names(stored) if definition else {}
        renamed = {old: name for name, old in names.items()}
        stored = {renamed.get(name, name): value for name, value in stored.items()}
    return {
        name: for_display(value, codecs[name].decode if name in codecs else None)
        for name, value in stored.items()
        if name.isidentifier()  # a machine's position is kept among them
    }


def _state(run: Run) -> str | None:
    name, definition = None, WORKFLOWS.get(run.workflow)
    with suppress(CodecError):
        if position := Position.saved_in(run.state):
            name = position.state
            name = definition.state_name(name) if definition else name
    return name


def shown_arguments(stored: bytes | None, signature: Signature | None) -> Any:
    decode = (lambda data: dict(signature.decode(data).arguments)) if signature else None
    return for_display(stored or blob.pack({}), decode)


def shown_result(stored: bytes | None, signature: Signature | None) -> Any:
    return for_display(stored, signature.result.decode if signature else None) if stored else None


def shown_time(at: int | None) -> datetime | None:
    return None if at is None else to_datetime(at)
