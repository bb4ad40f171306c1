"""The commands behind a handle in workflow code, where each of its calls has to be recorded."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, cast

from skipper_engine import context
from skipper_engine.clock import SECOND
from skipper_engine.codec import blob, failures
from skipper_engine.codec.values import ValueCodec
from skipper_engine.definitions import error_kinds
from skipper_engine.definitions.workflow import Definition
from skipper_engine.errors import CodecError, RunFinished, RunNotFound, SkipperError, StoreError
from skipper_engine.history.documents import Detail, SignalBody
from skipper_engine.history.records import CANCEL, SIGNAL, Attempt, Key, StepOutcome
from skipper_engine.history.steps import label
from skipper_engine.host.action_context import InAction
from skipper_engine.runs import cancelling, early, reading
from skipper_engine.status import FINAL, Status
from skipper_engine.steps import calls, matching, yields
from skipper_engine.steps.branch import Branch, Parked
from skipper_engine.steps.commands import Answer, Command, Done
from skipper_engine.steps.yields import OpenYield
from skipper_engine.store.lock_waits import impatient
from skipper_engine.store.rows import EVENT_MARK, Delivery, Run
from skipper_engine.turn.halts import Block
from skipper_engine.turn.turn import Turn

_POLLS = (SECOND // 4, 60 * SECOND)


@dataclass
class SendSignal(Command):
    """Signals a run, or sends it an event. `encode` gives the name and the body."""

    definition: Definition
    id: str
    once: str | None
    encode: Callable[[], tuple[str, bytes]]
    keep_for: int | None = None
    _message: tuple[str, bytes] | None = None

    def step(self, turn: Turn, branch: Branch) -> Done | Parked:
        name, body = self._message = self._message or self.encode()
        send, equals = partial(self._send, name, body), partial(self._equals, name, body)
        call = calls.CallEngine(SIGNAL, blob.pack([self.id, name, body]), send, equals=equals)
        sent = call.step(turn, branch)
        if isinstance(sent, Parked) or isinstance(sent.value, BaseException):
            return sent
        # With no value, a person has resolved the call, and nothing was sent.
        uid, seq, *rerun = sent.value or (b"", 0)
        return Done(Delivery(rerun[0] if rerun else self.id, uid, seq, None))

    def _send(self, name: str, body: bytes, turn: Turn) -> list[Any]:
        # With no key of the caller's, the call's own keeps a repeat after a crash from counting.
        key = self.once or cast(InAction, context.current()).key()
        to = turn.engine, turn.engine.store, self.definition, self.id
        with impatient():
            delivery = early.signal(*to, (name, body), key, self.keep_for)
        turn.engine.waker.wake([delivery.wake] if delivery.wake else [])
        return [delivery.uid, delivery.seq] + [delivery.run_id] * (delivery.run_id != self.id)

    def _equals(self, name: str, body: bytes, recorded: bytes) -> bool:
        """Compare by value, since a class that has gained a field is stored otherwise."""
        old_id, old_name, old_body = blob.unpack(recorded)
        old, new = (SignalBody.read(stored).arguments for stored in (old_body, body))
        if name.startswith(EVENT_MARK) and old_name.startswith(EVENT_MARK):
            read = self.definition.read_event
            return bool(old_id == self.id and read(old_name[1:], old) == read(name[1:], new))
        is_alike = (old_id, old_name) == (self.id, name)
        return is_alike and not self.definition.signals[name].differences(old, {}, new)


def cancel_run(id: str, workflow: str | None, reason: str, undo: bool, force: bool) -> Command:
    def send(turn: Turn) -> None:
        # The run may end at any moment, and a repeat after a crash may find that it has.
        with suppress(RunFinished):
            with impatient():
                store = turn.engine.store
                due = cancelling.cancel(store, id, workflow, turn.now(), reason, undo, force)
            turn.engine.waker.wake([due] if due else [])

    return calls.CallEngine(CANCEL, blob.pack([id]), send)


def read_run(
    id: str, workflow: str | None, what: str, look: Callable[[Run], Any], codec: ValueCodec
) -> Command:
    def read(turn: Turn) -> Any:
        return look(reading.fetch(turn.engine.store, id, workflow))

    return calls.CallEngine("#query", blob.pack([id, what]), read, codec)


def await_run(id: str, workflow: str | None, codec: ValueCodec) -> Command:
    """Waits for the result of a run that is not a child."""

    def look(turn: Turn, branch: Branch) -> bytes | None:
        try:
            run = reading.fetch(turn.engine.store, id, workflow)
        except RunNotFound:
            if id not in branch.program.children.joined:
                raise
            # A purge says nothing about the business, so it must not fail this run and undo it.
            purged = f"It needs the result of run {id!r}, which has been purged."
            raise Block(f"{purged} Start that run again.") from None
        return reading.stored_result(run) if run.status in FINAL else None

    return Poll("#result", blob.pack([id]), look, codec.decode)


def await_receipt(definition: Definition, id: str, delivery: Delivery) -> Command:
    def look(turn: Turn, branch: Branch) -> bytes | None:
        seen = reading.receipt_state(turn.engine.store, id, delivery)
        if seen.outcome.outcome == "pending":
            return None
        return blob.pack([seen.message.name, reading.stored_signal_result(id, seen)])

    def decode(stored: bytes) -> Any:
        return reading.decode_signal_result(definition, *blob.unpack(stored))

    return Poll("#receipt", blob.pack([id, delivery.seq]), look, decode)


@dataclass
class Poll(Command):
    """Waits for what no report will announce, until `look` gives a stored value or raises."""

    what: str
    arguments: bytes
    look: Callable[[Turn, Branch], bytes | None]
    decode: Callable[[bytes], Any]

    def step(self, turn: Turn, branch: Branch) -> Answer:
        key, step = matching.take(branch, self.what, None, matching.Arguments(self.arguments))
        if recalled := yields.recalled(branch, key):
            return recalled
        has_yielded = branch.program.branches.has_yielded(key)
        if step is None or not step.settled:
            branch.cursor.catch_up(f"waits for {label(self.what, key)}")
        if has_yielded or step is None or not step.settled:
            waited = turn.now() - (branch.time or turn.start.at)
            until = turn.now() + min(max(waited // 10, _POLLS[0]), _POLLS[1])
            # One look is enough for a turn.
            is_over = cache(partial(self._settle, turn, branch, key))
            if has_yielded or (not is_over() and branch.has_company):
                return _YieldedPoll(key, label(self.what, key), is_over, until).begin(turn, branch)
            if not is_over():
                detail = Detail(waiting_for=label(self.what, key))
                return branch.parked(turn, Status.WAITING, until, detail)
        return calls.answer(branch, turn.history.steps[key], self.decode)

    def _settle(self, turn: Turn, branch: Branch, key: Key) -> bool:
        """Look once, and record the outcome if there is one."""
        if (step := turn.history.steps.get(key)) and step.settled:
            return True
        branch.go_live(turn, adds_record=True)
        seen = turn.lease.patiently(partial(self._seen, turn, branch))
        if seen is None and (cancellation := branch.cancellation(turn)):
            seen = StepOutcome.CANCELLED, cancellation.stored()
        if seen is not None:
            made = Attempt(key.scope, self.what, key.place, seen[0].value, turn.now(), 0, seen[1])
            turn.record(made._replace(arguments=self.arguments), urgent=True)
        return seen is not None

    def _seen(self, turn: Turn, branch: Branch) -> tuple[StepOutcome, bytes] | None:
        try:
            stored = self.look(turn, branch)
        except (StoreError, CodecError):
            raise
        except SkipperError as error:
            is_deliberate = error_kinds.is_deliberate(
                error, branch.program.fail_on, error_kinds.BUGS
            )
            outcome = StepOutcome.FAILED if is_deliberate else StepOutcome.UNEXPECTED
            return outcome, failures.encode(error)
        return None if stored is None else (StepOutcome.OK, stored)


class _YieldedPoll(OpenYield):
    def __init__(self, key: Key, what: str, is_over: Callable[[], bool], until: int) -> None:
        super().__init__(key, what, is_over)
        self.until = until
