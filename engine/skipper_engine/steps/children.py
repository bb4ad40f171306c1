"""A run's children: delayed actions and child workflows. Each is a run with a lease of its own."""

from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from skipper_engine.codec import failures
from skipper_engine.definitions.action import Action
from skipper_engine.definitions.workflow import Definition
from skipper_engine.errors import DefinitionError, RunCancelled, RunConflict, RunFinished
from skipper_engine.history.documents import Detail, Start
from skipper_engine.history.lineage import IN_ITS_PLACE, Lineage
from skipper_engine.history.log import History
from skipper_engine.history.records import FORMAT, START, Attempt, Floor, Key, StepOutcome
from skipper_engine.history.steps import RAISED, Step, label
from skipper_engine.runs import cancelling, creating, keys, reading, restarting
from skipper_engine.runs.creating import StartOptions
from skipper_engine.status import FINAL, Status
from skipper_engine.steps import matching, unknown_calls
from skipper_engine.steps.branch import Branch
from skipper_engine.steps.commands import Command, Done
from skipper_engine.steps.program import Program
from skipper_engine.store.lock_waits import impatient
from skipper_engine.store.rows import DELAYED, Child, Run
from skipper_engine.turn.halts import misfit
from skipper_engine.turn.turn import Turn

# New children wait for the next write, unless this many have gathered.
_BATCH = 500


@dataclass
class DelayAction(Command):
    """`action.delay()`. Its answer is the step, for a future to hold."""

    action: Action[..., Any]
    name: str | None
    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    def step(self, turn: Turn, branch: Branch) -> Done:
        action = self.action
        arguments = action.signature.encode(self.args, self.kwargs)
        given = matching.Arguments(arguments, action.signature, action.may_change)
        create = partial(self.create, turn, branch.program.definition, arguments)
        return Done(_start_once(turn, branch, action.name, self.name, given, create))

    def create(
        self, turn: Turn, caller: Definition | None, arguments: bytes, key: Key, made: Attempt
    ) -> Attempt:
        action = self.action
        action.check_usable()
        action.check_findable()
        form = action.signature.form(self.args, self.kwargs)
        lineage = Lineage(alias=turn.keys.alias)
        given = matching.Arguments(arguments, action.signature, action.may_change)
        is_new = key not in turn.history.steps
        if is_new and (found := unknown_calls.forerunner(turn, action.name, key, given)):
            lineage = lineage.with_unknown([found.call])  # its own run then does as any call does
            made = made._replace(given_key=None if found.differences else found.call.key)
        own = Start(
            input=arguments,
            at=made.began,
            key=made.given_key or turn.keys.of(key),
            format=turn.start.format,
            generation=turn.run.generation or None,
            has_stakes=turn.has_stakes or None,
            form=form or {},
            caller=caller.name if caller and caller.options.fail_on else None,
            holder=turn.holder,
            lineage=lineage.seal() if lineage.alias or lineage.doubts else None,
        )
        queue = action.route(arguments) or turn.run.queue
        again = f".{len(turn.history.records)}" if key in turn.history.steps else ""
        id = keys.child_id(turn.run.id, keys.idempotency_key(turn.run, key) + again)
        run = creating.new_run(turn.engine, id, DELAYED + action.name, queue, own)
        turn.add_child(creating.with_wake_up(turn.engine, run))
        if abridged := action.abridge(arguments):
            turn.require_format()
            made = made._replace(arguments=abridged.stored, digests=abridged.digests)
        return made._replace(undoable=action.undo is not None, child=id, form=form)


