"""Signals with `between_actions=True`, which don't wait for a wait.

They are applied as a durable call returns, so that the code's next line and the next call's
arguments see them. Each leaves a record that names that call, and replay installs it there.
"""

import dis
import sys
from functools import lru_cache
from types import CodeType, FrameType
from typing import TYPE_CHECKING

from skipper_engine import app_code
from skipper_engine.history.documents import SignalOutcome
from skipper_engine.history.records import MAIN, Interjection, Key
from skipper_engine.steps import signals
from skipper_engine.steps.fields import Draft
from skipper_engine.turn.halts import Interrupted

if TYPE_CHECKING:
    from skipper_engine.execution.execution import Flow

_THE_START = Key(MAIN, "", -1)


class Interjections:
    """One pass's place among the recorded ones."""

    def __init__(self, flow: "Flow") -> None:
        self._flow = flow
        self._installed = 0
        self._latest = _THE_START
        has_any = flow.definition is not None and flow.scope == MAIN
        self._names = flow.definition.interjecting if flow.definition and has_any else []
        self.matter = has_any and bool(self._names or flow.turn.history.interjections)

    def after_a_call(self) -> None:
        """Install those that followed this call, or apply new ones if history ends here."""
        flow = self._flow
        if flow.replay.latest:
            self._latest = flow.replay.latest[1]
        step = flow.turn.history.steps.get(self._latest)
        while (record := self._next()) and record[:3] == self._latest:
            self._install(record)
        if step and not step.child and step.settled:
            self.before(step.position)
        # After a crash the next action may have been in flight, and must get the same arguments.
        if not (
            self._next() or flow.replaying or flow.replay.may_be_behind or flow.turn.after_loss
        ):
            self.apply_new()

    def before(self, position: int | None) -> None:
        """Install all from before that step began, or all: newer code may have lost their call."""
        while (record := self._next()) and (position is None or record.steps <= position):
            self._install(record)

    def apply_new(self) -> None:
        flow, turn = self._flow, self._flow.turn
        if flow.replay.latest:
            self._latest = flow.replay.latest[1]
        while self._names and not turn.cancel and (message := turn.inbox.find(self._names)):
            flow.go_live(adds_record=True)
            draft = Draft(flow.fields, None)
            outcome = signals.apply(flow, draft, message)
            draft.close()
            if draft.changes and not _half_assigned().isdisjoint(flow.fields.read(draft.changes)):
                return
            if turn.engine.interrupts.struck():
                raise Interrupted
            turn.inbox.consume_early(message, outcome or SignalOutcome(outcome="applied").seal())
            record = Interjection(
                *self._latest, len(turn.history.steps), message.seq, draft.changes
            )
            turn.record(record, urgent=True)
            self._install(record)

    def _next(self) -> Interjection | None:
        recorded = self._flow.turn.history.interjections
        return recorded[self._installed] if self._installed < len(recorded) else None

    def _install(self, record: Interjection) -> None:
        self._flow.fields.install(record.changes)
        self._installed += 1


def _half_assigned() -> set[str]:
    """The attributes that the calling code has read and will set, as in `self.total += act()`.

    A signal's change to one of them would be overwritten, so that signal has to wait.
    """
    frame: FrameType | None = sys._getframe()
    while frame and app_code.package_of(frame) in app_code.OURS:
        frame = frame.f_back
    found: set[str] = set()
    while frame and app_code.package_of(frame) != "skipper_engine":
        found |= _half_assigned_at(frame.f_code, frame.f_lasti)
        frame = frame.f_back
    return found


@lru_cache(maxsize=1024)
def _half_assigned_at(code: CodeType, offset: int) -> frozenset[str]:
    steps = [(step, step.positions or dis.Positions()) for step in dis.get_instructions(code)]
    later = [(step, at) for step, at in steps if step.offset > offset]
    store = next((n for n, (step, _) in enumerate(later) if step.opname[:5] == "STORE"), None)
    if store is None or later[store][0].opname != "STORE_ATTR":
        return frozenset()
    # The statement begins with what it assigns to, so it holds all that is read from there on.
    name, begins = later[store][0].argval, later[store][1].lineno or 0
    read = (s.argval for s, at in steps if s.offset < offset and (at.lineno or 0) >= begins)
    return frozenset({name} if name in read else ())
