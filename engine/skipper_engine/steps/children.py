"""A run's children: delayed actions and child workflows. Each is a run with a lease of its own."""

from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from skipper_engine.codec import failures
from skipper_engine.definitions.action import Action
from skipper_engine.definitions.workflow import Definition
from skipper_engine.errors import DefinitionError, RunCancelled, RunConflict, RunFinished
from skipper_engine.history.documents import Detail, Start
from skipper_engine.history.records import START, Attempt, Key, StepOutcome
from skipper_engine.history.steps import RAISED, Step, label
from skipper_engine.runs import cancelling, creating, keys, reading
from skipper_engine.runs.creating import StartOptions
from skipper_engine.status import Status
from skipper_engine.steps import matching
from skipper_engine.store.lock_waits import impatient
from skipper_engine.store.rows import DELAYED, Child, Run
from skipper_engine.turn.halts import misfit
from skipper_engine.turn.turn import Turn

if TYPE_CHECKING:
    from skipper_engine.execution.execution import Flow

# New children wait for the next write, unless this many have gathered.
_BATCH = 500


def delay(
    flow: "Flow",
    action: Action[..., Any],
    name: str | None,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
) -> Step | BaseException:
    arguments, turn = action.signature.encode(args, kwargs), flow.turn

    def create(key: Key, made: Attempt) -> Attempt:
        action.check_usable()
        action.check_findable()
        start = Start(input=arguments, at=made.began, key=keys.idempotency_key(turn.run, key))
        start.format, start.generation = turn.start.format, turn.run.generation or None
        form = action.signature.form(args, kwargs)
        start.has_stakes, start.form = turn.has_stakes or None, form or {}
        if flow.definition and flow.definition.options.fail_on:
            start.caller = flow.definition.name
        queue = action.route(arguments) or turn.run.queue
        again = f".{len(turn.history.records)}" if key in turn.history.steps else ""
        id = child_id(turn.run, f"{start.key}{again}")
        _adopt(turn, creating.new_run(turn.engine, id, DELAYED + action.name, queue, start))
        return made._replace(undoable=action.undo is not None, child=id, form=form)

    given = matching.Arguments(arguments, action.signature, action.may_change)
    return _spawn(flow, action.name, name, given, create)


def start(
    flow: "Flow", definition: Definition, id: str, options: StartOptions, input: bytes, named: bool
) -> Step | BaseException:
    """If the user `named` the child, a run with that id may exist. It then stays its own."""
    turn = flow.turn

    def create(key: Key, made: Attempt) -> Attempt:
        if named and (taken := turn.lease.patiently(lambda: turn.engine.store.runs.get(id))):
            if taken.parent == turn.run.uid:
                raise DefinitionError(
                    f"The run starts a child with the id {id!r}, which it has used before, so "
                    "nothing would be started. Make each id unique, or give the child none."
                )
            try:
                creating.check_same(definition, taken, input)
            except RunConflict as conflict:
                return made._replace(
                    outcome=StepOutcome.UNEXPECTED.value, value=failures.encode(conflict)
                )
            return made._replace(outcome=StepOutcome.OK.value)
        # Newer code may draw an id that an earlier call has recorded.
        is_used = not named and id in turn.history.children
        own = child_id(turn.run, keys.idempotency_key(turn.run, key)) if is_used else id
        run = creating.run_of(
            turn.engine, definition, own, replace(options, has_stakes=turn.has_stakes), input
        )
        _adopt(turn, run, dict(options.tags))
        return made._replace(child=own, undoable=options.undo_with_parent)

    step = _spawn(
        flow, START + definition.name, None, matching.Arguments(input, definition.signature), create
    )
    if isinstance(step, Step) and step.child:
        if named and step.child != id:
            raise misfit(f"it starts {id!r} where the run had started {step.child!r}.")
        flow.children[step.child] = step
    elif isinstance(step, Step):
        flow.joined.add(id)
    if named and turn.new_children:
        flow.checkpoint()  # so that a second start of this id finds the first
    return step


def child_id(parent: Run, unique: str) -> str:
    return f"{parent.id[:160]}/{unique.replace('-', '')}"


def absorb(turn: Turn) -> bool:
    """Record the children that have ended, in the order of their ends. True if any has."""
    history, found = turn.history, False
    if not history.open_children:
        return False
    after = max(history.last_report, turn.start.reports or 0, turn.reports_read)
    while history.open_children and after < turn.run.reports:
        page = turn.lease.patiently(lambda: turn.engine.store.children.reports(turn.run, after))  # noqa: B023
        for child in page:
            # An earlier generation's children report here too.
            if step := history.open_children.get(child.id):
                turn.record(end_of(turn, step, child))
                found = True
        after = turn.reports_read = (page[-1].report or 0) if page else turn.run.reports
    return found


