"""Decides where a rerun begins, which is a place among the records of the run that has ended.

Any first part of a history is a state that the run was once in, with its branches, its journal and
its fields. So a rerun is that part, with two changes. A child that was open there and has since
completed keeps its result, and any other such child is started again.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator
from functools import cached_property
from typing import NamedTuple

from skipper_engine.client.effects import Effect, EndedRun, SentSignal, is_a_call
from skipper_engine.codec import blob
from skipper_engine.errors import RunConflict, did_you_mean
from skipper_engine.history import records
from skipper_engine.history.documents import Start
from skipper_engine.history.log import History
from skipper_engine.history.outlines import signal_of
from skipper_engine.history.records import Attempt, Record, StepOutcome, Switch, SwitchKind, Wait
from skipper_engine.history.steps import RAISED, SUCCEEDED, Step, is_the_runs_cancel
from skipper_engine.machine import encoding
from skipper_engine.runs.reading import step_name
from skipper_engine.status import Status
from skipper_engine.store.rows import Run

_AFTER_THE_METHOD = (records.UNDO, records.FINISHED)


class _Bound(NamedTuple):
    """A place that the rerun can't begin after, and the reason in words."""

    place: int
    why: str


class Cut:
    """The records before `index` are kept."""

    def __init__(
        self, ended: EndedRun, from_step: Step | None, dropped_signals: Collection[SentSignal]
    ) -> None:
        self._dropped_signals = dropped_signals
        self._ended, self._records = ended, ended.history.records
        self._steps = ended.history.main_steps()
        self._places: defaultdict[Step, list[int]] = defaultdict(list)
        for index, record in enumerate(self._records):
            if isinstance(record, Attempt | Wait):
                self._places[ended.history.steps[records.key_of(*record[:3])]].append(index)
        own = enumerate(self._records[: ended.recorded])
        self._end = next((index for index, r in own if _follows_the_method(r)), ended.recorded)

        self.index = self.first_of(from_step) if from_step else self._at_the_failure()
        while (bound := min(self._bounds())).place < self.index:
            if from_step and bound.why:
                raise RunConflict(
                    f"Run {ended.run.id!r} can't be rerun from {self.name(from_step)}, because "
                    f"{bound.why}. Begin no later than that, as it does by default."
                )
            self.index = bound.place
        self._retake_an_idle_entry()
        self.dropped = [step for step in self._steps if self.first_of(step) >= self.index]
        self.kept = self._steps[: len(self._steps) - len(self.dropped)]
        # The kept steps whose children had yet to end there.
        self.open = [step for step in self.kept if self._is_open(step)]
        self._leave_choices_open()

    def first_of(self, step: Step) -> int:
        return self._places[step][0]

    def child_of(self, step: Step) -> str | None:
        """The id of the step's child, if that was open at the cut."""
        last = max((n for n in self._places[step] if n < self.index), default=None)
        record = None if last is None else self._records[last]
        return record.child if isinstance(record, Attempt) else None

    def name(self, step: Step) -> str:
        return step_name(self._ended.run, step.last.action, step.position)

    @property
    def is_at_a_doubt(self) -> bool:
        """Whether the first step to run again may have had its effect, and so must not change."""
        return bool(self.dropped) and self._ended.effect_of(self.dropped[0]) is Effect.UNKNOWN

    def stays_ended(self, step: Step) -> bool:
        """Whether an open child keeps its end: it has completed, or kept code has cancelled it."""
        if step.last.outcome in SUCCEEDED:
            return True
        child = self._ended.children.get(step.child or "")
        # The first release didn't record which future it was.
        its_own = (None, blob.pack([step.position]), blob.pack([step.child]))
        cancels = (s for s in self.kept[step.position :] if s.last.action == records.CANCEL)
        is_cancelled = child is not None and child.status == Status.CANCELLED
        return is_cancelled and any(cancel.arguments in its_own for cancel in cancels)

    def _at_the_failure(self) -> int:
        step = self._ended.culprit or self._last_if_it_went_wrong()
        if step and not step.child:
            return self.first_of(step)
        index = min(self._places[step][-1], self._end) if step else self._end
        # Other children may have failed with it, before the code did anything more.
        for earlier in reversed(range(index)):
            if not _is_quiet(record := self._records[earlier]):
                break
            if isinstance(record, Attempt) and record.report and record.outcome not in SUCCEEDED:
                index = earlier
        return index

    def _last_if_it_went_wrong(self) -> Step | None:
        """Code that raises an error of its own mostly does so for the last thing that it saw."""
        seen = (s for s in self._steps if is_a_call(s) or s.last.action == records.WAIT)
        last = max((s for s in seen if not s.handling), key=lambda s: s.order, default=None)
        if last is None or self.first_of(last) < self._latest_entry(self._end):
            return None
        if isinstance(last.last, Wait) and self._ended.run.status == Status.FAILED:
            return (
                last if last.last.outcome == StepOutcome.ELAPSED and not last.last.sleep else None
            )
        return last if last.last.outcome in RAISED else None

    def _bounds(self) -> Iterator[_Bound]:
        """One with no reason only tidies the place, and is no cause to refuse."""
        ended, index = self._ended, self.index
        yield _Bound(self._end, "")
        stale = ended.numbers_among(self._dropped_signals)
        for place, record in enumerate(self._records[:index]):
            if is_the_runs_cancel(record):
                yield _Bound(place, "the run had been told to stop before that")
            elif isinstance(record, Switch) and record.kind == SwitchKind.FAIL:
                yield _Bound(place, "the error of a branch had ended the run before that")
            elif stale and (applied := signal_of(record)) and _takes_any(stale, *applied):
                yield _Bound(place, "before that it took a signal from a step that runs again")
        undone_below = {s for place, steps in self._strays if place >= index for s in steps}
        for step in self._steps:
            if (first := self.first_of(step)) >= index:
                break
            call = ended.by_hand.call_for(step)
            if step.position in ended.undone or (call and self._places[call.step][-1] >= index):
                yield _Bound(first, f"{self.name(step)} has been undone")
            elif step in undone_below:
                yield _Bound(first, f"the code may have undone a part of {self.name(step)}")
            elif self._is_open(step):
                if step.last.outcome not in SUCCEEDED and not self._can_start_again(step):
                    yield _Bound(first, "")
                elif step.last.outcome in SUCCEEDED and self._is_signalled_again(step):
                    yield _Bound(first, f"{self.name(step)} has ended, and would be signalled")
            elif isinstance(step.last, Attempt) and not step.settled:
                yield _Bound(first, f"{self.name(step)} never ended")
            elif isinstance(step.last, Attempt) and self._places[step][-1] >= index:
                yield _Bound(first, "")

    @cached_property
    def _strays(self) -> list[tuple[int, list[Step]]]:
        """For each undo that the code called for no step of its own: its place, and its targets."""
        ended = self._ended
        own = (call for call in ended.by_hand.strays if call.step in self._places)
        return [(self.first_of(call.step), ended.children_undone_by(call)) for call in own]

    def _is_signalled_again(self, step: Step) -> bool:
        child = self._ended.children.get(step.child or "")
        return child is not None and any(one.uid == child.uid for one in self._dropped_signals)

    def _retake_an_idle_entry(self) -> None:
        """A machine takes its last event again, on today's code, if that has led to no step."""
        if (entry := self._latest_entry(self.index)) >= 0:
            since = (r for r in self._records[entry : self.index] if isinstance(r, Attempt | Wait))
            if all(record.action == records.MIDDLEWARE for record in since):
                self.index = entry

    def _latest_entry(self, before: int) -> int:
        found = reversed(range(before)) if self._ended.history.notes else ()
        notes = (n for n in found if isinstance(self._records[n], records.Note))
        return next((n for n in notes if self._records[n][0] == encoding.START), -1)

    def _is_open(self, step: Step) -> bool:
        return self.child_of(step) is not None

    def _can_start_again(self, step: Step) -> bool:
        child = self._ended.child(step)
        if child is None or step.is_workflow:
            return child is not None and child.id == step.child
        return step.was_given(Start.read(child.start).input)  # large ones may not have been kept

    def _leave_choices_open(self) -> None:
        """Today's code picks the version and the time that only the dropped steps have seen."""
        while self.index and not self.is_at_a_doubt:
            if not isinstance(self._records[self.index - 1], records.Version | records.Began):
                return
            self.index -= 1


