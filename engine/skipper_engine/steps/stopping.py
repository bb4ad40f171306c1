"""Whether a cancel may stop an attempt that is under way, and what that leaves in doubt.

| The action                                  | It is stopped                   | And then         |
| ------------------------------------------- | ------------------------------- | ---------------- |
| Has an undo                                 | Unless an attempt is in doubt   | See `doubts`     |
| Has none, and the run has nothing to undo   | Yes                             | The cancel lands |
| Has none, and may be the point of no return | Only at `progress`, if no doubt | The cancel lands |
| Is an undo, or cleans up after the cancel   | No                              |                  |

A cancel with `force`, or with no undos, stops any of the first three.
"""

from skipper_engine.errors import Cancelled
from skipper_engine.history.documents import CancelNotice
from skipper_engine.history.records import MAIN, Doubt
from skipper_engine.history.steps import Step
from skipper_engine.steps import doubts
from skipper_engine.steps.branch import Branch
from skipper_engine.steps.live_call import Call
from skipper_engine.turn.turn import Turn


def cancel_for(
    turn: Turn, branch: Branch, call: Call, step: Step | None, stored: bytes | None, is_abrupt: bool
) -> Cancelled | None:
    """Another thread asks this, so it only reads. `step` has the earlier attempts."""
    notice, deadline = CancelNotice.read(stored) if stored else None, turn.start.deadline
    if notice and notice.force and branch.scope == MAIN and not branch.cursor.behind:
        return Cancelled(notice.reason)
    if not branch.may_be_cancelled or branch.cancelled or branch.cursor.behind or call.only_watches:
        return None
    # A blocked child holds the timeout off, and finding one would take a query.
    is_overdue = deadline is not None and deadline <= turn.now() and not turn.history.open_children
    if notice is None and not is_overdue:
        return None
    if notice is None or notice.compensate:
        is_in_doubt = bool(step and step.doubt)
        has_stakes = turn.has_stakes or bool(notice and notice.has_stakes)
        if step and doubts.needs_an_answer(step):
            return None
        if has_stakes and not call.undoable and (is_abrupt or is_in_doubt):
            return None
    return Cancelled(notice.reason) if notice else Cancelled("The run passed its timeout.", True)


def doubt_after(call: Call) -> Doubt:
    """An undo needs to know how far the action got, unless the database has rolled it back."""
    return Doubt.LOST_REPLY if call.undoable and not call.transactional else Doubt.NONE
