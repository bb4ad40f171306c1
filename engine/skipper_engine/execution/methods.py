"""Running a workflow's method and its `on_finished` to their ends."""

from contextlib import suppress
from functools import singledispatch
from typing import Any

from skipper_engine.codec import failures
from skipper_engine.definitions.functions import check_done
from skipper_engine.definitions.workflow import Definition
from skipper_engine.errors import Cancelled, CodecError
from skipper_engine.execution import spawning, verdicts
from skipper_engine.execution.driver import Driver
from skipper_engine.execution.execution import Execution, execution_for
from skipper_engine.history.documents import State
from skipper_engine.history.records import FINISHED, MAIN, Ending
from skipper_engine.status import Status
from skipper_engine.steps.attempts import stuck
from skipper_engine.steps.branch import Mode
from skipper_engine.steps.interjections import BeginMethod
from skipper_engine.steps.program import Program
from skipper_engine.steps.waits import install_skipped
from skipper_engine.turn.halts import (
    Block,
    ContinueAsNew,
    HistoryEnded,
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
        return spawning.joined(here, program.run, given.args, given.kwargs)

    return Execution(turn, program, MAIN, method, mode)


def run_main(driver: Driver, main: Execution, definition: Definition) -> Ending | None:
    """Run the method to its end. Gives how the run is to end, or None if it continues as new."""
    driver.run(main)
    turn, branch = driver.turn, main.branch
    error = None if isinstance(main.error, ContinueAsNew) else main.error
    verdicts.judge(turn, branch, error)
    install_skipped(turn, branch, None)
    branch.reach_the_present()
    branch.save_fields(turn)
    now = turn.now()
    stored_error = failures.encode(error) if isinstance(error, Exception) else None
    cancelled = main.program.branches.cancelled
    if cancelled := cancelled or (error if isinstance(error, Cancelled) else None):
        status = Status.TIMED_OUT if cancelled.timed_out else Status.CANCELLED
        return Ending(status.value, now, None, stored_error, cancelled.reason, compensate=True)
    if error:
        verdicts.note_origin(turn, branch.program, error, stored_error)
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
    verdicts.judge(turn, hook.branch, hook.error)
    if hook.error:
        # The run's status is decided, so there is no failing it now.
        step = program.errors.source_of(hook.error)
        raise stuck(step) if step else verdicts.bug(turn, hook.branch, hook.error)
    hook.branch.reach_the_present()
    hook.branch.save_fields(turn)
