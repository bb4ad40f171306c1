"""Which call of a rerun repeats an earlier run's call whose outcome is unknown.

| The new call                                   | Is                                             |
| ---------------------------------------------- | ---------------------------------------------- |
| Is the first with that one's arguments         | Its next attempt, with its key and its doubt   |
| Has other arguments, and is in that one's place | Stuck: only a person can say if it is the same |
| Any other                                      | A new call                                     |
"""

from typing import Any, NamedTuple

from skipper_engine.codec import failures
from skipper_engine.errors import RetryableError, SkipperError
from skipper_engine.history.lineage import UnknownCall
from skipper_engine.history.records import Key, StepOutcome
from skipper_engine.steps.matching import Arguments
from skipper_engine.turn.turn import Turn


class UnclearRepeat(SkipperError):
    """The error that is recorded for a call that may be an earlier one, for a person to decide."""


class Forerunner(NamedTuple):
    """An unknown call that a new one has to reckon with."""

    call: UnknownCall
    # The parameters in which the two differ.
    differences: list[str]

    def first_record(self) -> tuple[StepOutcome, bytes, dict[str, Any]]:
        """The outcome, the error and the other fields that the new call's step begins with."""
        was = self.call.record
        if not self.differences:
            error: Exception = RetryableError("An earlier run made this call, and got no answer.")
            more = {"given_key": was.given_key, "doubt": was.doubt, "excused": True}
            return StepOutcome.RETRY, failures.encode(error), more
        error = UnclearRepeat(
            f"an earlier run called {was.action} in this place with another value for "
            f"{', '.join(self.differences)}, and that call may have had its effect. Its key was "
            f"{was.given_key}."
        )
        return StepOutcome.STUCK, failures.encode(error), {"given_key": was.given_key, "doubt": 0}


def forerunner(turn: Turn, action: str, key: Key, arguments: Arguments) -> Forerunner | None:
    """Look among the unknown calls that no step has repeated yet, for a call that has no step."""
    calls = turn.lineage.unknown_calls if turn.lineage else ()
    if not (calls := [call for call in calls if call.record.action == action]):
        return None
    taken, unclear = turn.history.given_keys, None
    # The one in its own place comes first, since several may have the same arguments.
    for call in sorted(calls, key=lambda call: call.record[:3] != (key.scope, action, key.place)):
        if call.key not in taken:
            found = Forerunner(call, arguments.differences(step := call.step))
            if not found.differences:
                return found
            # The run of a delayed action has one call, and is only given what is in its place.
            if not call.has_no_place and (step.key == key or turn.start.key):
                unclear = found
    return unclear
