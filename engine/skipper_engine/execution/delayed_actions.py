"""The run of a delayed action. It makes that one call, and leaves any undo to its parent."""

from dataclasses import replace
from functools import partial
from typing import Any

from skipper_engine.definitions.action import Action, find_action
from skipper_engine.execution.driver import Driver
from skipper_engine.history.documents import Detail
from skipper_engine.history.records import MAIN, Doubt, Ending, StepOutcome, key_of
from skipper_engine.history.steps import RAISED, SUCCEEDED
from skipper_engine.status import Status
from skipper_engine.steps import overruns
from skipper_engine.steps.attempts import settle
from skipper_engine.steps.branch import Branch, Parked
from skipper_engine.steps.calls import call_of
from skipper_engine.steps.program import Program
from skipper_engine.store.rows import DELAYED
from skipper_engine.turn import alerts
from skipper_engine.turn.halts import unknown_here
from skipper_engine.turn.transitions import Finish
from skipper_engine.turn.turn import Turn


def run(turn: Turn) -> None:
    if turn.run.workflow == overruns.WORKFLOW:
        return overruns.finish(turn)
    name = turn.run.workflow.removeprefix(DELAYED)
    action = find_action(name)
    if action is None:
        raise unknown_here("action", name, turn.run.queue)
    Driver(turn).finish(partial(_call, turn, action))
    finish(turn)


def _call(turn: Turn, action: Action[..., Any]) -> Parked | None:
    branch = Branch(turn, Program(turn, None), MAIN)
    key, step = branch.cursor.take(turn.run.workflow.removeprefix(DELAYED), None)
    if step and step.settled:  # a transactional action's own commit may have settled it
        return None
    call = call_of(turn, branch, action, key, turn.start.input, turn.start.form)
    return settle(turn, branch, replace(call, immediate=True, is_last=True))


def finish(turn: Turn) -> None:
    """End it with the call's outcome, if it has one: a late cancel changes nothing."""
    step = turn.history.steps.get(key_of(MAIN, turn.run.workflow.removeprefix(DELAYED), 0))
    ending = Ending(Status.CANCELLED.value, turn.now())
    if step and step.last.outcome in SUCCEEDED:
        ending = ending._replace(status=Status.COMPLETED.value, value=step.last.value)
    elif step and step.last.outcome in RAISED:
        ending = ending._replace(status=Status.FAILED.value, error=step.error)
    is_in_flight = turn.in_flight.is_possible
    undos = list(step.undos) if step and step.undos else None
    detail = Detail(tried=is_in_flight or bool(step and step.tried), undos=undos)
    if step and step.last.outcome == StepOutcome.RESOLVED:
        detail = replace(detail, given_key=step.given_key)
    if ending.status != Status.COMPLETED:
        detail = replace(
            detail,
            doubt=int(Doubt.LOST_REPLY if is_in_flight else step.doubt if step else 0),
            unexpected=(step is not None and step.last.outcome == StepOutcome.UNEXPECTED) or None,
            overrun=step.overrun if step else None,
        )
    # Its row would otherwise keep the large arguments that its history has not.
    is_abridged = turn.start.key and step and step.digests and step.arguments
    start = replace(turn.start, input=step.arguments or b"") if step and is_abridged else None
    turn.commit(Finish(ending, detail=detail, start=start))
    if ending.status == Status.FAILED:
        alerts.delayed_action_failed(turn)
