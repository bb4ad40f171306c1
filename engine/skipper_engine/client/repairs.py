"""What a person can do for a run that is blocked or backing off."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

from skipper_engine.clock import SECOND
from skipper_engine.codec.values import ValueCodec
from skipper_engine.definitions.action import ACTIONS
from skipper_engine.errors import CodecError, DefinitionError, RunConflict, RunFinished
from skipper_engine.history.documents import Repair, SignalOutcome
from skipper_engine.history.log import History
from skipper_engine.history.records import FINISHED, MIDDLEWARE, UNDO, Attempt, StepOutcome
from skipper_engine.history.steps import RAISED, Step, is_inquiry
from skipper_engine.host.engine import Engine
from skipper_engine.runs.reading import definition_of, detail_of, fetch, needs_a_person, step_of
from skipper_engine.status import FINAL, Status
from skipper_engine.steps.manual_undos import ManualUndos
from skipper_engine.store.rows import HELD, LIMITED, ChildReport, Columns, Run, Write
from skipper_engine.turn.in_flight import lost_after_a_repair

# What a caller means who saw the run stuck at no call. With None, nothing would be checked.
NO_STEP = ""

_TRIES = 100
_A_NOTE = ValueCodec("result", is_open=True)


class Signer(NamedTuple):
    """Who makes a repair, and the uids of the parents through which it has come."""

    who: str | None
    through: tuple[bytes, ...] = ()

    def via(self, parent: Run) -> "Signer":
        return Signer(self.who, (*self.through, parent.uid))


def retry(
    engine: Engine, id: str, workflow: str | None, by: Signer, meant: str | None = None
) -> None:
    if named := _blocking_child(engine, parent := fetch(engine.store, id, workflow), meant):
        signer, steps = by.via(parent), {named.id: step_of(named, detail_of(named))}
        for child in engine.store.children.stuck(parent):
            retry(engine, child.id, None, signer, steps.get(child.id))
            signer = Signer(by.who)  # the parents' histories get one entry for all
        return

    def plan(run: Run) -> Write:
        _check_step(run, meant)
        if run.status != Status.BLOCKED and not run.stalls and run.action in (None, HELD, LIMITED):
            raise RunConflict(f"Run {id!r} is {run.status}, so there is nothing to retry.")
        history, step = _stuck_step(engine, run)
        # A step whose record merely doesn't decode is not to be run again.
        failed = step and step.last.outcome in RAISED and (step.late or needs_a_person(run))
        if step is None or (step.settled and not failed):
            return Write({})
        if step.child and step.is_workflow:
            raise RunConflict(f"{step} has ended in a run of its own, so only resolve() can help.")
        return _append(engine, history, step, StepOutcome.RESET, None)

    _repair(engine, id, workflow, plan, "retry", by)


def resolve(
    engine: Engine, id: str, workflow: str | None, value: Any, by: Signer, meant: str | None = None
) -> None:
    if child := _blocking_child(engine, parent := fetch(engine.store, id, workflow), meant):
        return resolve(
            engine, child.id, None, value, by.via(parent), step_of(child, detail_of(child))
        )

    def plan(run: Run) -> Write:
        _check_step(run, meant)
        history, step = _stuck_step(engine, run)
        if step is None:
            raise RunConflict(f"Run {id!r} is {run.status}, and not stuck at an action.")
        # No code reads what an undo is given, but the history shows it.
        stored = (_A_NOTE if _has_no_result(step) else _result_codec(run, step)).checked(value)
        lost = lost_after_a_repair(run, step)
        write = _append(engine, history, step, StepOutcome.RESOLVED, stored)
        write.columns["lost"] = lost
        return write

    _repair(engine, id, workflow, plan, "resolve", by)


def discard(engine: Engine, id: str, workflow: str | None, seq: int, by: Signer) -> None:
    def plan(run: Run) -> Write:
        message = engine.store.inboxes.read(run.uid, seq - 1, 1)
        if not message or message[0].seq != seq or seq <= run.applied or message[0].outcome:
            raise RunConflict(f"Run {id!r} has no signal {seq} that is still to be applied.")
        write = Write({}, outcomes={seq: SignalOutcome(outcome="discarded").seal()})
        if not run.stalls and run.status != Status.WAITING:
            write.columns.update(
                {"status": run.status, "due_at": run.due_at, "sent_at": run.sent_at}
            )
            write.columns.update({"detail": run.detail, "action": run.action, "lost": run.lost})
        return write

    _repair(engine, id, workflow, plan, "discard", by)


def _repair(
    engine: Engine,
    id: str,
    workflow: str | None,
    plan: Callable[[Run], Write],
    name: str,
    by: Signer,
) -> None:
    """Commit the plan, unless the run has changed since it was read. That makes the run due."""
    for _ in range(_TRIES):
        run = fetch(engine.store, id, workflow)
        if run.status in FINAL:
            raise RunFinished(f"Run {id!r} has already ended as {run.status}.")
        if run.leased and not run.stalls:
            break
        if run.leased:  # a worker is seeing whether the code fits again
            engine.clock.sleep(SECOND // 50)
            continue
        engine.faults.before_repair(run)
        try:
            now, write = engine.clock.now(), plan(run)
        except CodecError:
            # A new generation deletes the history of the one that was read.
            if fetch(engine.store, id, workflow).generation == run.generation:
                raise
            continue
        write = _as_a_repair(run, write, name, by, now)
        if engine.store.runs.write(run, write, if_no_news=True) or _took_effect(engine, run, now):
            own = run.wake_up()._replace(due_at=now) if write.columns["due_at"] == now else None
            return engine.waker.wake([*filter(None, [own]), *write.woken])
    raise RunConflict(f"Run {id!r} is running, so it can't be repaired now.")


def _as_a_repair(run: Run, plan: Write, name: str, by: Signer, now: int) -> Write:
    """The transition of a repair: the run is due, with a clean slate, unless the plan says not."""
    columns: Columns = {"status": Status.PENDING.value, "due_at": now, "sent_at": now}
    columns |= {"updated_at": now, "detail": None, "action": None, "stalls": 0}
    # A new epoch, so that the last owner can't take this write for a lost reply of its own.
    columns |= {"epoch": run.epoch + 1, "lost": lost_after_a_repair(run)}
    columns |= plan.columns
    options = {"signal": min(plan.outcomes)} if plan.outcomes else {}
    note = Repair(name=name, by=by.who, at=now, options=options).seal() if by.who else None
    is_unstuck = run.parent and columns["due_at"] == now and needs_a_person(run)
    return replace(
        plan,
        columns=columns,
        signed=dict.fromkeys((*by.through, run.uid), note) if note else {},
        report=ChildReport.REPAIRED if is_unstuck else None,
    )


def _check_step(run: Run, meant: str | None) -> None:
    """The write that follows is fenced by the revision that this has looked at."""
    if meant is not None and meant != (now := step_of(run, detail_of(run)) or NO_STEP):
        where = f"It is now stuck at {now}" if now else f"It is {run.status}"
        what = f"is not stuck at {meant}" if meant else "has moved on"
        raise RunConflict(
            f"Run {run.id!r} {what}, so nothing was changed. {where}. If you named the step "
            "rightly, somebody else may have repaired it: look at it again."
        )


def _blocking_child(engine: Engine, run: Run, meant: str | None) -> Run | None:
    """The child that the run's reason names. Repairs go to it, if it is still as that says."""
    detail = detail_of(run) if run.status == Status.BLOCKED and run.action else None
    if detail is None or detail.child is None:
        return None
    _check_step(run, meant)
    if (child := fetch(engine.store, detail.child, None)).revision != detail.child_revision:
        raise RunConflict(
            f"Run {run.id!r} was blocked by {detail.child!r}, which has moved on since. Look at "
            "that run, and repair it there if it is stuck again."
        )
    return child


