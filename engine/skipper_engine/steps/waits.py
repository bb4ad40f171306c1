"""The command of waits and sleeps, and how replay finds the record of each."""

from dataclasses import dataclass
from functools import partial

from skipper_engine import context
from skipper_engine.errors import DefinitionError
from skipper_engine.history.records import MAIN, WAIT, StepOutcome, Wait
from skipper_engine.history.steps import Step, label
from skipper_engine.steps.branch import Branch, Mode, Yielded
from skipper_engine.steps.commands import Answer, Command, Done
from skipper_engine.steps.cursor import is_skippable
from skipper_engine.steps.live_wait import Condition, Deadline, LiveWait, WaitAmongBranches, holds
from skipper_engine.turn.halts import misfit
from skipper_engine.turn.turn import Turn


@dataclass(slots=True)
class WaitUntil(Command):
    """`wait_until`, or with no condition a sleep. Its answer is whether the condition held."""

    condition: Condition | None
    deadline: Deadline
    name: str | None
    admits_signals = True

    def step(self, turn: Turn, branch: Branch) -> Answer:
        condition, definition = self.condition, branch.program.definition
        assert definition
        if condition and branch.scope == MAIN and definition.takes_events:
            raise DefinitionError(
                "A machine's handlers and hooks can't call wait_until, because no event is taken "
                "until they return. Make what it waits for a state."
            )
        site = definition.outline.site_at(branch.frame())
        key, step = branch.cursor.take(
            WAIT, self.name, None, partial(_is_the_same_wait, branch, site)
        )
        if step:
            self._check_fit(branch, step, site)
        if step and branch.has_interjections:
            branch.install_interjections(before=step.position)
        if step and turn.history.switches:
            branch.pass_switches(before=step.position)
        branches = branch.program.branches
        has_yielded = branches.has_yielded(key)
        is_live = step is None or not step.settled
        if is_live:
            branch.cursor.catch_up(f"reaches {label(WAIT, key)}")
        if is_live and not has_yielded:
            branch.go_live(turn, adds_record=step is None)
        is_next = bool(branch.cursor.skippable_waits) and install_skipped(turn, branch, step)
        is_next = is_next or step is None or not is_skippable(step)
        if branches.resumes_later(key):
            return Yielded(key)
        if step is None or is_live or has_yielded:
            # A wait that has begun alone keeps its signals' changes in its own record.
            kind = (
                WaitAmongBranches if has_yielded or (branch.has_company and not step) else LiveWait
            )
            if unfinished := kind(turn, branch, key, step, condition, self.deadline, site).run():
                return unfinished
            step = turn.history.steps[key]
        if is_next:
            branch.program.fields.install(step.last.changes)
        if condition and is_next and not (is_live or step.optional or branch.mode is Mode.REBUILD):
            _check_condition(turn, branch, step, condition)
        branch.passed(step)
        if step.last.outcome == StepOutcome.CANCELLED:
            return Done(branch.cancelled_at(step))
        return Done(step.last.outcome == StepOutcome.MET)

    def _check_fit(self, branch: Branch, step: Step, site: bytes) -> None:
        if isinstance(step.last, Wait) and step.last.sleep != (self.condition is None):
            was, now = ("sleep", "wait_until") if step.last.sleep else ("wait_until", "sleep")
            raise misfit(f"{step} was a {was}, and is now a {now}.")
        if self.name is None and _site_of(step) not in (b"", site):
            _check_site(branch, step, site, self.deadline)


def _site_of(step: Step) -> bytes:
    return (isinstance(step.last, Wait) and step.last.site) or b""


def _is_the_same_wait(branch: Branch, site: bytes, step: Step) -> bool:
    """Whether an optional step is this wait. One outside a handler may have been edited since."""
    if step.handling or _site_of(step) == site:
        return _site_of(step) == site
    assert isinstance(step.last, Wait) and branch.program.definition
    return not branch.program.definition.outline.has_shifted(
        site, _site_of(step), step.last.sites or b""
    )


def _check_site(branch: Branch, step: Step, site: bytes, deadline: Deadline) -> None:
    record = step.last
    assert isinstance(record, Wait) and branch.program.definition
    if record.sleep and deadline(record.began) == record.until:
        return  # one sleep is as good as another of its length
    if branch.program.definition.outline.has_shifted(site, _site_of(step), record.sites or b""):
        raise misfit(
            f"waits were added, removed or reordered, so that another one has taken the place of "
            f"{step}. Put the change behind sk.version()."
        )


def _check_condition(turn: Turn, branch: Branch, step: Step, condition: Condition) -> None:
    """Ask a replayed wait's condition. Even if it timed out, that shows the futures it watched."""
    inside = context.InCondition(context.current(), as_of=step.order)
    if (
        not holds(turn, branch, step.key, condition, inside)
        and step.last.outcome == StepOutcome.MET
    ):
        raise misfit(
            f"the run went on from {step} because its condition held, and now that is false there. "
            "Put the change behind sk.version()."
        )


def install_skipped(turn: Turn, branch: Branch, step: Step | None) -> bool:
    """Signals keep their effect and their order when code drops or moves a named wait.

    False if `step` was itself installed that way, ahead of its call.
    """
    for earlier in branch.cursor.skippable_waits_until(step):
        if earlier is step:
            return True
        branch.program.fields.install(earlier.last.changes)
        if earlier.last.outcome == StepOutcome.OPEN:
            turn.record(earlier.last._replace(outcome=StepOutcome.DROPPED.value))
    return False
