"""Undoing a run's actions, and its completed children's. It needs no workflow code."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

from skipper_engine.clock import SECOND
from skipper_engine.codec import failures
from skipper_engine.definitions.action import ACTIONS, Action
from skipper_engine.execution.execution import Flow
from skipper_engine.history.documents import Detail
from skipper_engine.history.log import History
from skipper_engine.history.records import FINISHED, UNDO, Attempt, Ending, Key, StepOutcome, key_of
from skipper_engine.history.steps import INQUIRY, STUCK, SUCCEEDED, Step
from skipper_engine.status import FINAL, Status
from skipper_engine.steps import calls, children, doubts, joins, overruns
from skipper_engine.steps.attempts import Call, settle
from skipper_engine.steps.manual_undos import ManualCall, ManualUndos, UnclearUndo
from skipper_engine.steps.matching import NOTHING
from skipper_engine.store.rows import Child, Run
from skipper_engine.turn import loading
from skipper_engine.turn.halts import Block, from_a_newer_release
from skipper_engine.turn.trimming import trim_for_ending
from skipper_engine.turn.turn import Turn

_LOOK_AGAIN = 5 * SECOND


class UndoTarget(NamedTuple):
    """A run whose steps are to be undone: the one whose turn it is, or a completed descendant."""

    run: Run
    history: History
    # It starts the place of each of its undos, which all go into the history of the turn's run.
    path: str = ""
    # The undos that its ancestors and their other children have called for actions not their own.
    strays: Sequence[ManualCall] = ()
    # The id of the descendant, this run or one above it, that completed in spite of a cancel.
    outran_a_cancel: str | None = None

    def key(self, step: Step, suffix: str = "") -> Key:
        return key_of(UNDO, "", f"{self.path}{step.position}{suffix}")


def steps_to_undo(turn: Turn, target: UndoTarget | None = None) -> list[Step]:
    """Newest first. For some of them it has first to be found out whether they took effect."""
    target = target or UndoTarget(turn.run, turn.history)
    steps = sorted(target.history.main_steps(), key=lambda step: step.order, reverse=True)
    uncleared = (step for step in steps if step.position not in target.history.cleared)
    return [step for step in uncleared if _needs_undo(turn, target, step)]


def stop_children(turn: Turn, ending: Ending) -> None:
    """Before any undo, because what they are doing may have to be undone too."""
    children.absorb(turn)
    if steps := open_children(turn.history, ending):
        notice = turn.cancel
        how = (notice.compensate, notice.force) if notice else (True, False)
        children.cancel(turn, steps, f"Its parent ended as {ending.status}.", *how)
        turn.lease.refresh()
        joins.wait_for(
            _flow(turn), steps.values(), lambda: all(s.settled for s in steps.values()), True
        )


def hold_back_new_children(turn: Turn, ending: Ending) -> None:
    """Children that the ending's own write stores are about to be stopped, so wake none."""
    doomed = open_children(turn.history, ending)
    for born, _ in turn.new_children:
        born.sent_at = None if born.id in doomed else born.sent_at


def open_children(history: History, ending: Ending) -> dict[str, Step]:
    """Those from before the point of no return go on by themselves, as do those of on_finished."""
    passed_over = history.cleared | _spared(history, ending)
    return {
        id: step
        for id, step in history.open_children.items()
        if step.key.scope != FINISHED and step.position not in passed_over
    }


def _spared(history: History, ending: Ending) -> set[int]:
    """Delayed actions that were sent off for good, unless they are what a cancel is to stop."""
    if not ending.unawaited:
        return set()
    since = -1
    if ending.status != Status.FAILED:
        felt = (s.position for s in history.main_steps() if s.last.outcome == StepOutcome.CANCELLED)
        since = next(felt, len(history.steps))
    unawaited = set(ending.unawaited)
    return {
        step.position
        for step in history.open_children.values()
        if step.position in unawaited and step.position > since and not _is_part_of_undoing(step)
    }


def _is_part_of_undoing(step: Step) -> bool:
    action = ACTIONS.get(step.last.action)
    return doubts.has_undo(step) or bool(action and action.undoes)


