"""What workflow code asks of the engine, and what a step answers."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from skipper_engine.steps.branch import Branch, Parked, Yielded
from skipper_engine.turn.turn import Turn


@dataclass(slots=True)
class Done:
    """The command's answer. Workflow code raises one that is an exception: no result ever is."""

    value: Any = None


Answer = Done | Parked | Yielded


class Command:
    """One durable call, as data.

    After a park or a yield the driver issues it again, in this turn or a later one. So it holds no
    turn, and its step starts from history each time. A step that can't go on raises Block.
    """

    # Whether signals with `between_actions=True` are applied as it returns.
    admits_signals = False

    def step(self, turn: Turn, branch: Branch) -> Answer:
        """Answer it from history, or else live."""
        raise NotImplementedError


@dataclass
class Internal(Command):
    """A command of the engine's own code on the greenlet, such as a machine's loop."""

    work: Callable[[Turn], Any]

    def step(self, turn: Turn, branch: Branch) -> Done | Parked:
        answer = self.work(turn)
        return answer if isinstance(answer, Parked) else Done(answer)