def cancel(
    turn: Turn, ids: Collection[str], reason: str, undo: bool = True, force: bool = False
) -> None:
    """Queued actions are dropped. Running ones end as they will, and workflows are cancelled."""
    children = _open(turn, ids)
    with impatient():
        dropped = turn.engine.store.children.drop(turn.run, children, turn.now())
    for child in children:
        if child.id not in dropped and (force or not undo or child.cancel is None):
            cancel_one(turn, child.id, reason, undo, force)


def cancel_one(turn: Turn, id: str, reason: str, undo: bool = True, force: bool = False) -> None:
    with suppress(RunFinished):
        notice = turn.cancel
        is_seen = turn.was_blocked and notice is not None and not notice.unseen
        with impatient():
            due = cancelling.cancel(
                turn.engine.store, id, None, turn.now(), reason, undo, force, unseen=not is_seen
            )
        turn.engine.waker.wake([due] if due else [])


def any_is_blocked(turn: Turn) -> bool:
    ids, families = turn.history.open_children, turn.engine.store.children
    return bool(ids) and turn.lease.patiently(lambda: families.has_blocked(_open(turn, ids)))


def _open(turn: Turn, ids: Collection[str]) -> list[Child]:
    only = next(iter(ids)) if len(ids) == 1 else None
    return [child for child in turn.engine.store.children.open(turn.run, only) if child.id in ids]


def _spawn(
    flow: "Flow",
    action: str,
    name: str | None,
    arguments: matching.Arguments,
    create: Callable[[Key, Attempt], Attempt],
) -> Step | BaseException:
    turn = flow.turn
    key, step = matching.take(flow, action, name, arguments)
    if step is None and name is not None and flow.is_in_the_past:
        matching.pass_over(action, key, Any)
        return Step(key, -1, Attempt(key.scope, action, key.place, StepOutcome.DROPPED, 0, 0), None)
    is_retried = step is not None and step.last.outcome == StepOutcome.RESET
    if step is None or is_retried:
        if name is None:
            flow.replay.catch_up(f"starts {label(action, key)}")
        flow.go_live(adds_record=True)
        made = Attempt(key.scope, action, key.place, StepOutcome.STARTED.value, turn.now(), 0)
        late, code = flow.replay.behind, flow.new_code()
        made = made._replace(arguments=arguments.stored, late=late, code=code)
        made = made._replace(handling=flow.handling is not None)
        if not (flow.replay.has_unmatched_steps or is_retried) and (
            cancellation := flow.cancellation()
        ):
            made = made._replace(outcome=StepOutcome.CANCELLED.value, value=cancellation.stored())
        else:
            made = create(key, made)
        turn.record(made, urgent=True)
        step = turn.history.steps[key]
        if len(turn.new_children) >= _BATCH or turn.history.is_heavy:
            flow.checkpoint()
    elif not step.settled and step.child is None:
        raise misfit(f"it delays {step}, which the run was in the middle of calling.")
    flow.passed(step, at=step.began)
    if step.last.outcome == StepOutcome.CANCELLED:
        return flow.cancelled_at(step)
    if step.child is None and step.is_workflow and step.last.outcome in RAISED:
        return flow.deliver(failures.decode(step.error or b""), step)
    return step


def _adopt(turn: Turn, run: Run, tags: dict[str, str] | None = None) -> None:
    turn.add_child(replace(run, parent=turn.run.uid, parent_id=turn.run.id), tags or {})


def end_of(turn: Turn, step: Step, child: Child) -> Attempt:
    """The record of how a child has ended."""
    detail = Detail.read(child.detail) if child.detail else Detail()
    outcome, value, doubt = StepOutcome.OK, detail.result, detail.doubt
    if child.status != Status.COMPLETED:
        outcome, value = StepOutcome.FAILED, detail.error
        if step.is_workflow:
            value = failures.encode(reading.error_of(child.id, child.status, detail))
        elif child.status != Status.FAILED:
            outcome = StepOutcome.FAILED if detail.tried else StepOutcome.DROPPED
            value = failures.encode(RunCancelled(f"{step} was cancelled."))
            doubt = max(doubt or 0, step.doubt) or None
        elif detail.unexpected:
            outcome = StepOutcome.UNEXPECTED
    key, took = step.key, max(0, child.updated_at - step.began)
    made = Attempt(key.scope, step.last.action, key.place, outcome.value, step.began, took, value)
    undoable = step.undoable and step.is_workflow and detail.undoable is not False
    return made._replace(
        report=child.report,
        undoable=undoable,
        doubt=doubt,
        overrun=detail.overrun,
        undos=detail.undos,
        too_late=bool(detail.too_late),
    )
