"""From the decision to end a run to its final status: undos, `on_finished`, the last write."""

from contextlib import suppress
from dataclasses import replace
from functools import partial

from skipper_engine.definitions.workflow import Definition
from skipper_engine.errors import StoreError
from skipper_engine.execution import compensation, methods
from skipper_engine.execution.driver import Driver
from skipper_engine.execution.execution import Execution
from skipper_engine.history.documents import Detail, State
from skipper_engine.history.records import Attempt, Ending
from skipper_engine.history.steps import SUCCEEDED
from skipper_engine.runs import chores
from skipper_engine.status import Status
from skipper_engine.steps import children, doubts
from skipper_engine.steps.manual_undos import ManualUndos
from skipper_engine.turn import alerts
from skipper_engine.turn.transitions import BeginEnding, Finish, awaited_by
from skipper_engine.turn.turn import Turn


def end(turn: Turn, definition: Definition | None, ending: Ending, main: Execution | None) -> None:
    """End the run. Each write heeds news, so a cancel that was accepted is never passed over."""
    hook = definition is not None and definition.has_on_finished
    if hook:
        # on_finished may change the saved fields, and its replay must start from these.
        state = State(fields=main.program.fields.stored()).seal() if main else turn.run.state
        ending = ending._replace(state=state or State().seal())
    if main and turn.history.children:
        ending = ending._replace(
            unawaited=[step.position for step in main.branch.unawaited()] or None
        )
    while True:
        ending = _with_cancel(turn, ending, main)
        undoing = has_cleanup(turn, ending)
        if undoing:
            compensation.hold_back_new_children(turn, ending)
        if not undoing and not hook:
            if finish(turn, ending, if_no_news=True):
                return alerts.failed(turn, ending)
            continue
        if undoing and _has_children_to_spare_or_undo(turn, ending):
            turn.require_format()
        if turn.commit(BeginEnding(ending, Status.COMPENSATING if undoing else Status.RUNNING)):
            alerts.failed(turn, ending)
            return wind_up(turn, definition, ending, main)


def wind_up(
    turn: Turn, definition: Definition | None, ending: Ending, main: Execution | None
) -> None:
    if _has_open_children(turn, ending):
        turn.set_status(Status.COMPENSATING)
        Driver(turn).finish(partial(compensation.stop_children, turn, ending))
    if _has_undos(turn, ending):
        turn.set_status(Status.COMPENSATING)
        Driver(turn).finish(partial(compensation.compensate, turn))
    if definition and definition.has_on_finished:
        turn.set_status(Status.RUNNING)
        methods.run_on_finished(turn, definition, ending, main)
    finish(turn, ending, if_no_news=False)


def finish(turn: Turn, ending: Ending, *, if_no_news: bool) -> bool:
    """Make the last write, and then say what the run has left unheard."""
    if turn.lineage:
        children.release_held(turn)  # it may have ended before its first line
    detail = Detail(undos=ManualUndos(turn.history).stored_strays()) if turn.run.parent else None
    if detail and ending.status == Status.COMPLETED:
        steps = (s for s in turn.history.main_steps() if s.position not in turn.history.cleared)
        undoable = any(map(doubts.has_undo, steps))
        detail = replace(detail, undoable=undoable, too_late=bool(turn.run.cancel) or None)
    if not turn.commit(Finish(ending, if_no_news, detail)):
        return False
    if entry := awaited_by(turn):
        with suppress(StoreError):  # then a sweeper sees to it
            for wake_up in chores.serve_entry(turn.engine, *entry):
                turn.send_later(wake_up)
    alerts.ended(turn, ending)
    if unawaited := set(ending.unawaited or ()):
        ids = {id for id, step in turn.history.children.items() if step.position in unawaited}
        alerts.unheard_failures(turn, ids, turn.start.reports or 0)
    return True


def has_cleanup(turn: Turn, ending: Ending) -> bool:
    return _has_open_children(turn, ending) or _has_undos(turn, ending)


def _is_too_late_to_cancel(main: Execution) -> bool:
    """Whether code that ended without hearing of the cancel did last what can't be taken back."""
    history, passed_by = main.branch.history, set(main.branch.cursor.leftovers())
    steps = (step for step in history.main_steps() if step not in passed_by)
    calls = (step for step in steps if step.is_workflow or step.last.action[:1] != "#")
    last = max(calls, key=lambda step: step.order, default=None)
    if last is None or last.last.outcome not in SUCCEEDED:
        return False
    has_outrun_it = isinstance(last.last, Attempt) and last.last.too_late
    return has_outrun_it or last.position in history.cleared or not doubts.has_undo(last)


def _has_open_children(turn: Turn, ending: Ending) -> bool:
    """Whether any are to be stopped. Those of a run that completes go on by themselves."""
    is_stopping = ending.status != Status.COMPLETED
    return is_stopping and bool(compensation.open_children(turn.history, ending))


def _has_undos(turn: Turn, ending: Ending) -> bool:
    return ending.compensate and not turn.waives_undos and bool(compensation.steps_to_undo(turn))


def _has_children_to_spare_or_undo(turn: Turn, ending: Ending) -> bool:
    started = turn.history.children.values()
    return bool(ending.unawaited) or any(step.is_workflow and step.undoable for step in started)


def _with_cancel(turn: Turn, ending: Ending, main: Execution | None) -> Ending:
    notice = turn.cancel
    if notice is None or (
        ending.status == Status.COMPLETED and main and _is_too_late_to_cancel(main)
    ):
        return ending
    ending = ending._replace(compensate=notice.compensate)
    if ending.status == Status.TIMED_OUT:
        return ending
    return ending._replace(status=Status.CANCELLED.value, value=None, reason=notice.reason)
