"""Calls that gave no result and may have had their effect all the same, and what they hold up.

| The call in doubt                  | A cancel or a timeout                | The run's undos    |
| ---------------------------------- | ------------------------------------ | ------------------ |
| Has an undo                        | Waits for its outcome                | Find that out      |
| Has one, with even_if_failed=True  | Lands                                | Undo it            |
| Has one, with even_if_failed=False | Lands                                | Pass over it       |
| Has none, and its reply was lost   | Waits, if there is anything to undo  | Pass over it       |

An attempt that a crash cut short, or that a person has asked for, is always made first. A cancel
with `force`, or with no undos, waits for nothing.
"""

from contextlib import suppress
from http import HTTPStatus

from skipper_engine.codec import failures
from skipper_engine.definitions import network
from skipper_engine.definitions.action import ACTIONS
from skipper_engine.errors import CodecError
from skipper_engine.history.records import Doubt, StepOutcome
from skipper_engine.history.steps import Step
from skipper_engine.status import Status
from skipper_engine.turn.turn import Turn


def doubt_of(error: BaseException, is_foreseen: bool, so_far: int) -> int:
    """What one attempt's error leaves open. An error that the app foresaw is an answer."""
    if trouble := network.trouble_of(error, in_passing=True):
        return max(trouble.doubt, so_far)
    status = network.status_behind(error) or 0
    if status >= HTTPStatus.INTERNAL_SERVER_ERROR:  # the server itself doesn't know how far it got
        return max(Doubt.CONNECTION, so_far)
    if status == HTTPStatus.CONFLICT and so_far:  # it may still be at work on the earlier attempt
        return so_far
    return Doubt.NONE if is_foreseen else Doubt.ERROR


def has_undo(step: Step) -> bool:
    action = ACTIONS.get(step.last.action)
    return step.undoable or bool(action and action.undo)


def needs_an_answer(step: Step) -> bool:
    """Whether it can neither be undone nor passed over before its outcome is known."""
    action = ACTIONS.get(step.last.action)
    is_waived = action is not None and action.undo_even_if_failed is not None
    return bool(step.doubt) and has_undo(step) and not is_waived


def warning(turn: Turn, stuck_at: Step | None) -> str:
    """Tell whoever may cancel a blocked run of another call that the undos would pass over."""
    history = turn.history
    for step in reversed(history.main_steps() if turn.has_stakes and not history.ending else []):
        is_open = (
            step.last.outcome == StepOutcome.UNEXPECTED and step.position not in history.cleared
        )
        if is_open and step.doubt and step is not stuck_at and not has_undo(step):
            problem = "an error"
            with suppress(CodecError):  # damaged data has to block all the same
                problem = str(failures.summary(step.error or b"")).rstrip(".")
            return f" Earlier, {step} raised {problem}. It may have had its effect."
    return ""


def holds_up_a_cancel(turn: Turn, step: Step) -> bool:
    notice = turn.cancel
    if not step.doubt or (notice and (notice.force or not notice.compensate)):
        return False
    if needs_an_answer(step) or step.last.outcome in (StepOutcome.LOST, StepOutcome.RESET):
        return True
    # It may be the action that can't be taken back, with `clear_compensations` right behind it.
    if has_undo(step) or not turn.has_stakes:
        return False
    # Whoever cancels a blocked run has had the chance to read why it is blocked.
    is_seen = turn.run.status == Status.BLOCKED and notice is not None and not notice.unseen
    is_only_refused = step.last.outcome == StepOutcome.RETRY and not step.was_left_in_doubt
    return step.doubt == Doubt.LOST_REPLY or not (is_seen or is_only_refused)