@dataclass
class StartChild(Command):
    """Starts a child workflow. Its answer is the child's id, which on replay is the recorded one.

    If the user has named the id, a run may have it already. That run doesn't become a child.
    """

    definition: Definition
    id: str
    is_named: bool
    options: StartOptions
    encode: Callable[[], bytes]

    def step(self, turn: Turn, branch: Branch) -> Done:
        input, id = self.encode(), self.id
        given = matching.Arguments(input, self.definition.signature)
        create = partial(self._create, turn, input)
        step = _start_once(turn, branch, START + self.definition.name, None, given, create)
        if isinstance(step, Step):
            if self.is_named and step.child not in (None, id):
                raise misfit(f"it starts {id!r} where the run had started {step.child!r}.")
            branch.program.children.note_started(id, step)
        if self.is_named and turn.new_children:
            branch.checkpoint(turn)  # so that a second start of this id finds the first
        return Done(step.child or id if isinstance(step, Step) else step)

    def _create(self, turn: Turn, input: bytes, key: Key, made: Attempt) -> Attempt:
        id, engine = self.id, turn.engine
        # Newer code may draw an id that an earlier call has recorded.
        is_used = not self.is_named and id in turn.history.children
        # And a rerun may draw one that the run before it has given to a child.
        may_be_taken = self.is_named or (turn.lineage and not is_used)
        taken = turn.lease.patiently(lambda: engine.store.runs.get(id)) if may_be_taken else None
        try:
            if taken and not self._makes_way(turn, taken, input):
                return made._replace(outcome=StepOutcome.OK.value)
        except RunConflict as conflict:
            error = failures.encode(conflict)
            return made._replace(outcome=StepOutcome.UNEXPECTED.value, value=error)
        own = keys.child_id(turn.run.id, keys.idempotency_key(turn.run, key)) if is_used else id
        options = replace(self.options, has_stakes=turn.has_stakes)
        lineage = turn.lineage and Lineage(replaces=turn.lineage.replaces)
        given = matching.Arguments(input, self.definition.signature)
        if lineage and (found := unknown_calls.forerunner(turn, made.action, key, given)):
            # Its input may well differ, as by a new payment's id. Its own calls are compared.
            lineage = lineage.with_unknown(found.call.below)
            mark = IN_ITS_PLACE if found.differences else ""
            made = made._replace(given_key=f"{found.call.key}{mark}")
        more = {"holder": turn.holder, "lineage": lineage and lineage.seal()}
        run = creating.run_of(engine, self.definition, own, options, input, **more)
        if lineage and lineage.doubts:  # an older worker would give those calls new keys
            run = replace(run, history=History().packed_with(Floor(FORMAT)).tail)
        if taken:
            run = restarting.successor(engine, run, taken)
            turn.retire(taken)
        turn.add_child(creating.with_wake_up(engine, run), dict(options.tags))
        return made._replace(child=own, undoable=options.undo_with_parent)

    def _makes_way(self, turn: Turn, taken: Run, input: bytes) -> bool:
        """Whether the run that has the id is restarted. If not, this start must be a repeat."""
        replaced = turn.lineage.replaces if turn.lineage else []
        is_replaced = partial(restarting.is_below, turn.engine.store, taken, replaced)
        restarts = taken.status in FINAL and (
            self.options.restarts or turn.lease.patiently(is_replaced)
        )
        is_forgotten = restarts and taken.id not in turn.history.children
        if taken.parent == turn.run.uid and not is_forgotten:
            raise DefinitionError(
                f"The run starts a child with the id {taken.id!r}, which it has used before, so "
                "nothing would be started. Make each id unique, or give the child none."
            )
        if not restarts:
            creating.check_same(self.definition, taken, input)
        elif taken.parent != turn.run.uid:
            check = partial(restarting.check_restartable, turn.engine.store, self.definition.name)
            turn.lease.patiently(partial(check, taken))
        return restarts


def mark_unwatched(turn: Turn, program: Program) -> None:
    """Have each new delayed action that nobody can wait for log its own failure."""
    for step in program.children.take_unwatched():
        if new := turn.new_children.get(step.child or ""):
            own = replace(Start.read(new[0].start), unwatched=True)
            turn.revise_child(new[0].id, start=own.seal())


def release_held(turn: Turn) -> None:
    """Let the children that were stored with a rerun begin, once its limits have let it begin."""
    if turn.lineage and turn.lineage.records and turn.history.open_children:
        turn.lease.patiently(lambda: turn.engine.store.children.release(turn.run, turn.now()))


