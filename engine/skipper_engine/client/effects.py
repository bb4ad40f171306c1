"""Works out, for a run that has ended, what is left of the effect of each of its steps."""

from collections.abc import Iterable, Sequence
from enum import StrEnum
from functools import cached_property
from typing import NamedTuple

from skipper_engine.batching import batches
from skipper_engine.codec import failures
from skipper_engine.codec.values import ValueCodec
from skipper_engine.errors import RunConflict
from skipper_engine.history.documents import Start
from skipper_engine.history.lineage import Lineage
from skipper_engine.history.log import History
from skipper_engine.history.records import (
    BRANCH_MARK,
    FINISHED,
    SIGNAL,
    UNDO,
    StepOutcome,
    Wait,
    key_of,
)
from skipper_engine.history.steps import INQUIRY, RAISED, SUCCEEDED, Step
from skipper_engine.runs.keys import Keys
from skipper_engine.runs.reading import detail_of
from skipper_engine.status import FINAL, Status
from skipper_engine.steps import children, doubts
from skipper_engine.steps.manual_undos import ManualCall, ManualUndos
from skipper_engine.store.rows import Run
from skipper_engine.store.store import Store

_RECEIPT = ValueCodec("result")


class Effect(StrEnum):
    """What is left of the effect of a call in an ended run. Each member is a string.

    Attributes:
        NONE: The call failed, and left nothing.
        UNKNOWN: It may have had its effect, so a rerun uses the same idempotency key.
        UNDONE: It was undone.
        MAYBE_UNDONE: Its undo was begun, and then given up.
        DONE: It took effect, and has no undo.
        STANDS: It took effect and wasn't undone, though it has an undo or came before
            `clear_compensations()`.
        UNRECORDED: It was made under `EVENTUAL`, and a crash has lost its record.
    """

    NONE = "none"
    UNKNOWN = "unknown"
    UNDONE = "undone"
    MAYBE_UNDONE = "maybe undone"
    DONE = "done"
    STANDS = "stands"
    UNRECORDED = "unrecorded"


class SentSignal(NamedTuple):
    """Where a signal from workflow code has landed."""

    uid: bytes
    seq: int


