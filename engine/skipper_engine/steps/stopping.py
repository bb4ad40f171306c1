"""Whether a cancel may stop an attempt that is under way, and what that leaves in doubt.

| The action                          | It is stopped                      | And then           |
| ----------------------------------- | ---------------------------------- | ------------------ |
| Has no undo, and nothing to undo    | Yes                                | The cancel lands   |
| Has none, and may be the shipment   | Only at `progress`, if no doubt    | The cancel lands   |
| Has one                             | If no doubt, and it may be retried | It runs to its end |
| Has one, with even_if_failed=True   | Yes                                | It is undone       |
| Has one, with even_if_failed=False  | No: its effect would be kept       |                    |

A cancel with `force`, or with no undos, stops any of these. None stops an undo, or cleanup.
"""

from skipper_engine.definitions.action import ACTIONS
from skipper_engine.errors import Cancelled
from skipper_engine.history.documents import CancelNotice
from skipper_engine.history.records import Doubt
from skipper_engine.history.steps import Step
from skipper_engine.steps.branch import Branch
from skipper_engine.steps.live_call import Call
from skipper_engine.turn.halts import PASSED_ITS_TIMEOUT
from skipper_engine.turn.output import Stop, StopCause
from skipper_engine.turn.turn import Turn


def stop_for(
    turn: Turn, branch: Branch, call: Call, step: Step | None, stored: bytes | None
) -> Stop | None:
    """Another thread asks this, so it only reads. `step` has the earlier attempts.

    It must give None wherever `AttemptLoop` would then neither land the cancel nor make the next
    attempt to its end, or the action would be stopped and begun again for ever.
    """
    notice, deadline = CancelNotice.read(stored) if stored else None, turn.start.deadline
    is_cleanup = branch.cancelled or not branch.may_be_cancelled
    if is_cleanup or branch.cursor.behind or call.only_watches:
        return None
    # A blocked child holds the timeout off, and finding one would take a query.
    is_overdue = deadline is not None and deadline <= turn.now() and not turn.history.open_children
    if notice is None and not is_overdue:
        return None
    error = Cancelled(notice.reason) if notice else Cancelled(PASSED_ITS_TIMEOUT, True)
    if notice and (notice.force or not notice.compensate):
        return Stop(StopCause.CANCEL, error, cuts_a_coroutine=True)
    if call.undoable:
        return Stop(StopCause.CANCEL, error, True) if _can_be_made_good(call, step) else None
    has_stakes = turn.has_stakes or bool(notice and notice.has_stakes)
    if has_stakes and step and step.doubt:
        return None
    return Stop(StopCause.CANCEL, error, cuts_a_coroutine=not has_stakes)


def doubt_after(call: Call) -> Doubt:
    """An undo needs to know how far the action got, unless the database has rolled it back."""
    return Doubt.LOST_REPLY if call.undoable and not call.transactional else Doubt.NONE


def _can_be_made_good(call: Call, step: Step | None) -> bool:
    """Whether an undoable action that is stopped halfway will be undone, with no person's help."""
    action = ACTIONS.get(call.action)
    if action and action.undo_even_if_failed is not None:
        return action.undo_even_if_failed
    made = 1 + (step.failures - step.excused if step else 0)
    return not (step and step.doubt) and call.retry.allows(made + 1)
