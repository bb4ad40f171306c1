"""Running a workflow's method and its `on_finished`, and judging how they ended."""

from contextlib import suppress
from typing import Any

from skipper_engine.codec import failures
from skipper_engine.definitions import error_kinds
from skipper_engine.definitions.action import ACTIONS
from skipper_engine.definitions.error_kinds import BUGS, OWN_BUGS
from skipper_engine.definitions.functions import check_done
from skipper_engine.definitions.workflow import Definition
from skipper_engine.errors import Cancelled, CodecError
from skipper_engine.execution.execution import Flow
from skipper_engine.history.documents import State
from skipper_engine.history.records import FINISHED, MAIN, Ending, Initial, StepOutcome
from skipper_engine.history.steps import Step
from skipper_engine.status import Status
from skipper_engine.steps import doubts
from skipper_engine.steps.attempts import stuck
from skipper_engine.steps.fields import Fields
from skipper_engine.steps.manual_undos import ManualUndos
from skipper_engine.steps.waits import install_skipped
from skipper_engine.turn.alerts import ErrorOrigin
from skipper_engine.turn.halts import (
    FIX_OR_ROLL_BACK,
    IF_IT_IS_A_FAILURE,
    RETRY_OR_RESOLVE,
    Block,
    ContinueAsNew,
    Released,
    misfit,
)
from skipper_engine.turn.turn import Turn


def run_main(flow: Flow, definition: Definition) -> Ending | bytes:
    """How the run is to end, or the input of its next generation."""
    value, error = _call_main(flow, definition)
    if isinstance(error, ContinueAsNew):
        error = None
    _judge(flow, error)
    install_skipped(flow, None)
    flow.interjections.before(None)
    flow.live = True
    flow.save_fields()
    now = flow.turn.now()
    stored_error = failures.encode(error) if isinstance(error, Exception) else None
    if cancelled := flow.cancelled or (error if isinstance(error, Cancelled) else None):
        status = Status.TIMED_OUT if cancelled.timed_out else Status.CANCELLED
        return Ending(status.value, now, None, stored_error, cancelled.reason, compensate=True)
    if error:
        _note_origin(flow, error, stored_error)
        reason = str(failures.describe(error))
        return Ending(Status.FAILED.value, now, None, stored_error, reason, compensate=True)
    if flow.next_input is not None:
        return flow.next_input
    return Ending(Status.COMPLETED.value, now, definition.signature.result.checked(value))


def run_on_finished(turn: Turn, definition: Definition, ending: Ending, main: Flow | None) -> None:
    flow = Flow(turn, definition, FINISHED)
    flow.time = ending.at
    if main is None and ending.replays:
        # For the instance's plain attributes. Its state fields come from the ending.
        main = Flow(turn, definition, MAIN)
        with suppress(Block, Released, CodecError):
            _call_main(main, definition)
    flow.children = main.children if main else {}
    rebuilt = main.instance if main else None
    _give_instance(flow, definition, rebuilt)
    if state := ending.state or turn.run.state:
        flow.fields.load(State.read(state).fields)
    status = Status(ending.status)
    _, error = flow.run_user_code(lambda: check_done("It", flow.instance.on_finished(status)))
    _judge(flow, error)
    if error:
        # The run's status is decided, so there is no failing it now.
        step = _source(flow, error)
        raise stuck(step) if step else _bug(flow, error)
    flow.live = True
    flow.save_fields()


def _call_main(flow: Flow, definition: Definition) -> tuple[Any, BaseException | None]:
    if resume := flow.resume:
        flow.resume = None
        return flow.run_user_code(resume)
    given = definition.signature.decode(flow.turn.start.input)
    _give_instance(flow, definition, None)

    def main() -> Any:
        flow.instance.__init__()
        if flow.interjections.matter and not definition.takes_events:
            flow.durably(lambda _: flow.interjections.after_a_call())
        return definition.entry(flow.instance)(*given.args, **given.kwargs)

    return flow.run_user_code(main)


def _give_instance(flow: Flow, definition: Definition, instance: Any) -> None:
    turn = flow.turn
    instance = object.__new__(definition.cls) if instance is None else instance
    vars(instance).update(definition.constants(turn.start))
    stored = turn.history.initials | turn.start.fields
    if turn.run.state and not stored.keys() >= definition.fields.keys():
        saved = State.read(turn.run.state).fields
        stored = {name: saved.get(name, value) for name, value in stored.items()}
    names = definition.stored_names(stored)
    for name in definition.fields:
        if names[name] not in stored:
            turn.record(Initial(name, definition.initial(name)))
    fields = Fields(definition.codecs, names, instance)
    fields.load(turn.history.initials | turn.start.fields)
    flow.instance, flow.fields = instance, fields


