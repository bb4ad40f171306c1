"""Running a workflow's method and its `on_finished`, and judging how they ended."""

from contextlib import suppress
from functools import singledispatch
from typing import Any

from skipper_engine.codec import failures
from skipper_engine.definitions import error_kinds
from skipper_engine.definitions.action import ACTIONS
from skipper_engine.definitions.error_kinds import BUGS, OWN_BUGS
from skipper_engine.definitions.functions import check_done
from skipper_engine.definitions.workflow import Definition
from skipper_engine.errors import Cancelled, CodecError
from skipper_engine.execution.driver import Driver
from skipper_engine.execution.execution import Execution, execution_for
from skipper_engine.history.documents import State
from skipper_engine.history.records import FINISHED, MAIN, Ending, StepOutcome
from skipper_engine.history.steps import Step
from skipper_engine.status import Status
from skipper_engine.steps import doubts
from skipper_engine.steps.attempts import stuck
from skipper_engine.steps.branch import Branch, Mode
from skipper_engine.steps.interjections import BeginMethod
from skipper_engine.steps.manual_undos import ManualUndos
from skipper_engine.steps.program import Program
from skipper_engine.steps.waits import install_skipped
from skipper_engine.turn.halts import (
    FIX_OR_ROLL_BACK,
    IF_IT_IS_A_FAILURE,
    RETRY_OR_RESOLVE,
    Block,
    ContinueAsNew,
    HistoryEnded,
    misfit,
)
from skipper_engine.turn.turn import Turn


@singledispatch
def program_for(definition: Definition, turn: Turn) -> Program:
    """The program of one run. The machine layer registers its own kind."""
    return Program(turn, definition)


def main_execution(turn: Turn, definition: Definition, mode: Mode = Mode.LIVE) -> Execution:
    """The workflow's method, from its first line."""
    given, program = definition.signature.decode(turn.start.input), program_for(definition, turn)
    program.load_fields(turn, definition)

    def method() -> Any:
        program.instance.__init__()
        here = execution_for("a workflow's method")
        if here.branch.has_interjections and not definition.takes_events:
            here.ask(BeginMethod())
        return program.run(given.args, given.kwargs)

    return Execution(turn, program, MAIN, method, mode)


def run_main(driver: Driver, main: Execution, definition: Definition) -> Ending | None:
    """Run the method to its end. Gives how the run is to end, or None if it continues as new."""
    driver.run(main)
    turn, branch = driver.turn, main.branch
    error = None if isinstance(main.error, ContinueAsNew) else main.error
    _judge(turn, branch, error)
    install_skipped(turn, branch, None)
    branch.reach_the_present()
    branch.save_fields(turn)
    now = turn.now()
    stored_error = failures.encode(error) if isinstance(error, Exception) else None
    if cancelled := branch.cancelled or (error if isinstance(error, Cancelled) else None):
        status = Status.TIMED_OUT if cancelled.timed_out else Status.CANCELLED
        return Ending(status.value, now, None, stored_error, cancelled.reason, compensate=True)
    if error:
        _note_origin(turn, branch.program, error, stored_error)
        reason = str(failures.describe(error))
        return Ending(Status.FAILED.value, now, None, stored_error, reason, compensate=True)
    if branch.next_generation:
        return None
    return Ending(Status.COMPLETED.value, now, definition.signature.result.checked(main.value))


def run_on_finished(
    turn: Turn, definition: Definition, ending: Ending, main: Execution | None
) -> None:
    if main is None and ending.replays:
        # For the instance's plain attributes. Its state fields come from the ending.
        with suppress(Block, HistoryEnded, CodecError):
            main = main_execution(turn, definition, Mode.REBUILD)
            Driver(turn).run(main)
        if main:
            return main.variables.context.run(run_on_finished, turn, definition, ending, main)
    program, status = Program(turn, definition), Status(ending.status)
    if main:
        program.follow(main.program)
    program.load_fields(turn, definition)
    if state := ending.state or turn.run.state:
        program.fields.load(State.read(state).fields)
    hook = Execution(
        turn, program, FINISHED, lambda: check_done("It", program.instance.on_finished(status))
    )
    hook.branch.set_time(ending.at)
    Driver(turn).run(hook)
    _judge(turn, hook.branch, hook.error)
    if hook.error:
        # The run's status is decided, so there is no failing it now.
        step = program.errors.source_of(hook.error)
        raise stuck(step) if step else _bug(turn, hook.branch, hook.error)
    hook.branch.reach_the_present()
    hook.branch.save_fields(turn)


def _judge(turn: Turn, branch: Branch, error: BaseException | None) -> None:
    """Raise unless the code ended in a way that may end the run."""
    program = branch.program
    if error is None:
        return branch.cursor.catch_up("returns")
    if not isinstance(error, Exception | Cancelled):
        raise error
    if is_bug(turn, program, error):
        raise _bug(turn, branch, error)
    if not branch.cursor.behind:
        if step := _unexpected_source(program, error) or _overtaken_by_the_cancel(turn, branch):
            raise _unexpected(turn, branch, step)
        return None
    problem = str(failures.describe(error)).rstrip(".")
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


def _note_origin(turn: Turn, program: Program, error: BaseException, stored: bytes | None) -> None:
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


def _bug(turn: Turn, branch: Branch, error: BaseException) -> Block:
    branch.save_fields_if_possible(turn)
    problem, stored = str(failures.describe(error)).rstrip("."), failures.encode(error)
    turn.note_error(error, stored)
    if branch.scope == FINISHED:
        return Block(f"on_finished raised {problem}. {FIX_OR_ROLL_BACK}", error=stored)
    more = "" if isinstance(error, BUGS) else f" {IF_IT_IS_A_FAILURE} To undo the run, cancel() it."
    return Block(f"The workflow's code raised {problem}. {FIX_OR_ROLL_BACK}{more}", error=stored)
