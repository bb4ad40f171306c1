"""Answers from the stored row alone: queries, results and receipts."""

from collections.abc import Callable
from hashlib import blake2b
from typing import Any, NamedTuple

from skipper_engine.codec import failures
from skipper_engine.codec.signatures import Signature
from skipper_engine.codec.values import ValueCodec
from skipper_engine.definitions.action import ACTIONS
from skipper_engine.definitions.workflow import WORKFLOWS, Definition
from skipper_engine.errors import (
    DefinitionError,
    Rejected,
    RunBlocked,
    RunCancelled,
    RunFailed,
    RunFinished,
    RunNotFound,
    SkipperError,
)
from skipper_engine.history.documents import Detail, SignalOutcome, Start, State
from skipper_engine.history.lineage import alias_in
from skipper_engine.history.records import START
from skipper_engine.status import FINAL, Status
from skipper_engine.store.inboxes import not_found
from skipper_engine.store.rows import (
    DELAYED,
    EVENT_MARK,
    Delivery,
    InboxMessage,
    Pulse,
    Run,
    RunHeader,
)
from skipper_engine.store.store import Tables


def fetch(store: Tables, id: str, workflow: str | None, with_progress: bool = False) -> Run:
    run = store.runs.get(id, with_progress)
    if run is None or workflow not in (None, run.workflow):
        raise not_found(id, workflow, run.workflow if run else None)
    return run


def header(store: Tables, id: str) -> RunHeader:
    seen = store.runs.header(id)
    if seen is None:
        raise not_found(id, None, None)
    return seen


def definition_of(run: Run) -> Definition:
    definition = WORKFLOWS.get(run.workflow)
    if definition is None:
        raise DefinitionError(
            f"Run {run.id!r} is a {run.workflow}, which this process doesn't know. "
            "Import the module that defines it."
        )
    return definition


def detail_of(run: Run) -> Detail:
    return Detail.read(run.detail) if run.detail else Detail()


def step_of(run: Run, detail: Detail) -> str | None:
    """A name for the call that the run is stuck at, which no later call of the run has."""
    if detail.child is None and detail.step is None:
        return None
    if detail.child:
        child = blake2b(detail.child.encode(), digest_size=4).hexdigest()
        return f"{run.action}@{child}.{detail.child_revision}".lstrip("#")
    return step_name(run, str(run.action), detail.step or 0)


def step_name(run: Run, action: str, position: int) -> str:
    place = f"{run.generation}.{position}" if run.generation else position
    return f"{action.removeprefix(START).lstrip('#')}@{place}"


def needs_a_person(run: Run | RunHeader | Pulse) -> bool:
    return run.status == Status.BLOCKED and run.due_at is None


def has_stopped(run: Run | Pulse) -> bool:
    """Whether there is no use in waiting for its result."""
    return run.status in FINAL or needs_a_person(run)


def query(
    run: Run,
    definition: Definition,
    method: Callable[..., Any] | str,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
) -> Any:
    name, signature = definition.method("query", method)
    signature.check(args, kwargs)
    start = Start.read(run.start)
    stored = start.fields | (State.read(run.state).fields if run.state else {})

    names = definition.stored_names(stored)

    def load(field: str) -> Any:
        return definition.codecs[field].decode(
            stored.get(names[field]) or definition.initial(field)
        )

    constants = definition.constants(start, checked=False)
    what, id = f"The query {signature.name}", alias_in(start) or run.id
    with definition.isolated(what, id, constants, load) as instance:
        return getattr(instance, name)(*args, **kwargs)


def result(run: Run) -> Any:
    """The result of a run that has ended or needs a person. It raises unless that completed."""
    stored, signature = stored_result(run), signature_of(run.workflow)
    return (signature.result if signature else ValueCodec("result")).decode(stored)


def stored_result(run: Run) -> bytes:
    detail = detail_of(run)
    if run.status != Status.COMPLETED:
        raise error_of(run.id, run.status, detail)
    return detail.result or b""


def error_of(id: str, status: str, detail: Detail) -> SkipperError:
    error: SkipperError
    if status == Status.FAILED:
        error = RunFailed(f"Run {id!r} failed with {detail.reason or 'an error'}")
    elif status == Status.BLOCKED:
        error = RunBlocked(f"Run {id!r} is blocked. {detail.reason}")
    elif status == Status.TIMED_OUT:
        error = RunCancelled(f"Run {id!r} passed its timeout.")
    else:
        error = RunCancelled(f"Run {id!r} was cancelled: {detail.reason or 'no reason'}")
    error.__cause__ = failures.decode(detail.error) if detail.error else None
    return error


def signature_of(workflow: str) -> Signature | None:
    is_action = workflow.startswith(DELAYED)
    found = ACTIONS.get(workflow.removeprefix(DELAYED)) if is_action else WORKFLOWS.get(workflow)
    return found.signature if found else None


def signal_outcome(message: InboxMessage, run: Run | RunHeader) -> SignalOutcome:
    if message.outcome:
        return SignalOutcome.read(message.outcome)
    if message.seq <= run.applied and not message.is_event:
        return SignalOutcome(outcome="applied")
    if message.seq <= run.applied and run.status in FINAL:
        return SignalOutcome(outcome="interrupted")  # an event's outcome follows its transition
    return SignalOutcome(outcome="unused" if run.status in FINAL else "pending")


class ReceiptState(NamedTuple):
    """A signal, and what has become of it."""

    message: InboxMessage
    outcome: SignalOutcome
    # Nothing more will happen to it, unless a person steps in.
    is_over: bool


def receipt_state(store: Tables, id: str, delivery: Delivery) -> ReceiptState:
    uid, seq = delivery.uid, delivery.seq
    # The run first: a signal that it says is applied got its outcome in the same commit.
    run = header(store, id)
    found = store.inboxes.read(uid, seq - 1, 1) if run.uid == uid else []
    if not found or found[0].seq != seq or delivery.mark not in (None, found[0].mark):
        raise RunNotFound(
            f"Signal {seq} of run {id!r} is not stored. It was rolled back, or has been "
            "deleted, as an early signal is if its run doesn't come."
        )
    outcome = signal_outcome(found[0], run)
    return ReceiptState(found[0], outcome, outcome.outcome != "pending" or needs_a_person(run))


def decode_signal_result(definition: Definition, name: str, stored: bytes | None) -> Any:
    if name.startswith(EVENT_MARK):
        return definition.read_event_result(stored or b"")
    _, signature = definition.method("signal", name)
    return signature.result.decode(stored) if stored else None


def stored_signal_result(id: str, seen: ReceiptState) -> bytes | None:
    outcome, what = seen.outcome, seen.message.label
    if outcome.outcome == "applied":
        return outcome.value
    if outcome.error:
        raise failures.decode(outcome.error)
    if outcome.outcome == "unused":
        raise RunFinished(f"Run {id!r} ended without using {what}.")
    if outcome.outcome == "interrupted":
        raise RunFinished(f"Run {id!r} failed or was cancelled in the middle of {what}.")
    raise Rejected(f"{what.capitalize()} of run {id!r} was {outcome.outcome}.")