def _judge(flow: Flow, error: BaseException | None) -> None:
    """Raises unless the code ended in a way that may end the run."""
    if error is None:
        return flow.replay.catch_up("returns")
    if not isinstance(error, Exception | Cancelled):
        raise error
    if is_bug(flow, error):
        raise _bug(flow, error)
    if not flow.replay.behind:
        if step := _unexpected_source(flow, error) or _overtaken_by_the_cancel(flow):
            raise _unexpected(flow, step)
        return None
    problem = str(failures.describe(error)).rstrip(".")
    if (step := _source(flow, error)) and step.late:
        raise Block(
            f"{step}, which was added at a point that the run had passed, raised {problem}. "
            f"{RETRY_OR_RESOLVE} Rolling back also lets the run go on.",
            step=step,
            error=step.error,
        )
    block = misfit(f"it raises {problem} where the run had gone on to {flow.replay.expected()}.")
    block.detail.error = failures.encode(error)
    flow.turn.origin = ErrorOrigin.of(error, block.detail.error)
    raise block


def is_bug(flow: Flow, error: BaseException) -> bool:
    """Whether the workflow's own code has run into an error that nobody raised on purpose."""
    if not isinstance(error, Exception) or _unexpected_source(flow, error):
        return False
    is_a_librarys = flow.turn.engine.environment.is_bug(error) and not _source(flow, error)
    return is_a_librarys or not _is_deliberate(flow, error)


def _is_deliberate(flow: Flow, error: BaseException) -> bool:
    def recorded(error: BaseException) -> bool | None:
        if (step := _source(flow, error)) is None:
            return None
        if step.last.outcome != StepOutcome.UNEXPECTED:
            return True
        # A copy has no frames that could show a `raise`, so only today's fail_on can count.
        action = ACTIONS.get(step.last.action)
        fail_on = flow.fail_on + (action.fail_on if action else ())
        return error_kinds.is_deliberate(failures.decode(step.error or b""), fail_on, BUGS)

    return error_kinds.is_deliberate(error, flow.fail_on, OWN_BUGS, recorded)


def _unexpected_source(flow: Flow, error: BaseException) -> Step | None:
    """The call whose unexpected error this is, or holds."""
    for member in error_kinds.members_of(error):
        held = (member, member.__cause__)
        step = next(filter(None, (one and _source(flow, one) for one in held)), None)
        if (
            step
            and step.last.outcome == StepOutcome.UNEXPECTED
            and not _is_deliberate(flow, member)
        ):
            return None if _is_deliberate(flow, error) else step
    return None


def _overtaken_by_the_cancel(flow: Flow) -> Step | None:
    """The call whose unexpected error was being handled where the cancel landed."""
    error = flow.cancelled.__context__ if flow.cancelled else None
    step = _unexpected_source(flow, error) if isinstance(error, Exception) else None
    return step if step and doubts.holds_up_a_cancel(flow.turn, step) else None


def _source(flow: Flow, error: BaseException) -> Step | None:
    """`except*` takes a group apart, so its members count as the call's errors too."""
    for raised, step in reversed(flow.delivered):
        if raised is error or any(member is error for member in error_kinds.members_of(raised)):
            return step
    return None


def _note_origin(flow: Flow, error: BaseException, stored: bytes | None) -> None:
    step, turn = _source(flow, error), flow.turn
    if step is None:
        turn.origin = ErrorOrigin.of(error, stored)
    elif not (turn.origin and turn.origin.stored == step.error):
        turn.origin = ErrorOrigin(step.error, None)


def _unexpected(flow: Flow, step: Step) -> Block:
    flow.save_fields_if_possible()
    problem = str(failures.summary(step.error or b"")).rstrip(".")
    reason = f"{step} raised {problem}. Nobody raised that on purpose, so the run was not undone."
    history = flow.turn.history
    since = [s for s in history.main_steps() if s.order > step.order and s.last.action[0] != "#"]
    if undo := ManualUndos(history).since(step):
        reason += f" But its code has called {undo} since, so it can't go on: cancel() it."
    else:
        if since:
            more = f" and {len(since) - 1} more" * (len(since) > 1)
            reason += f" Since then it has made {since[0]}{more}, which a repair leaves done."
        reason += f" Fix the cause. {RETRY_OR_RESOLVE} {IF_IT_IS_A_FAILURE} Or cancel() the run."
    return Block(reason, heals=False, step=step, error=step.error)


def _bug(flow: Flow, error: BaseException) -> Block:
    flow.save_fields_if_possible()
    problem, stored = str(failures.describe(error)).rstrip("."), failures.encode(error)
    flow.turn.origin = ErrorOrigin.of(error, stored)
    if flow.scope == FINISHED:
        return Block(f"on_finished raised {problem}. {FIX_OR_ROLL_BACK}", error=stored)
    more = "" if isinstance(error, BUGS) else f" {IF_IT_IS_A_FAILURE} To undo the run, cancel() it."
    return Block(f"The workflow's code raised {problem}. {FIX_OR_ROLL_BACK}{more}", error=stored)
