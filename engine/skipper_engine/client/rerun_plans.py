"""What a rerun would do, for a person to read before it is made."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from skipper_engine.client.effects import Effect, EndedRun, SentSignal, is_a_call
from skipper_engine.history.lineage import UnknownCall
from skipper_engine.history.records import START
from skipper_engine.history.steps import Step
from skipper_engine.runs.reading import step_name


@dataclass(frozen=True)
class RerunStep:
    """A call of an ended run that its rerun would not keep, as a `RerunPlan` lists it.

    Attributes:
        run: The id of the run that made the call, which may be a child of the one to be rerun.
        step: The name of the step, such as `"charge@1"`.
        action: The name of the action, or of the child's workflow.
        effect: What is left of the call's effect. It is a string such as `"undone"`.
    """

    run: str
    step: str
    action: str
    effect: Effect

    @property
    def repeats_an_effect(self) -> bool:
        """Whether making the call again may have its effect twice."""
        return self.effect not in (Effect.NONE, Effect.UNKNOWN, Effect.UNDONE)


@dataclass(frozen=True)
class RerunPlan:
    """A description of what a rerun would do, from `handle.rerun(dry_run=True)`.

    Attributes:
        id: The id that the new run would have.
        kept: How many steps of the ended run it would keep.
        again: The calls that would be made again, if the code takes the same path.
        cleanup: The calls that the run made on its way out, in `except` and `finally` blocks or in
            `on_finished`. They stay done, and are made again if the code gets there again.
        resent: The names of the signals and events that the new run would be given again.
        left_out: The names of those that it would not be given, because they may be answers to a
            call that is made again.
    """

    id: str
    kept: int
    again: list[RerunStep]
    cleanup: list[RerunStep]
    resent: list[str]
    left_out: list[str]


class FamilySignals(NamedTuple):
    """The signals that the code of a family has sent. Each is kept or dropped with its step."""

    kept: frozenset[SentSignal] = frozenset()
    dropped: frozenset[SentSignal] = frozenset()


class Redo:
    """The steps of an ended run that are not kept, with those of the children among them."""

    def __init__(self, kept_signals: Iterable[SentSignal] = ()) -> None:
        self.again: list[RerunStep] = []
        self.cleanup: list[RerunStep] = []
        self.kept_signals, self.dropped_signals = set(kept_signals), set[SentSignal]()

    def add_the_rest(
        self, ended: EndedRun, steps: list[Step]
    ) -> tuple[list[UnknownCall], Step | None]:
        """Add a run's last steps. Gives the unknown calls, and the first step with an effect.

        A call also stays unknown if an earlier run has made it, and this one never got to it.
        """
        steps = [*filter(is_a_call, steps), *ended.after_the_end]
        made = (step for step in ended.history.steps.values() if step.tried or step.is_workflow)
        unknown, first = ended.lineage.not_among(s.given_key for s in made if s.given_key), None
        for step in steps:
            known = len(self.again)
            call = self._add_child(ended, step) if step.is_workflow else self.add_call(ended, step)
            unknown += [call] if call else []
            first = first or (step if has_any_effect(self.again[known:]) else None)
        if ended.has_a_gap:
            self.again.append(RerunStep(ended.run.id, "its later calls", "", Effect.UNRECORDED))
        self.dropped_signals |= ended.signals_sent(steps)
        return unknown, first

    def extend(self, other: "Redo") -> None:
        self.again += other.again
        self.cleanup += other.cleanup
        self.kept_signals |= other.kept_signals
        self.dropped_signals |= other.dropped_signals

    def add_call(self, ended: EndedRun, step: Step) -> UnknownCall | None:
        effect, is_cleanup = ended.effect_of(step), ended.is_cleanup(step)
        if not is_cleanup:
            self.again.append(_shown(ended, step, effect))
        elif effect is not Effect.NONE:
            self.cleanup.append(_shown(ended, step, effect))
        is_unknown = effect is Effect.UNKNOWN
        return UnknownCall.of(step, ended.keys.of(step.key), is_cleanup) if is_unknown else None

    def _add_child(self, ended: EndedRun, step: Step) -> UnknownCall | None:
        if step.child is None:  # it only joined a run that was there
            return None
        below, is_cleanup = ended.below(step), ended.is_cleanup(step)
        inner = Redo()
        if below is None or below.run.generation:  # what it did is no longer known
            inner.again.append(_shown(ended, step, Effect.STANDS))
        unknown = inner.add_the_rest(below, below.history.main_steps())[0] if below else None
        (self.cleanup if is_cleanup else self.again).extend(inner.again)
        self.cleanup += inner.cleanup
        self.dropped_signals |= inner.dropped_signals
        if not (below and unknown):
            return None
        return UnknownCall.of(step, below.run.uid.hex(), is_cleanup, unknown)

    def doubled(self) -> Iterator[RerunStep]:
        """Gives those that no rerun repeats unless a person has named the step to begin at."""
        weighty = Effect.STANDS, Effect.MAYBE_UNDONE, Effect.UNRECORDED
        return (step for step in (*self.again, *self.cleanup) if step.effect in weighty)


def has_any_effect(steps: list[RerunStep]) -> bool:
    """Whether the world has seen a call that a new one, with a new key, is to replace."""
    return any(step.effect not in (Effect.NONE, Effect.UNKNOWN) for step in steps)


def _shown(ended: EndedRun, step: Step, effect: Effect) -> RerunStep:
    action = step.last.action
    name = step_name(ended.run, action, step.position)
    return RerunStep(ended.run.id, name, action.removeprefix(START).lstrip("#"), effect)
