"""Undoing a run's actions, and its completed children's. It needs no workflow code."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from skipper_engine.clock import SECOND
from skipper_engine.codec import failures
from skipper_engine.definitions.action import ACTIONS, Action
from skipper_engine.errors import CodecError
from skipper_engine.history.documents import Detail
from skipper_engine.history.log import History
from skipper_engine.history.records import FINISHED, UNDO, Attempt, Ending, Key, StepOutcome, key_of
from skipper_engine.history.steps import INQUIRY, STUCK, SUCCEEDED, Step
from skipper_engine.runs.keys import Keys
from skipper_engine.status import FINAL, Status
from skipper_engine.steps import calls, children, doubts, joins, limited, overruns
from skipper_engine.steps.attempts import settle
from skipper_engine.steps.branch import Branch, Parked
from skipper_engine.steps.live_call import Call
from skipper_engine.steps.manual_undos import ManualCall, ManualUndos, UnclearUndo
from skipper_engine.steps.matching import NOTHING
from skipper_engine.steps.program import Program
from skipper_engine.store.permit_requests import Need
from skipper_engine.store.rows import Run
from skipper_engine.turn import loading
from skipper_engine.turn.halts import Block, from_a_newer_release
from skipper_engine.turn.trimming import trim_for_ending
from skipper_engine.turn.turn import Turn

_LOOK_AGAIN = 5 * SECOND


class UndoTarget(NamedTuple):
    """A run whose steps are to be undone: the one whose turn it is, or a completed descendant."""

    run: Run
    history: History
    keys: Keys
    # It starts the place of each of its undos, which all go into the history of the turn's run.
    path: str = ""
    # The undos that its ancestors and their other children have called for actions not their own.
    strays: Sequence[ManualCall] = ()
    # The id of the descendant, this run or one above it, that completed in spite of a cancel.
    outran_a_cancel: str | None = None

    @classmethod
    def of(cls, turn: Turn) -> "UndoTarget":
        return cls(turn.run, turn.history, turn.keys)

    def key(self, step: Step, suffix: str = "") -> Key:
        return key_of(UNDO, "", f"{self.path}{step.position}{suffix}")


def steps_to_undo(turn: Turn, target: UndoTarget | None = None) -> list[Step]:
    """The steps to undo, newest first. For some it is yet to be found out if they took effect."""
    target = target or UndoTarget.of(turn)
    steps = sorted(target.history.main_steps(), key=lambda step: step.order, reverse=True)
    uncleared = (step for step in steps if step.position not in target.history.cleared)
    return [step for step in uncleared if _needs_undo(turn, target, step)]


def stop_children(turn: Turn, ending: Ending) -> Parked | None:
    """Cancel them and wait, before any undo: what they are doing may have to be undone too."""
    children.absorb(turn)
    if not (steps := open_children(turn.history, ending)):
        return None
    how = not turn.waives_undos, turn.is_forced
    children.cancel(turn, _to_cancel(turn, steps), f"Its parent ended as {ending.status}.", *how)
    turn.lease.refresh()
    stop = joins.wait_for(
        turn,
        _undo_branch(turn),
        steps.values(),
        lambda: all(s.settled for s in steps.values()),
        True,
    )
    return stop if isinstance(stop, Parked) else None


def hold_back_new_children(turn: Turn, ending: Ending) -> None:
    """Children that the ending's own write stores are about to be stopped, so wake none."""
    for id in _to_cancel(turn, open_children(turn.history, ending)) & turn.new_children.keys():
        turn.revise_child(id, sent_at=None)


def _to_cancel(turn: Turn, steps: dict[str, Step]) -> set[str]:
    """A retried action goes on if it has to find out what its last run left in doubt."""
    is_hurried = turn.is_forced or turn.waives_undos
    return {id for id, step in steps.items() if is_hurried or not doubts.needs_an_answer(step)}


def open_children(history: History, ending: Ending) -> dict[str, Step]:
    """The children to stop: none from before the point of no return, or from `on_finished`."""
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