def compensate(turn: Turn) -> None:
    _undo_all(_flow(turn), UndoTarget(turn.run, turn.history))


def check_undos(turn: Turn) -> None:
    """Raises if today's code couldn't undo what the run has done itself."""
    for step in steps_to_undo(turn):
        if not step.is_workflow:
            _undo_of(turn, UndoTarget(turn.run, turn.history), step, step).prepare()


def _undo_all(flow: Flow, target: UndoTarget) -> None:
    turn, by_hand = flow.turn, ManualUndos(target.history, target.strays)
    for step in target.history.main_steps():
        while not (turn.is_forced or _is_waived(turn)) and overruns.is_running(turn, step):
            overruns.park(flow, step, cancellable=False)
    for step in steps_to_undo(turn, target):
        if _is_waived(turn):
            return
        if step.is_workflow:
            _undo_child(flow, target._replace(strays=by_hand.strays), step)
            continue
        if by_hand.has_undone(step):
            continue
        if _needs_an_inquiry(turn, step):
            _inquire(flow, target, step)
        answer = turn.history.steps.get(target.key(step, INQUIRY), step)
        if _took_effect(answer):
            call = _undo_of(turn, target, step, answer)
            is_new = call.key not in turn.history.steps
            if is_new and (unclear := by_hand.objection(step) or _objection(turn, target, step)):
                _record(turn, call, StepOutcome.STUCK, failures.encode(unclear))
            settle(flow, call)


def _objection(turn: Turn, target: UndoTarget, step: Step) -> UnclearUndo | None:
    """Undoing the child may refund a shipment, and sparing it may keep a charge."""
    if target.outran_a_cancel is None or turn.is_forced:
        return None
    return UnclearUndo(
        f"the undo of {step} in a child was not made, because a cancel came too late for "
        f"{target.outran_a_cancel!r}, whose last action can't be taken back."
    )


def _undo_child(flow: Flow, target: UndoTarget, step: Step) -> None:
    """The child's row is final, so its undos are steps of this run, with the child's keys."""
    turn = flow.turn
    child = _descendant(turn, target, step)
    history = loading.read(turn.lease, child, trim_for_ending)
    if history.unknown:
        raise from_a_newer_release(f"a child with a record ({history.unknown})")
    outran = target.outran_a_cancel or (child.id if child.cancel else None)
    inner = UndoTarget(child, history, f"{target.path}{step.position}/", target.strays, outran)
    for left in list(history.open_children.values()):
        if left.position in history.undoable and left.key.scope != FINISHED:
            if (ended := _stopped(flow, inner, left)) is None:
                return
            history.add(children.end_of(turn, left, ended))
    _undo_all(flow, inner)
    if not _is_waived(turn):
        key, name = target.key(step), step.last.action
        turn.record(Attempt(UNDO, name, key.place, StepOutcome.OK.value, turn.now(), 0, NOTHING))
        flow.share_worker()


def _stopped(flow: Flow, target: UndoTarget, step: Step) -> Child | None:
    """A run that a completed child left running. It reports to nobody, so it is polled."""
    turn = flow.turn
    while (run := _descendant(turn, target, step)).status not in FINAL:
        if _is_waived(turn):
            return None
        why = "The run above its parent is being undone."
        children.cancel_one(turn, run.id, why, force=turn.is_forced)
        detail = Detail(waiting_for=f"the end of run {run.id!r}")
        if run.status == Status.BLOCKED:
            detail.reason = (
                f"It has to undo run {run.id!r}, which is blocked. Repair that run, or give up the "
                "remaining undos with cancel(compensate=False)."
            )
        flow.park(Status.COMPENSATING, turn.now() + _LOOK_AGAIN, detail)
    return Child(*(getattr(run, column) for column in Child._fields))


