"""A wait that goes on while other branches run, as the scheduler sees it."""

from collections.abc import Callable, Collection

from skipper_engine.codec import failures
from skipper_engine.errors import RunCancelled
from skipper_engine.history.records import Key, StepOutcome, SwitchKind
from skipper_engine.history.steps import Step
from skipper_engine.steps.branch import Branch, Cancellation, Yielded
from skipper_engine.steps.commands import Done
from skipper_engine.store.rows import InboxMessage
from skipper_engine.turn.turn import Turn


class OpenYield(Yielded):
    """A yield that history has not ended. It lasts for a turn, and the next one makes it anew."""

    key: Key
    # When it times out, or is to be looked at again.
    until: int | None = None
    takes_signals = False
    is_cancellable = True
    # It is a direct call of an action, so a cancel waits until that has ended or stopped.
    is_a_call = False

    def __init__(
        self,
        key: Key,
        what: str,
        is_over: Callable[[], bool],
        watched: Collection[Step] = (),
        needs_all: bool = False,
    ) -> None:
        """`watched` has the children and branches whose ends it waits for."""
        super().__init__(key)
        self.what, self.is_over, self.watched, self.needs_all = what, is_over, watched, needs_all

    def begin(self, turn: Turn, branch: Branch) -> "OpenYield":
        """Record the yield, unless an earlier turn has."""
        if not branch.program.branches.has_yielded(self.key):
            branch.go_live(turn, adds_record=False)
            branch.program.branches.record(turn, SwitchKind.YIELD, self.key)
        return self

    def comes_first(self, message: InboxMessage, cancellation: Cancellation | None) -> bool:
        """Whether the signal has to be applied before this may time out or be cancelled."""
        return False

    def time_out(self, is_certain: bool) -> bool:
        """End it at its deadline. False if it has none, or a signal has come in time after all."""
        return False

    def end(self, cancellation: Cancellation | None) -> bytes | None:
        """End it as met, or with that cancel. Gives what the resume's record is to hold."""
        return cancellation.stored() if cancellation else None


def recalled(branch: Branch, key: Key) -> Done | Yielded | None:
    """Hold the branch until it is its turn, and then give it the cancel that ended the wait."""
    branches = branch.program.branches
    if branches.resumes_later(key):
        return Yielded(key)
    resume = branches.latest(key)
    return Done(branch.cancelled_by(resume.value)) if resume and resume.value else None


def was_stopped(step: Step) -> bool:
    """Whether a cancel has ended this child or branch, and not a result or an error of its own."""
    if step.last.outcome == StepOutcome.FAILED and step.child:
        return failures.summary(step.error or b"").type == RunCancelled.__name__
    return step.last.outcome in (StepOutcome.DROPPED, StepOutcome.CANCELLED)