def compensate(turn: Turn) -> Parked | None:
    return _undo_all(turn, _undo_branch(turn), UndoTarget.of(turn))


def check_undos(turn: Turn) -> None:
    """Raises if today's code couldn't undo what the run has done itself."""
    for step in steps_to_undo(turn):
        if not step.is_workflow:
            _undo_of(turn, UndoTarget.of(turn), step, step).prepare()


def _undo_all(turn: Turn, branch: Branch, target: UndoTarget) -> Parked | None:
    by_hand = ManualUndos(target.history, target.strays)
    for step in target.history.main_steps():
        if (
            step.overrun
            and not (turn.is_forced or turn.waives_undos)
            and overruns.is_running(turn, step)
        ):
            return overruns.parked(turn, branch, step, cancellable=False)
    for step in steps_to_undo(turn, target):
        if turn.waives_undos:
            break
        if step.is_workflow:
            parked = _undo_child(turn, branch, target._replace(strays=by_hand.strays), step)
        else:
            parked = (
                None if by_hand.has_undone(step) else _undo(turn, branch, target, step, by_hand)
            )
        if parked:
            return parked
    return None


def _undo(
    turn: Turn, branch: Branch, target: UndoTarget, step: Step, by_hand: ManualUndos
) -> Parked | None:
    if step.digests:
        return _ask_for_an_undo_by_hand(turn, branch, target, step)
    if _needs_an_inquiry(turn, step) and (parked := _inquire(turn, branch, target, step)):
        return parked
    answer = turn.history.steps.get(target.key(step, INQUIRY), step)
    if not _took_effect(answer):
        return None
    call = _undo_of(turn, target, step, answer)
    is_new = call.key not in turn.history.steps
    if is_new and (unclear := by_hand.objection(step) or _objection(turn, target, step)):
        _record(turn, call, StepOutcome.STUCK, failures.encode(unclear))
    return settle(turn, branch, call)


def _ask_for_an_undo_by_hand(
    turn: Turn, branch: Branch, target: UndoTarget, step: Step
) -> Parked | None:
    """Its action had no undo when it was called, so its large arguments were not kept."""
    call, own = _undo_of(turn, target, step, step), turn.history.steps.get(target.key(step))
    if own is None or own.last.outcome == StepOutcome.RESET:
        _record(turn, call, StepOutcome.STUCK, failures.encode(_not_kept(step)))
    return settle(turn, branch, call)


def _not_kept(step: Step) -> CodecError:
    return CodecError(
        f"{step} had no undo when it was called, so its large arguments were not kept. "
        "Undo it by hand, and then call resolve()"
    )


def _objection(turn: Turn, target: UndoTarget, step: Step) -> UnclearUndo | None:
    """Object to an undo in a child that a cancel came too late for.

    Undoing the child may refund a shipment, and sparing it may keep a charge.
    """
    if target.outran_a_cancel is None or turn.is_forced:
        return None
    return UnclearUndo(
        f"the undo of {step} in a child was not made, because a cancel came too late for "
        f"{target.outran_a_cancel!r}, whose last action can't be taken back."
    )


def _undo_child(turn: Turn, branch: Branch, target: UndoTarget, step: Step) -> Parked | None:
    """The child's row is final, so its undos are steps of this run, with the child's keys."""
    child = _descendant(turn, target, step)
    history = loading.read(turn.lease, child, trim_for_ending)
    if history.unknown:
        raise from_a_newer_release(f"a child with a record ({history.unknown})")
    outran = target.outran_a_cancel or (child.id if child.cancel else None)
    path = f"{target.path}{step.position}/"
    inner = UndoTarget(child, history, Keys(child, history), path, target.strays, outran)
    for left in list(history.open_children.values()):
        if left.position in history.undoable and left.key.scope != FINISHED:
            if (run := _descendant(turn, inner, left)).status not in FINAL:
                return None if turn.waives_undos else _stop(turn, branch, run)
            history.add(children.end_of(left, run))
    if (parked := _undo_all(turn, branch, inner)) or turn.waives_undos:
        return parked
    key, name = target.key(step), step.last.action
    turn.record(Attempt(UNDO, name, key.place, StepOutcome.OK.value, turn.now(), 0, NOTHING))
    return branch.share_worker(turn)


