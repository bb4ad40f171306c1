"""What a failed attempt leads to: another attempt, an error for workflow code, or a person."""

from typing import NamedTuple

from skipper_engine.clock import SECOND, nanos
from skipper_engine.definitions import error_kinds, network
from skipper_engine.definitions.policies import Again, NotAgain, Verdict
from skipper_engine.errors import RetryableError
from skipper_engine.history.records import Doubt, StepOutcome
from skipper_engine.history.steps import Step
from skipper_engine.steps import doubts
from skipper_engine.steps.live_call import Call
from skipper_engine.steps.transactional import RolledBack
from skipper_engine.store import conflicts
from skipper_engine.turn.turn import Turn

# Middleware is retried whatever it raises, but only network trouble is worth waiting out.
_MIDDLEWARE_ATTEMPTS = 5
_FIRST_PAUSE, _LONGEST_PAUSE = SECOND // 25, 600 * SECOND


class Ruling(NamedTuple):
    """What to record for a failed attempt. With a `pause`, another follows."""

    outcome: StepOutcome
    error: Exception
    doubt: int
    pause: int | None = None
    changes: bytes | None = None
    excused: bool = False


def rule(
    turn: Turn, call: Call, step: Step | None, raised: Exception, number: int, is_awaited: bool
) -> Ruling:
    """`is_awaited` says that a cancel is waiting to hear how the call ended."""
    retry, error = call.retry, raised.error if isinstance(raised, Verdict) else raised
    try:
        retryable = isinstance(raised, Again) if error is not raised else retry.covers(error)
        changes = call.changes()
    except Exception as bug:
        return Ruling(StepOutcome.STUCK, bug, Doubt.ERROR)
    is_deliberate = error_kinds.is_deliberate(error, call.fail_on, call.bugs)
    so_far = step.doubt if step else Doubt.NONE
    doubt = doubts.doubt_of(error, is_deliberate or isinstance(error, RetryableError), so_far)
    if call.transactional and conflicts.is_a_databases(error):
        doubt = Doubt.NONE  # its writes were rolled back

    if isinstance(raised, RolledBack):
        return Ruling(
            StepOutcome.RETRY, error, Doubt.NONE, _excused_pause(turn, step), excused=True
        )
    number -= step.excused if step else 0
    if isinstance(raised, Again) and raised.pause is not None:
        return Ruling(StepOutcome.RETRY, error, doubt, raised.pause)
    if retryable and _has_attempts_left(call, error, number):
        return Ruling(StepOutcome.RETRY, error, doubt, _pause(turn, call, error, number))

    ran_out = (retryable and not call.is_single) or (
        isinstance(raised, NotAgain) and raised.ran_out
    )
    if ran_out or not is_deliberate:
        doubt = max(doubt, so_far)  # it says nothing about earlier attempts
    if (
        error_kinds.is_bug(error, call.fail_on, call.bugs)
        or call.undoes
        or call.only_watches
        or (retry.then_block and (retryable or error is not raised))
        or (call.needs_an_answer and doubt)
        or (ran_out and is_awaited)
    ):
        return Ruling(StepOutcome.STUCK, error, doubt)
    outcome = StepOutcome.FAILED if is_deliberate or ran_out else StepOutcome.UNEXPECTED
    return Ruling(outcome, error, doubt, changes=changes)


def _excused_pause(turn: Turn, step: Step | None) -> int:
    """The pause is short after a conflict, and ever longer if a statement always times out."""
    if step is None or not step.failures:
        return _FIRST_PAUSE
    usual = min(_FIRST_PAUSE << min(step.excused, 20), turn.engine.policy.grace)
    return max(usual, min((turn.now() - step.failing_since) // 20, _LONGEST_PAUSE))


def _has_attempts_left(call: Call, error: Exception, number: int) -> bool:
    if call.only_watches and call.retry.attempts is None and not network.trouble_of(error):
        return number < _MIDDLEWARE_ATTEMPTS
    return call.retry.allows(number + 1)


def _pause(turn: Turn, call: Call, error: Exception, number: int) -> int:
    if isinstance(error, RetryableError) and error.after is not None:
        return nanos("after", error.after)
    usual = int(call.retry.pause_after(number) * turn.engine.clock.jitter())
    trouble = network.trouble_of(error)
    return max(usual, trouble.pause(turn.now())) if trouble else usual
