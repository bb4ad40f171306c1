"""What a handle's calls do in workflow code, where each has to be recorded."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, cast

from skipper_engine import context
from skipper_engine.codec import blob, failures
from skipper_engine.codec.values import ValueCodec
from skipper_engine.definitions import error_kinds
from skipper_engine.definitions.workflow import Definition
from skipper_engine.errors import CodecError, RunFinished, RunNotFound, SkipperError, StoreError
from skipper_engine.execution.execution import Flow
from skipper_engine.execution.futures import Future
from skipper_engine.history.documents import SignalBody
from skipper_engine.history.records import StepOutcome
from skipper_engine.runs import cancelling, reading
from skipper_engine.runs.creating import StartOptions
from skipper_engine.status import FINAL
from skipper_engine.steps import calls, children, joins
from skipper_engine.store.lock_waits import impatient
from skipper_engine.store.rows import EVENT_MARK, Delivery, Run
from skipper_engine.turn.halts import Block


def flow() -> Flow | None:
    current = context.current()
    return current if isinstance(current, Flow) else None


def start(
    flow: Flow,
    definition: Definition,
    id: str,
    is_named: bool,
    options: StartOptions,
    encode: Callable[[], bytes],
) -> str:
    """Gives the child's id, which on replay is the recorded one."""

    def spawn(flow: Flow) -> Any:
        return children.start(flow, definition, id, options, encode(), is_named)

    return str(flow.durably(spawn).child or id)


def future(flow: Flow, id: str, codec: ValueCodec) -> Future[Any] | None:
    step = flow.children.get(id)
    return Future(step, codec) if step else None


def result(flow: Flow, id: str, workflow: str | None, codec: ValueCodec) -> Any:
    if child := future(flow, id, codec):
        return child.result()

    def look() -> bytes | None:
        run = _fetch(flow, id, workflow)
        return reading.stored_result(run) if run.status in FINAL else None

    return _poll(flow, "#result", [id], look, codec.decode)


def post(
    flow: Flow,
    definition: Definition,
    id: str,
    once: str | None,
    message: Callable[[], tuple[str, bytes]],
) -> Delivery:
    engine, (name, body) = flow.turn.engine, flow.durably(lambda _: message())

    def send() -> list[Any]:
        # With no key of the caller's, the call's own keeps a repeat after a crash from counting.
        key = once or cast(context.InAction, context.current()).key()
        now, interjects = engine.clock.now(), name in definition.interjecting
        with impatient():
            signal = engine.store.inboxes.signal
            delivery = signal(id, definition.name, name, body, key, now, interjects)
        engine.waker.wake([delivery.wake] if delivery.wake else [])
        return [delivery.uid, delivery.seq]

    def equals(recorded: bytes) -> bool:
        """By value, since a class that has gained a field is stored otherwise."""
        old_id, old_name, old_body = blob.unpack(recorded)
        old, new = (SignalBody.read(stored).arguments for stored in (old_body, body))
        if name.startswith(EVENT_MARK) and old_name.startswith(EVENT_MARK):
            read = definition.read_event
            return bool(old_id == id and read(old_name[1:], old) == read(name[1:], new))
        is_alike = (old_id, old_name) == (id, name)
        return is_alike and not definition.signals[name].differences(old, {}, new)

    arguments = blob.pack([id, name, body])
    sent = flow.durably(calls.call_engine, "#signal", arguments, send, None, equals)
    uid, seq = sent or (b"", 0)  # a person has resolved the call, and nothing was sent
    return Delivery(uid, seq, None)


def receipt(flow: Flow, definition: Definition, id: str, delivery: Delivery) -> Any:
    def look() -> bytes | None:
        seen = reading.receipt_state(flow.turn.engine.store, id, delivery.uid, delivery.seq)
        if seen.outcome.outcome == "pending":
            return None
        return blob.pack([seen.message.name, reading.stored_signal_result(id, seen)])

    def decode(stored: bytes) -> Any:
        return reading.decode_signal_result(definition, *blob.unpack(stored))

    return _poll(flow, "#receipt", [id, delivery.seq], look, decode)


def cancel(flow: Flow, id: str, workflow: str | None, *request: Any) -> None:
    engine = flow.turn.engine

    def send() -> None:
        # The run may end at any moment, and a repeat after a crash may find that it has.
        with suppress(RunFinished):
            with impatient():
                due = cancelling.cancel(engine.store, id, workflow, engine.clock.now(), *request)
            engine.waker.wake([due] if due else [])

    flow.durably(calls.call_engine, "#cancel", blob.pack([id]), send)


def read(flow: Flow, id: str, what: str, fn: Callable[[], Any], codec: ValueCodec) -> Any:
    return flow.durably(calls.call_engine, "#query", blob.pack([id, what]), fn, codec)


def _fetch(flow: Flow, id: str, workflow: str | None) -> Run:
    try:
        return reading.fetch(flow.turn.engine.store, id, workflow)
    except RunNotFound:
        if id not in flow.joined:
            raise
    # A purge says nothing about the business, so it must not make this run fail and compensate.
    raise Block(f"It needs the result of run {id!r}, which has been purged. Start that run again.")


def _poll(
    flow: Flow,
    what: str,
    subject: list[Any],
    look: Callable[[], bytes | None],
    decode: Callable[[bytes], Any],
) -> Any:
    def seen() -> tuple[StepOutcome, bytes] | None:
        try:
            stored = look()
        except (StoreError, CodecError):
            raise
        except SkipperError as error:
            is_deliberate = error_kinds.is_deliberate(error, flow.fail_on, error_kinds.BUGS)
            return StepOutcome.FAILED if is_deliberate else StepOutcome.UNEXPECTED, failures.encode(
                error
            )
        return None if stored is None else (StepOutcome.OK, stored)

    def wait(flow: Flow) -> Any:
        return calls.answer(flow, joins.poll(flow, what, blob.pack(subject), seen), decode)

    return flow.durably(wait)