def absorb(turn: Turn) -> None:
    """Record the children that have ended, in the order of their ends."""
    waiting = turn.history.open_children
    while waiting and (page := turn.unread_reports()) is not None:
        for child in page:
            # An earlier generation's children report here too.
            if step := waiting.get(child.id):
                turn.record(end_of(step, child))


def cancel(
    turn: Turn, ids: Collection[str], reason: str, undo: bool = True, force: bool = False
) -> None:
    """Drop queued actions, and cancel workflows. An action that is running ends as it will."""
    children = turn.open_children(ids)
    with impatient():
        dropped = turn.engine.store.children.drop(turn.run, children, turn.now())
    for child in children:
        if child.id not in dropped and (force or not undo or child.cancel is None):
            cancel_one(turn, child.id, reason, undo, force)


def cancel_one(turn: Turn, id: str, reason: str, undo: bool = True, force: bool = False) -> None:
    with suppress(RunFinished):
        notice = turn.cancel
        own = {step.position} if (step := turn.history.children.get(id)) else set()
        is_seen = turn.was_blocked and notice is not None and not notice.unseen
        with impatient():
            due = cancelling.cancel(
                turn.engine.store,
                id,
                None,
                turn.now(),
                reason,
                undo,
                force,
                unseen=not is_seen,
                has_stakes=bool(turn.start.has_stakes or turn.history.undoable - own),
            )
        turn.engine.waker.wake([due] if due else [])


def _start_once(
    turn: Turn,
    branch: Branch,
    action: str,
    name: str | None,
    arguments: matching.Arguments,
    create: Callable[[Key, Attempt], Attempt],
) -> Step | BaseException:
    key, step = matching.take(branch, action, name, arguments)
    if step is None and name is not None and branch.is_in_the_past:
        matching.pass_over(branch, action, key, Any)
        return Step(key, -1, Attempt(key.scope, action, key.place, StepOutcome.DROPPED, 0, 0), None)
    if step is None or step.last.outcome == StepOutcome.RESET:
        step = start(turn, branch, action, key, arguments.stored, create)
        save_if_many(turn, branch)
    elif (not step.settled and step.child is None) or branch.program.branches.latest(key):
        raise misfit(f"it delays {step}, which the run was in the middle of calling.")
    branch.passed(step, at=step.began)
    if step.last.outcome == StepOutcome.CANCELLED:
        return branch.cancelled_at(step)
    if step.child is None and step.is_workflow and step.last.outcome in RAISED:
        return branch.program.errors.deliver(failures.decode(step.error or b""), step)
    return step


def start(
    turn: Turn,
    branch: Branch,
    action: str,
    key: Key,
    arguments: bytes | None,
    create: Callable[[Key, Attempt], Attempt],
) -> Step:
    """Record the start of a child or a branch, or else the cancel that lands here."""
    is_retried = key in turn.history.steps
    if key.action:
        branch.cursor.catch_up(f"starts {label(action, key)}")
    branch.go_live(turn, adds_record=True)
    made = Attempt(key.scope, action, key.place, StepOutcome.STARTED.value, turn.now(), 0)
    late, code = branch.cursor.behind, branch.new_code()
    made = made._replace(arguments=arguments, late=late, code=code, handling=branch.is_handling)
    if not (branch.cursor.has_unmatched_steps or is_retried) and (
        cancellation := branch.cancellation(turn)
    ):
        made = made._replace(outcome=StepOutcome.CANCELLED.value, value=cancellation.stored())
    else:
        made = create(key, made)
    turn.record(made, urgent=True)
    return turn.history.steps[key]


def save_if_many(turn: Turn, branch: Branch) -> None:
    if len(turn.new_children) >= _BATCH or turn.history.is_heavy:
        branch.checkpoint(turn)


def end_of(step: Step, child: Child | Run) -> Attempt:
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
        given_key=detail.given_key,
    )
