"""Judging the error that has left workflow code: a failure, a bug, or a misfit with history."""

from skipper_engine.codec import failures
from skipper_engine.definitions import error_kinds
from skipper_engine.definitions.action import ACTIONS
from skipper_engine.definitions.error_kinds import BUGS, OWN_BUGS
from skipper_engine.errors import Cancelled
from skipper_engine.history.records import FINISHED, StepOutcome
from skipper_engine.history.steps import Step
from skipper_engine.steps import doubts
from skipper_engine.steps.branch import Branch
from skipper_engine.steps.manual_undos import ManualUndos
from skipper_engine.steps.program import Program
from skipper_engine.turn.halts import (
    FIX_OR_ROLL_BACK,
    IF_IT_IS_A_FAILURE,
    RETRY_OR_RESOLVE,
    Block,
    misfit,
)
from skipper_engine.turn.turn import Turn


def judge(turn: Turn, branch: Branch, error: BaseException | None, is_final: bool = True) -> None:
    """Raise unless the code ended in a way that may end the run.

    A branch's error is not final, because the code that collects it may expect it.
    """
    program = branch.program
    if error is None:
        return branch.cursor.catch_up("returns")
    if not isinstance(error, Exception | Cancelled):
        raise error
    if is_bug(turn, program, error):
        raise bug(turn, branch, error)
    if not branch.cursor.behind:
        step = _unexpected_source(program, error) if is_final else None
        if step := step or _overtaken_by_the_cancel(turn, branch):
            raise _unexpected(turn, branch, step)
        return None
    problem = failures.in_words(error)
    if (step := program.errors.source_of(error)) and step.late:
        raise Block(
            f"{step}, which was added at a point that the run had passed, raised {problem}. "
            f"{RETRY_OR_RESOLVE} Rolling back also lets the run go on.",
            step=step,
            error=step.error,
        )
    stored = failures.encode(error)
    turn.note_error(error, stored)
    where = f"where the run had gone on to {branch.cursor.expected()}"
    raise misfit(f"it raises {problem} {where}.", stored)


def judge_uncollected(turn: Turn, branch: Branch, error: BaseException) -> None:
    """Raise unless a branch's error, which no code has asked for, may fail the run."""
    if step := _unexpected_source(branch.program, error):
        raise _unexpected(turn, branch, step)


def is_bug(turn: Turn, program: Program, error: BaseException) -> bool:
    """Whether the workflow's own code has run into an error that nobody raised on purpose."""
    if not isinstance(error, Exception) or _unexpected_source(program, error):
        return False
    is_a_librarys = turn.engine.environment.is_bug(error) and not program.errors.source_of(error)
    return is_a_librarys or not _is_deliberate(program, error)


def _is_deliberate(program: Program, error: BaseException) -> bool:
    def recorded(error: BaseException) -> bool | None:
        if (step := program.errors.source_of(error)) is None:
            return None
        if step.last.outcome != StepOutcome.UNEXPECTED:
            return True
        # A copy has no frames that could show a `raise`, so only today's fail_on can count.
        action = ACTIONS.get(step.last.action)
        fail_on = program.fail_on + (action.fail_on if action else ())
        return error_kinds.is_deliberate(failures.decode(step.error or b""), fail_on, BUGS)

    return error_kinds.is_deliberate(error, program.fail_on, OWN_BUGS, recorded)


def _unexpected_source(program: Program, error: BaseException) -> Step | None:
    """The call whose unexpected error this is, or holds."""
    for member in error_kinds.members_of(error):
        held = (member, member.__cause__)
        step = next(filter(None, (one and program.errors.source_of(one) for one in held)), None)
        if (
            step
            and step.last.outcome == StepOutcome.UNEXPECTED
            and not _is_deliberate(program, member)
        ):
            return None if _is_deliberate(program, error) else step
    return None


def _overtaken_by_the_cancel(turn: Turn, branch: Branch) -> Step | None:
    """The call whose unexpected error was being handled where the cancel landed."""
    error = branch.cancelled.__context__ if branch.cancelled else None
    step = _unexpected_source(branch.program, error) if isinstance(error, Exception) else None
    return step if step and doubts.holds_up_a_cancel(turn, step) else None


def note_origin(turn: Turn, program: Program, error: BaseException, stored: bytes | None) -> None:
    if (step := program.errors.source_of(error)) is None:
        turn.note_error(error, stored)
    elif not (turn.error_origin and turn.error_origin.stored == step.error):
        turn.note_error(None, step.error)


def _unexpected(turn: Turn, branch: Branch, step: Step) -> Block:
    branch.save_fields_if_possible(turn)
    problem = str(failures.summary(step.error or b"")).rstrip(".")
    reason = f"{step} raised {problem}. Nobody raised that on purpose, so the run was not undone."
    history = turn.history
    since = [s for s in history.main_steps() if s.order > step.order and s.last.action[0] != "#"]
    if undo := ManualUndos(history).since(step):
        reason += f" But its code has called {undo} since, so it can't go on: cancel() it."
    else:
        if since:
            more = f" and {len(since) - 1} more" * (len(since) > 1)
            reason += f" Since then it has made {since[0]}{more}, which a repair leaves done."
        reason += f" Fix the cause. {RETRY_OR_RESOLVE} {IF_IT_IS_A_FAILURE} Or cancel() the run."
    return Block(reason, heals=False, step=step, error=step.error)


def bug(turn: Turn, branch: Branch, error: BaseException) -> Block:
    branch.save_fields_if_possible(turn)
    problem, stored = failures.in_words(error), failures.encode(error)
    turn.note_error(error, stored)
    if branch.scope == FINISHED:
        return Block(f"on_finished raised {problem}. {FIX_OR_ROLL_BACK}", error=stored)
    more = "" if isinstance(error, BUGS) else f" {IF_IT_IS_A_FAILURE} To undo the run, cancel() it."
    return Block(f"The workflow's code raised {problem}. {FIX_OR_ROLL_BACK}{more}", error=stored)
