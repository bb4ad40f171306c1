"""What a rerun would do, for a person to read before it is made."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from skipper_engine.client.effects import Effect, EndedRun, is_a_call
from skipper_engine.history.lineage import name_of
from skipper_engine.history.records import START
from skipper_engine.history.steps import Step
from skipper_engine.runs.reading import step_name


@dataclass(frozen=True)
class RerunStep:
    """A call of the ended run, or of a run below it, that the rerun doesn't keep."""

    run: str
    step: str
    action: str
    # What is left of it: "none", "unknown", "undone", "maybe undone", "done" or "stands". One that
    # is "unknown" keeps its idempotency key. With the last three, the effect may happen twice.
    effect: Effect

    @property
    def repeats_an_effect(self) -> bool:
        return self.effect in (Effect.DONE, Effect.STANDS, Effect.MAYBE_UNDONE)


@dataclass(frozen=True)
class RerunPlan:
    """The answer of a dry run."""

    # The id that the rerun would have, and how many steps it would keep.
    id: str
    kept: int
    # The calls that would be made again, if the code takes the same way.
    again: list[RerunStep]
    # Those that the code made on its way out, in `except` and `finally` blocks. They stay done.
    cleanup: list[RerunStep]
    # The names of the signals and events that it would be given again, and of those that it
    # wouldn't, because they may be answers to a call that is made again.
    resent: list[str]
    left_out: list[str]


class Redo:
    """The steps of an ended run that are not kept, with those of the children among them."""

    def __init__(self) -> None:
        self.again: list[RerunStep] = []
        self.cleanup: list[RerunStep] = []

    def add(self, ended: EndedRun, steps: list[Step]) -> tuple[dict[str, Any], Step | None]:
        """Gives the keys that their calls keep, and the first of them that had an effect.

        A key also stays if it was meant for a call that the ended run never got to.
        """
        keys, first = dict(ended.lineage.keys or {}), None
        for step in filter(is_a_call, steps):
            name, known = name_of(step.key), len(self.again)
            kept = self._add_child(ended, step) if step.is_workflow else self._add_call(ended, step)
            if kept:
                keys[name] = kept
            elif step.tried:
                keys.pop(name, None)
            first = first or (step if has_any_effect(self.again[known:]) else None)
        return keys, first

    def extend(self, other: "Redo") -> None:
        self.again += other.again
        self.cleanup += other.cleanup

    def _add_call(self, ended: EndedRun, step: Step) -> str | None:
        effect = ended.effect_of(step)
        if not ended.is_cleanup(step):
            self.again.append(_shown(ended, step, effect))
        elif effect is not Effect.NONE:
            self.cleanup.append(_shown(ended, step, effect))
        return ended.keys.of(step.key) if effect is Effect.UNKNOWN else None

    def _add_child(self, ended: EndedRun, step: Step) -> dict[str, Any] | None:
        if step.child is None:  # it only joined a run that was there
            return None
        below, is_cleanup = ended.below(step), ended.is_cleanup(step)
        inner = Redo()
        if below is None or below.run.generation:  # what it did is no longer known
            inner.again.append(_shown(ended, step, Effect.STANDS))
        keys = inner.add(below, below.history.main_steps())[0] if below else None
        (self.cleanup if is_cleanup else self.again).extend(inner.again)
        self.cleanup += inner.cleanup
        return keys

    def doubled(self) -> Iterator[RerunStep]:
        """Gives those that no rerun repeats unless a person has named the step to begin at."""
        return (step for step in self.again if step.effect in (Effect.STANDS, Effect.MAYBE_UNDONE))


def has_any_effect(steps: list[RerunStep]) -> bool:
    """Whether the world has seen a call that a new one, with a new key, is to replace."""
    return any(step.effect not in (Effect.NONE, Effect.UNKNOWN) for step in steps)


def _shown(ended: EndedRun, step: Step, effect: Effect) -> RerunStep:
    action = step.last.action
    name = step_name(ended.run, action, step.position)
    return RerunStep(ended.run.id, name, action.removeprefix(START).lstrip("#"), effect)
