"""The run of a delayed action. It makes that one call, and leaves any undo to its parent."""

from skipper_engine.definitions.action import find_action
from skipper_engine.execution.execution import Flow
from skipper_engine.history.documents import Detail
from skipper_engine.history.records import MAIN, Doubt, Ending, StepOutcome, key_of
from skipper_engine.history.steps import RAISED, SUCCEEDED
from skipper_engine.status import Status
from skipper_engine.steps import overruns
from skipper_engine.steps.attempts import settle
from skipper_engine.steps.calls import call_of
from skipper_engine.store.rows import DELAYED
from skipper_engine.turn import alerts
from skipper_engine.turn.halts import unknown_here
from skipper_engine.turn.turn import Turn


def run(turn: Turn) -> None:
    if turn.run.workflow == overruns.WORKFLOW:
        return overruns.finish(turn)
    name = turn.run.workflow.removeprefix(DELAYED)
    action = find_action(name)
    if action is None:
        raise unknown_here("action", name, turn.run.queue)
    flow = Flow(turn, None, MAIN)
    key, step = flow.replay.take(name, None)
    if step is None or not step.settled:  # a transactional action's own commit may have settled it
        call = call_of(flow, action, key, turn.start.input, turn.start.form)
        call.immediate = call.is_last = True
        settle(flow, call)
    finish(turn)


def finish(turn: Turn) -> None:
    """With the call's outcome if it has one: a cancel that came too late changes nothing."""
    step = turn.history.steps.get(key_of(MAIN, turn.run.workflow.removeprefix(DELAYED), 0))
    ending = Ending(Status.CANCELLED.value, turn.now())
    if step and step.last.outcome in SUCCEEDED:
        ending = ending._replace(status=Status.COMPLETED.value, value=step.last.value)
    elif step and step.last.outcome in RAISED:
        ending = ending._replace(status=Status.FAILED.value, error=step.error)
    detail = Detail(tried=turn.after_loss or bool(step and step.tried))
    detail.undos = list(step.undos) if step and step.undos else None
    if ending.status != Status.COMPLETED:
        detail.doubt = int(Doubt.LOST_REPLY if turn.after_loss else step.doubt if step else 0)
        detail.unexpected = (
            step is not None and step.last.outcome == StepOutcome.UNEXPECTED
        ) or None
        detail.overrun = step.overrun if step else None
    turn.finish(ending, if_no_news=False, detail=detail)
    if ending.status == Status.FAILED:
        alerts.failed_apart(turn)