def _stop(turn: Turn, branch: Branch, run: Run) -> Parked:
    """Cancel a run that a completed child left running. It reports to nobody, so it is polled."""
    why = "The run above its parent is being undone."
    children.cancel_one(turn, run.id, why, force=turn.is_forced)
    reason = (
        f"It has to undo run {run.id!r}, which is blocked. Repair that run, or give up the "
        "remaining undos with cancel(compensate=False)."
    )
    detail = Detail(
        reason=reason if run.status == Status.BLOCKED else None,
        waiting_for=f"the end of run {run.id!r}",
    )
    return branch.parked(turn, Status.COMPENSATING, turn.now() + _LOOK_AGAIN, detail)


def _descendant(turn: Turn, target: UndoTarget, step: Step) -> Run:
    run = turn.lease.patiently(lambda: turn.engine.store.runs.get(step.child or ""))
    if run is None or run.parent != target.run.uid:
        raise Block(
            f"What run {step.child!r} did has to be undone, and that run has been deleted. Restore "
            "it, or give up the remaining undos with cancel(compensate=False)."
        )
    return run


def _inquire(turn: Turn, branch: Branch, target: UndoTarget, step: Step) -> Parked | None:
    """Make the call again, with its key, to learn what there is to undo."""
    action, key = _with_an_undo(step), target.key(step, INQUIRY)
    call = calls.call_of(turn, branch, action, key, step.arguments or b"", step.form)
    call = replace(call, acts_for=(target.keys, step.key), undoable=False, needs_an_answer=True)
    if call.key not in turn.history.steps:
        # A retry() starts the count of failures again.
        is_for_a_person = step.failures and (step.settled or step.last.outcome in STUCK)
        outcome = StepOutcome.STUCK if is_for_a_person else StepOutcome.LOST
        turn.require_format()
        _record(turn, call, outcome, step.error if is_for_a_person else None, step.doubt)
    return settle(turn, branch, call)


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
        acts_for=(target.keys, key_of(UNDO, "", str(step.position))),
        needs=partial(_needs, step, answer, action, undo) if undo.limits else None,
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


def _undo_branch(turn: Turn) -> Branch:
    branch = Branch(turn, Program(turn, None), UNDO)
    branch.cursor.catch_up("compensates")
    return branch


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
    """Whether it took effect, or is to be undone as if it had."""
    if step.last.outcome in SUCCEEDED or step.is_workflow:
        return step.last.outcome in SUCCEEDED
    action = ACTIONS.get(step.last.action)
    if action is None:
        return step.tried and step.undoable  # only the missing code knows, so wait for it
    return step.tried and bool(action.undo_even_if_failed)


def _prepare(
    turn: Turn, step: Step, answer: Step, action: Action[..., Any], undo: Action[..., Any]
) -> Callable[[], Any]:
    args, kwargs = _arguments(step, answer, action, undo)
    return partial(undo.function(turn.engine.mocks), *args, **kwargs)


def _needs(
    step: Step, answer: Step, action: Action[..., Any], undo: Action[..., Any]
) -> list[Need]:
    return limited.needs(undo.limits, undo.signature, *_arguments(step, answer, action, undo))


def _arguments(
    step: Step, answer: Step, action: Action[..., Any], undo: Action[..., Any]
) -> tuple[Iterable[Any], Mapping[str, Any]]:
    if step.digests:
        raise _not_kept(step)
    succeeded = answer.last.outcome in SUCCEEDED
    result = action.signature.result.decode(answer.last.value or b"") if succeeded else None
    stored = step.arguments or b""
    return action.signature.for_an_undo(stored, step.form, undo.signature, result)
