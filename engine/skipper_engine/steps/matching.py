"""Whether a call or a wait is the one that its record was made for. Replay guesses nothing."""

import dis
from collections.abc import Callable, Collection
from types import FrameType, NoneType
from typing import Any, NamedTuple

from skipper_engine import app_code
from skipper_engine.codec import blob
from skipper_engine.codec.abridging import Abridged
from skipper_engine.codec.signatures import Signature
from skipper_engine.history.records import SIGNAL, Key
from skipper_engine.history.steps import SUCCEEDED, Step, label
from skipper_engine.steps import doubts
from skipper_engine.steps.branch import Branch
from skipper_engine.turn.halts import misfit

NOTHING = blob.pack(None)


class Arguments(NamedTuple):
    """The arguments of a call that code is making. The engine's own calls have no signature."""

    stored: bytes | None
    signature: Signature | None = None
    may_change: Collection[str] = ()
    # For one of the engine's own: whether other stored bytes mean the same.
    equals: Callable[[bytes], bool] | None = None

    def differences(self, step: Step) -> list[str]:
        if step.was_given(self.stored) or step.arguments is None:
            return []
        if self.signature is None or self.stored is None:
            return [] if self.equals and self.equals(step.arguments) else ["its arguments"]
        old = step.arguments
        if step.digests:
            old = self.signature.restore(Abridged(old, step.digests), self.stored)
        found = self.signature.differences(old, step.form, self.stored)
        return [name for name in found if name not in self.may_change]

    def fit(self, step: Step) -> bool:
        return not self.differences(step)


def take(
    branch: Branch, action: str, name: str | None, arguments: Arguments
) -> tuple[Key, Step | None]:
    """The call's key, and its step if it has been made before."""
    key, step = branch.cursor.take(action, name, arguments.stored, arguments.fit)
    if step and (changed := arguments.differences(step)) and not _is_a_harmless_edit(branch, step):
        raise misfit(_explain(branch, step, changed, arguments))
    if step is None and name is None and (twin := _twin_after_a_repair(branch, action)):
        raise misfit(
            f"since the repair it calls {action.lstrip('#')} with other arguments than {twin} had, "
            "and that may be the same call again. If no edit has caused that, cancel the run."
        )
    return key, step


def _twin_after_a_repair(branch: Branch, action: str) -> Step | None:
    """A step from before a repair that this new call might repeat.

    A handler's notice of the failure is no twin of a notice of success. Nor is a later call, if
    the same code has to make other calls before it gets there.
    """
    if not (leftovers := branch.cursor.leftovers()):
        return None
    ahead = next((step for step in leftovers if not step.handling), None)
    for step in leftovers:
        if step.last.action == action:
            is_later = step is not ahead and step.code == branch.program.code
            if doubts.has_undo(step) or not (step.handling or is_later):
                return step
    return None


def pass_over(branch: Branch, action: str, key: Key, hint: Any) -> None:
    """Skip a call that newer code makes in a transition that is over, unless its result is used."""
    if hint is not NoneType and _is_result_used(branch.frame()):
        raise misfit(
            f"it needs the result of {label(action, key)}, which was added to a transition that "
            "is over. Put the call behind sk.version()."
        )


def _is_result_used(frame: FrameType | None) -> bool:
    """Whether the app's code does anything with the result of the call that it is making."""
    while frame and app_code.package_of(frame) in app_code.OURS:
        frame = frame.f_back
    while frame and app_code.package_of(frame) not in app_code.OURS:
        later = (i.opname for i in dis.get_instructions(frame.f_code) if i.offset > frame.f_lasti)
        if (following := next(later, None)) != "RETURN_VALUE":
            return following != "POP_TOP"
        frame = frame.f_back
    return False


def _is_a_harmless_edit(branch: Branch, step: Step) -> bool:
    """Whether nothing that the run does from here on can depend on what that call was given."""
    # A signal's result is only a receipt, so to the code it is as if it returned None.
    gave_nothing = step.last.value == NOTHING or step.last.action == SIGNAL
    is_finished = step.last.outcome in SUCCEEDED and gave_nothing
    return step.code != branch.program.code and is_finished and not doubts.has_undo(step)


def _explain(branch: Branch, step: Step, changed: list[str], arguments: Arguments) -> str:
    # With no values, which may be private, and which would give every run a reason of its own.
    problem = f"{step} is given another value for {', '.join(changed)} than the recorded one."
    if step.code == branch.program.code:
        problem += (
            " The workflow's code is the same, so that may come from the clock, from chance or "
            "from the order of a set. Use sk.now(), sk.uuid4(), sorted() or an action."
        )
    else:
        problem += (
            " It was edited, or calls were added, removed or reordered. Put the change behind "
            "sk.version()."
        )
    if arguments.signature and not step.is_workflow:
        problem += f" If it makes no difference, give the action may_change={tuple(changed)!r}."
    return problem
