"""The scheduler decides which of a run's branches goes on, and records that for replay.

A branch runs until it has to wait, and then yields. A new one runs at once, ahead of its spawner.
Once all of them wait, the recorded switches are followed. Past those, `standstill` decides.
"""

from skipper_engine.execution import verdicts
from skipper_engine.execution.standstill import Resume, Standstill
from skipper_engine.history.records import Key, SwitchKind, key_of
from skipper_engine.history.steps import Step
from skipper_engine.steps.branch import Branch, Mode, Parked, Yielded
from skipper_engine.steps.branches import BranchStep
from skipper_engine.steps.yields import OpenYield
from skipper_engine.turn.turn import Turn


class Scheduler:
    """The branches of one execution that are not running."""

    def __init__(self, main: Branch) -> None:
        self._main, self._branches = main, main.program.branches
        # A stack of those whose commands are to be issued before any switch is looked at.
        self._ready: list[Branch] = []
        self._waiting: dict[Key, tuple[Branch, Yielded]] = {}
        self._is_failing = False
        # The children that this turn has asked to stop.
        self._asked: set[Step] = set()

    def add(self, branch: Branch) -> None:
        self._ready.append(branch)

    def note_yield(self, branch: Branch, yielded: Yielded) -> None:
        if yielded.key is None:
            self._ready.insert(-1, branch)  # beneath the branch that it has just spawned
        else:
            self._waiting[yielded.key] = branch, yielded

    def end_turn(self, running: Branch | None) -> None:
        """Let go of the waits, which hold the turn. The next turn issues their commands again."""
        self._ready, self._waiting, self._asked = self._all(running), {}, set()

    def next(self, turn: Turn) -> Branch | Parked:
        """The branch whose command is to be issued now."""
        if self._ready:
            return self._ready.pop()
        return self._recall() or self._choose(turn)

    def fail_if_abandoned(self, turn: Turn, running: Branch | None) -> None:
        """Fail the run, before any further call, if the code has dropped a failed branch's future.

        No code could collect that branch's error any more.
        """
        for step in self._branches.uncollected():
            if self._is_failing or not (step.is_abandoned and step.raised):
                continue
            if self._branches.take_failure(step):
                self._fail(step, running)
            elif not (running and running.replaying):
                verdicts.judge_uncollected(turn, self._main, step.raised)
                if not step.is_waived:
                    self._branches.record(turn, SwitchKind.FAIL, step.key)
                    self._fail(step, running)

    def _all(self, running: Branch | None) -> list[Branch]:
        """All open branches as a stack, with those that wait at the bottom."""
        waiting = [branch for branch, _ in reversed(self._waiting.values())]
        return [*waiting, *self._ready, *filter(None, [running])]

    def _fail(self, step: BranchStep, running: Branch | None) -> None:
        self._is_failing = True
        for branch in self._all(running):
            if not branch.is_cleanup:
                branch.cancel(f"The run fails, because its {step} has.")

    def _recall(self) -> Branch | None:
        """Follow the switches. Code may have dropped a wait, or a repair may have opened it."""
        while switch := self._branches.take_switch():
            key = key_of(*switch[:3])
            if switch.kind == SwitchKind.SIGNAL:
                self._main.program.fields.install(switch.value)
            elif switch.kind == SwitchKind.FAIL:
                for step in self._branches.uncollected():
                    if step.key == key:
                        self._fail(step, None)
            elif switch.kind == SwitchKind.RESUME:
                is_the_last_word = switch is self._branches.latest(key)
                if is_the_last_word and key in self._waiting:
                    return self._waiting.pop(key)[0]
        return None

    def _choose(self, turn: Turn) -> Branch | Parked:
        main = self._main
        waits = {b: wait for b, wait in self._waiting.values() if isinstance(wait, OpenYield)}
        for wait in waits.values() if main.mode is Mode.CHECK else ():
            wait.is_over()  # a check is to find a condition that raises
        main.go_live(turn, adds_record=False)
        main.reach_the_present()
        turn.in_flight.rule_out()
        self.fail_if_abandoned(turn, None)
        outcome = Standstill(turn, main, waits, self._asked).resolve()
        if not isinstance(outcome, Resume):
            return outcome
        key = waits[outcome.branch].key
        del self._waiting[key]
        self._branches.record(turn, SwitchKind.RESUME, key, outcome.cancel)
        outcome.branch.reach_the_present()
        return outcome.branch