class EndedRun:
    """An ended run with its history, which here has the ends of all its children."""

    def __init__(
        self,
        store: Store,
        run: Run,
        undoers: Sequence[tuple[History, str]] = (),
        strays: Sequence[ManualCall] = (),
    ) -> None:
        """`undoers` are the histories above it that may have undone its steps, with its paths."""
        self.store, self.run, self.start = store, run, Start.read(run.start)
        self.lineage = Lineage.in_(self.start) or Lineage()
        self.history = history = History(store.runs.segments(run), run.history)
        if history.unknown:
            raise RunConflict(
                f"Run {run.id!r} has a record from a newer release ({history.unknown}). Upgrade "
                "skipper-celery here to rerun it."
            )
        self.keys = Keys(run, history, self.start)
        # How many of the records are its own, and not ends that came after its own.
        self.recorded = len(history.records)
        self._undoers = [(history, ""), *undoers]
        self.children = self._children()
        for step in list(history.open_children.values()):
            if child := self.child(step):
                history.add(children.end_of(step, child))
        # The calls that `on_finished` has made.
        later = (s for s in history.steps.values() if _root_of(s) == FINISHED)
        self.after_the_end = [*filter(is_a_call, later)]
        self.by_hand = ManualUndos(history, strays, self.after_the_end)

    def child(self, step: Step) -> Run | None:
        """The whole row of the step's child, unless that has been deleted."""
        known = self.children.get(step.child or "")
        found = known and self.store.runs.get(known.id)
        return found if known and found and found.uid == known.uid else None

    def below(self, step: Step) -> "EndedRun | None":
        paths = [(history, f"{path}{step.position}/") for history, path in self._undoers]
        child = self.child(step)
        return EndedRun(self.store, child, paths, self.by_hand.strays) if child else None

    def effect_of(self, step: Step) -> Effect:
        """Judge an action or a signal. A child workflow's effects are those of its own steps."""
        if undo := self._among_the_undos(step):
            return Effect.UNDONE if undo.last.outcome in SUCCEEDED else Effect.MAYBE_UNDONE
        if self.by_hand.call_for(step):
            return Effect.UNDONE if self.by_hand.has_undone(step) else Effect.MAYBE_UNDONE
        inquiry = self._among_the_undos(step, INQUIRY)
        answer = inquiry if inquiry and inquiry.settled else step
        if answer.last.outcome in SUCCEEDED:
            is_weighty = doubts.has_undo(step) or step.position in self.history.cleared
            return Effect.STANDS if is_weighty else Effect.DONE
        is_lost = step.child is not None and not step.settled  # its run has been deleted
        return Effect.UNKNOWN if answer.doubt or is_lost else Effect.NONE

    @cached_property
    def has_a_gap(self) -> bool:
        """Whether it was stopped before it had repeated all that a crash may have left unsaved."""
        steps = self.history.main_steps()
        if self.run.status not in (Status.CANCELLED, Status.TIMED_OUT):
            return False
        for step in reversed(steps):
            if step.follows_a_gap:
                return True
            if isinstance(step.last, Wait):  # all before it was saved
                break
        return self.run.lost > 0 and not (steps and steps[-1].doubt)

    def children_undone_by(self, stray: ManualCall) -> list[Step]:
        """The child workflows in which the code's call of an undo may have undone something."""
        started = [step for step in self.history.children.values() if step.is_workflow]
        sure = [step for step in started if (below := self.below(step)) and below._has_met(stray)]
        return sure or started

    def _has_met(self, stray: ManualCall) -> bool:
        steps = self.history.main_steps()
        below = (self.below(step) for step in steps if step.is_workflow)
        return any(self.by_hand.call_for(step) is stray for step in steps) or any(
            one._has_met(stray) for one in below if one
        )

    def signals_sent(self, steps: Iterable[Step]) -> set[SentSignal]:
        sent = (s for s in steps if s.last.action == SIGNAL and s.last.outcome == StepOutcome.OK)
        return {SentSignal(*_RECEIPT.decode(step.last.value or b"")[:2]) for step in sent}

    def numbers_among(self, signals: Iterable[SentSignal]) -> set[int]:
        """Gives the numbers of those that were sent to it, or to a run that it is a rerun of."""
        uids = {self.run.uid, *(origin.uid for origin in self.lineage.every_origin)}
        return {signal.seq for signal in signals if signal.uid in uids}

    @cached_property
    def undone(self) -> set[int]:
        """The positions of the steps, children included, that the engine has begun to undo."""
        places = (str(step.key.place) for step in self.history.scopes.get(UNDO, ()))
        return {int(place.partition("/")[0]) for place in places if not place.endswith(INQUIRY)}

    @cached_property
    def culprit(self) -> Step | None:
        """The step whose error ended the run."""
        if not (stored := detail_of(self.run).error):
            return None
        error, steps = failures.summary(stored), self.history.main_steps()
        # By scope, the last step that the code made while it handled no error.
        last = {step.key.scope: step for step in steps if is_a_call(step) and not step.handling}

        def is_the_cause(step: Step) -> bool:
            own = str(failures.summary(step.error or b""))
            return own == str(error) or own in error.traceback

        def was_got_over(step: Step) -> bool:
            later = last.get(step.key.scope, step)
            return later.position > step.position and not later.child and later.order > step.order

        raised = [s for s in steps if s.last.outcome in RAISED and is_the_cause(s)]
        raised.sort(key=lambda step: step.order)
        if self.history.notes:  # a machine has a scope for each event, and fails in the last
            raised = [s for s in raised if _entry_of(s) == _entry_of(steps[-1])]
        return next((step for step in raised if not was_got_over(step)), None)

    def is_cleanup(self, step: Step) -> bool:
        """Whether the code made it in an `except` or a `finally` block, on its way out."""
        is_on_the_way_out = step.handling and step.position > self._last_before_the_cleanup
        return is_on_the_way_out or _root_of(step) == FINISHED

    @cached_property
    def _last_before_the_cleanup(self) -> int:
        usual = (s for s in self.history.main_steps() if is_a_call(s) and not s.handling)
        steps = [*usual, *filter(None, [self.culprit])]
        return max((step.position for step in steps), default=-1)

    def _among_the_undos(self, step: Step, suffix: str = "") -> Step | None:
        keys = (
            (h, key_of(UNDO, "", f"{path}{step.position}{suffix}")) for h, path in self._undoers
        )
        return next((history.steps[key] for history, key in keys if key in history.steps), None)

    def _children(self) -> dict[str, Run]:
        found: dict[str, Run] = {}
        for ids in batches(list(self.store.deleting.children([self.run.uid]))):
            for child in self.store.deleting.runs(ids):
                self._check(child)
                # Of several that have had one id, the history has the last.
                earlier = found.setdefault(child.first_id, child)
                found[child.first_id] = max(earlier, child, key=lambda run: run.created_at)
        return found

    def _check(self, child: Run) -> None:
        if child.status not in FINAL:
            raise RunConflict(
                f"Run {child.id!r}, which {self.run.id!r} has started, is still {child.status}. "
                "Wait for it to end, or cancel it, so that nothing runs twice at once."
            )
        if child.rerun:
            raise RunConflict(
                f"Run {child.id!r}, which is a part of {self.run.id!r}, has been rerun by itself "
                f"as {child.rerun!r}. Its work would be done twice."
            )


def is_a_call(step: Step) -> bool:
    """Whether it is an action, a child or a signal to another run: one that can have an effect."""
    return step.is_workflow or step.last.action == SIGNAL or not step.last.action.startswith("#")


def _root_of(step: Step) -> str:
    return step.key.scope.partition(BRANCH_MARK)[0]


def _entry_of(step: Step) -> str:
    return step.key.scope.partition(".")[0]