def _took_effect(engine: Engine, run: Run, at: int) -> bool:
    """A write whose reply was lost is tried again, and then seems to have lost a race."""
    again = fetch(engine.store, run.id, None)
    return (again.revision, again.updated_at) == (run.revision + 1, at)


def _stuck_step(engine: Engine, run: Run) -> tuple[History, Step | None]:
    position = detail_of(run).step if run.action else None
    if position is None:
        return History(), None
    history = History(engine.store.runs.segments(run), run.history)
    return history, list(history.steps.values())[position]


def _append(
    engine: Engine, history: History, step: Step, outcome: StepOutcome, value: bytes | None
) -> Write:
    if step.settled and step.key.scope != FINISHED and (undone := ManualUndos(history).since(step)):
        raise RunConflict(
            f"Since {step} failed, the workflow's code has called {undone}, so the run can't go on "
            "as if it had not failed. Cancel the run."
        )
    scope, action, place = step.key.scope, step.last.action, step.key.place
    history.add(Attempt(scope, action, place, outcome.value, engine.clock.now(), 0, value))
    packed = history.pack(final=False)
    return Write({"history": packed.tail}, packed.segments)


def _has_no_result(step: Step) -> bool:
    return (step.key.scope == UNDO and not is_inquiry(step.key)) or step.last.action == MIDDLEWARE


def _result_codec(run: Run, step: Step) -> ValueCodec:
    if step.last.action.startswith("#"):
        return ValueCodec("result", Any, definition_of(run).hints())
    action = ACTIONS.get(step.last.action)
    if action is None:
        raise DefinitionError(
            f"This process doesn't know the action {step.last.action}, so it can't check the "
            "value. Import the module that defines it."
        )
    return action.signature.result
