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
    """A call of the ended run, or of a run below it, that the rerun doesn't keep."""

    run: str
    step: str
    action: str
    # What is left of it. One that is "unknown" keeps its idempotency key.
    effect: Effect

    @property
    def repeats_an_effect(self) -> bool:
        return self.effect not in (Effect.NONE, Effect.UNKNOWN, Effect.UNDONE)


@dataclass(frozen=True)
class RerunPlan:
    """The answer of a dry run."""

    # The id that the rerun would have, and how many steps it would keep.
    id: str
    kept: int
    # The calls that would be made again, if the code takes the same way.
    again: list[RerunStep]
    # Those that it made on its way out: in `except` and `finally` blocks, and in `on_finished`.
    # They stay done, and are made again if the code gets there again.
    cleanup: list[RerunStep]
    # The names of the signals and events that it would be given again, and of those that it
    # wouldn't, because they may be answers to a call that is made again.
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
