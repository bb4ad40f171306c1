"""What the branches of one execution share: which are open, and their place in the run's order."""

from collections.abc import Collection
from typing import Any

from skipper_engine.errors import Cancelled
from skipper_engine.history.log import History
from skipper_engine.history.records import SPAWN, Attempt, Key, StepOutcome, Switch, SwitchKind
from skipper_engine.history.steps import Step, branch_of, scope_spawned_by
from skipper_engine.turn.turn import Turn

_NEVER = -1, None


class BranchStep(Step):
    """A spawned branch, as a future sees it. It is settled once this execution has run it.

    Its value is not stored, because a replay runs the branch again, as it would any function.
    """

    value: Any = None
    raised: BaseException | None = None
    is_collected = False
    # The code has let go of its future, and so can't collect its error any more.
    is_abandoned = False
    # The code has cancelled it, or has been given another error in place of its outcome.
    is_waived = False

    def __init__(self, key: Key, name: str) -> None:
        started = Attempt(key.scope, SPAWN, key.place, StepOutcome.STARTED.value, 0, 0)
        super().__init__(key, -1, started, None)
        self.name, self.scope = name, scope_spawned_by(key)

    def end(self, record: Attempt, order: int, value: Any, raised: BaseException | None) -> None:
        self.add(record)
        self.order, self.value, self.raised = order, value, raised

    def collect(self) -> None:
        self.is_collected = True

    def waive(self) -> None:
        self.is_waived = True

    def abandon(self) -> None:
        self.is_abandoned = True

    def __str__(self) -> str:
        return f"branch {branch_of(self.scope)} ({self.name})"


class Branches:
    """The spawned branches of one execution, and a cursor over the switches in its history."""

    def __init__(self, history: History) -> None:
        self._history = history
        self._passed = 0
        # The open branches by their scopes, and the others in the order in which they ended.
        self.open: dict[str, BranchStep] = {}
        self.ended: list[BranchStep] = []
        self._failed: list[BranchStep] = []
        # The run's cancel or timeout, once any branch has been given it.
        self.cancelled: Cancelled | None = None

    def note_spawn(self, step: BranchStep) -> None:
        self.open[step.scope] = step

    def note_end(self, step: BranchStep) -> None:
        self.ended.append(self.open.pop(step.scope))
        if isinstance(step.raised, Exception):
            self._failed.append(step)

    def note_cancel(self, cancelled: Cancelled) -> None:
        self.cancelled = self.cancelled or cancelled

    def uncollected(self) -> list[BranchStep]:
        """The branches that have failed, and whose errors no code has been given."""
        self._failed = [step for step in self._failed if not step.is_collected]
        return self._failed

    @property
    def behind(self) -> bool:
        return self._passed < len(self._history.switches)

    def take_switch(self, before: int | None = None) -> Switch | None:
        """The next recorded switch, if it came before the step at that position."""
        switch = self._history.switches[self._passed] if self.behind else None
        if switch is None or (before is not None and switch.steps > before):
            return None
        self._passed += 1
        return switch

    def take_failure(self, step: BranchStep) -> bool:
        """Pass the next switch, if that is where the branch's error became the run's."""
        switch = self._history.switches[self._passed] if self.behind else None
        is_next = switch is not None and (switch[:3], switch.kind) == (step.key, SwitchKind.FAIL)
        self._passed += is_next
        return is_next

    def record(
        self,
        turn: Turn,
        kind: SwitchKind,
        key: Key,
        value: bytes | None = None,
        signal: int | None = None,
    ) -> None:
        is_behind = self.behind
        turn.record(Switch(*key, kind.value, len(turn.history.steps), value, signal), urgent=True)
        self._passed += not is_behind

    def latest(self, key: Key) -> Switch | None:
        """How the wait with this key stands. A repair can make it yield again after a resume."""
        return self._history.latest_switches.get(key, _NEVER)[1]

    def has_yielded(self, key: Key) -> bool:
        """Whether history ends with that wait still going on."""
        return (switch := self.latest(key)) is not None and switch.kind == SwitchKind.YIELD

    def precedes_a_repair(self, steps: Collection[Step]) -> bool:
        """Whether one of these got its result after switches that replay has yet to come to.

        Code that went on with it here could change what other branches have already seen.
        """
        return any(
            self._passed < at and step in steps for step, at in self._history.repairs.items()
        )

    def resumes_later(self, key: Key) -> bool:
        """Whether other branches have to be replayed before that wait may end."""
        place, switch = self._history.latest_switches.get(key, _NEVER)
        return switch is not None and switch.kind == SwitchKind.RESUME and place >= self._passed
