"""Whether an action may have been in flight: begun, and not recorded. It is decided only here.

Nothing is written before an action starts, so a lost lease has to stand for that mark. The row's
`lost` counts the leases lost in a row, and carries the doubt from one turn to the next.

| What happens                                    | An action may be in flight                   |
| ----------------------------------------------- | -------------------------------------------- |
| A turn begins                                   | If `lost` is above 0                         |
| Replay answers a call from history              | As before: a later call was the one          |
| A live call, with recorded steps still ahead    | As before                                    |
| A live call that newer code has put in the past | It is marked, and a later one may be as well |
| Any other live call                             | It is marked, and nothing after it can be    |
| A live wait, an ending, or a new generation     | No: the last owner would have stopped there  |
| An outage cuts an attempt, or loses its record  | Yes, so the run is given back with `lost` 1  |
| A person resolves the call that was stuck       | No, unless that call was in the past         |
| A person makes any other repair                 | As before, with `lost` back at 1 at most     |

To mark a call is to record it as LOST, so that it is made again even if a cancel is waiting. Three
kinds go unmarked: one that is stuck, one whose result isn't saved at once, and one at which a
cancel lands that the last owner had already seen (the row's `heeded`), and so never began it.
"""

from collections.abc import Callable

from skipper_engine.errors import RowHeld
from skipper_engine.history.steps import STUCK, Step
from skipper_engine.store.rows import Run


class InFlight:
    """One turn's knowledge of that."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self.is_possible = run.lost > 0
        self._has_cut_an_attempt = False

    def marks(
        self, step: Step | None, is_immediate: bool, is_late: bool, is_cancelled: Callable[[], bool]
    ) -> bool:
        """Whether to mark a live call that has no recorded steps ahead of it."""
        if not self.is_possible or (step and step.settled):
            return False
        self.is_possible = is_late
        # A backoff is no excuse: by the last owner's clock it may have been over.
        is_stuck = step is not None and step.last.outcome in STUCK
        return is_immediate and not is_stuck and not (self._run.heeded and is_cancelled())

    def rule_out(self) -> None:
        self.is_possible = False

    def note_interruption(self, error: BaseException) -> None:
        """An attempt was cut short. It may have had its effect, unless it never got its row."""
        self._has_cut_an_attempt = not isinstance(error, RowHeld)

    def note_handover(self, loses_records: bool) -> bool:
        """Whether this turn itself leaves an action in flight."""
        leaves_one = self._has_cut_an_attempt or loses_records
        self.is_possible |= leaves_one
        return leaves_one

    def lost(self, has_progressed: bool) -> int:
        """The row's `lost` after a write. Progress ends the count, but not the doubt."""
        return max(0 if has_progressed else self._run.lost, int(self.is_possible))


def lost_after_a_repair(run: Run, resolved: Step | None = None) -> int:
    return 0 if resolved and not (resolved.settled or resolved.late) else min(run.lost, 1)