def step_meant(run: Run, history: History, given: str | int) -> Step:
    """Finds a step by its name in the history, its number, its `named` name or its action."""
    steps, text = history.main_steps(), str(given).strip()
    names = {step: step_name(run, step.last.action, step.position) for step in steps}
    for means in (
        lambda step: text == names[step] or text.lstrip("@") == names[step].rpartition("@")[2],
        lambda step: text == step.key.place,
        lambda step: text == names[step].rpartition("@")[0],
    ):
        if len(found := list(filter(means, steps))) == 1:
            return found[0]
        if found:
            some = ", ".join(names[step] for step in found[:5]) + ", …" * (len(found) > 5)
            raise ValueError(f"Run {run.id!r} has {len(found):,} such steps. Name one: {some}.")
    near = did_you_mean(text, names.values()) or " Its history() has the name of each."
    raise ValueError(f"Run {run.id!r} has no step {given!r} to rerun from.{near}")


def _takes_any(numbers: Collection[int], last: int, is_alone: bool) -> bool:
    return last in numbers if is_alone else min(numbers) <= last


def _follows_the_method(record: Record) -> bool:
    is_a_step = isinstance(record, Attempt | Wait)
    return isinstance(record, records.Ending) or (
        is_a_step and str(record[0]).partition(records.BRANCH_MARK)[0] in _AFTER_THE_METHOD
    )


def _is_quiet(record: Record) -> bool:
    """Whether it only shows the code waiting for its children, or hearing of them."""
    if isinstance(record, Switch):
        return record.kind != SwitchKind.SIGNAL
    is_a_mark = isinstance(record, Attempt | Wait) and record.action in (records.AWAIT, records.END)
    return is_a_mark or (isinstance(record, Attempt) and record.report is not None)