def _descendant(turn: Turn, target: UndoTarget, step: Step) -> Run:
    run = turn.lease.patiently(lambda: turn.engine.store.runs.get(step.child or ""))
    if run is None or run.parent != target.run.uid:
        raise Block(
            f"What run {step.child!r} did has to be undone, and that run has been deleted. Restore "
            "it, or give up the remaining undos with cancel(compensate=False)."
        )
    return run


def _inquire(flow: Flow, target: UndoTarget, step: Step) -> None:
    """Make the call again, with its key, to learn what there is to undo."""
    turn, action = flow.turn, _with_an_undo(step)
    call = calls.call_of(flow, action, target.key(step, INQUIRY), step.arguments or b"", step.form)
    call.acts_for, call.undoable, call.needs_an_answer = (target.run, step.key), False, True
    if call.key not in turn.history.steps:
        # A retry() starts the count of failures again.
        is_for_a_person = step.failures and (step.settled or step.last.outcome in STUCK)
        outcome = StepOutcome.STUCK if is_for_a_person else StepOutcome.LOST
        turn.require_format()
        _record(turn, call, outcome, step.error if is_for_a_person else None, step.doubt)
    settle(flow, call)


def _undo_of(turn: Turn, target: UndoTarget, step: Step, answer: Step) -> Call:
    action = _with_an_undo(step)
    undo = action.undo
    assert undo is not None
    return Call(
        target.key(step),
        undo.name,
        partial(_prepare, turn, step, answer, action, undo),
        result=None,
        retry=undo.retry or turn.engine.policy.retry,
        immediate=True,
        timeout=undo.time_limit(),
        transactional=undo.transactional,
        undoes=step.key,
        acts_for=(target.run, key_of(UNDO, "", str(step.position))),
    )


def _with_an_undo(step: Step) -> Action[..., Any]:
    action = ACTIONS.get(step.last.action)
    if action is None or action.undo is None:
        raise Block(
            f"{step} has to be undone, and this worker has no undo for {step.last.action}. "
            "Deploy code that has it and the run goes on by itself, or give up the remaining "
            "undos with cancel(compensate=False)."
        )
    return action


def _record(
    turn: Turn, call: Call, outcome: StepOutcome, value: bytes | None, doubt: int | None = None
) -> None:
    made = Attempt(UNDO, call.action, call.key.place, outcome.value, turn.now(), 0, value)
    turn.record(made._replace(arguments=call.arguments, form=call.form, doubt=doubt), urgent=True)


def _flow(turn: Turn) -> Flow:
    flow = Flow(turn, None, UNDO)
    flow.replay.catch_up("compensates")
    return flow


def _is_waived(turn: Turn) -> bool:
    return (notice := turn.cancel) is not None and not notice.compensate


def _needs_an_inquiry(turn: Turn, step: Step) -> bool:
    return doubts.needs_an_answer(step) and not turn.is_forced


def _needs_undo(turn: Turn, target: UndoTarget, step: Step) -> bool:
    if not doubts.has_undo(step):
        return False
    if undoing := turn.history.steps.get(target.key(step)):
        return not undoing.settled
    inquiry = turn.history.steps.get(target.key(step, INQUIRY))
    if inquiry and inquiry.settled:
        return _took_effect(inquiry)
    return _took_effect(step) or _needs_an_inquiry(turn, step)


def _took_effect(step: Step) -> bool:
    """Or is to be undone as if it had."""
    if step.last.outcome in SUCCEEDED or step.is_workflow:
        return step.last.outcome in SUCCEEDED
    action = ACTIONS.get(step.last.action)
    if action is None:
        return step.tried and step.undoable  # only the missing code knows, so wait for it
    return step.tried and bool(action.undo_even_if_failed)


def _prepare(
    turn: Turn, step: Step, answer: Step, action: Action[..., Any], undo: Action[..., Any]
) -> Callable[[], Any]:
    succeeded = answer.last.outcome in SUCCEEDED
    result = action.signature.result.decode(answer.last.value or b"") if succeeded else None
    stored = step.arguments or b""
    args, kwargs = action.signature.for_an_undo(stored, step.form, undo.signature, result)
    return partial(undo.function(turn.engine.mocks), *args, **kwargs)
