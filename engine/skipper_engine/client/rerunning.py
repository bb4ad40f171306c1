"""Makes a new run from one that has ended.

A run is rerun at most once, and the next try is a rerun of the rerun. So the steps that are kept
have one owner at a time, and a request that is repeated starts nothing twice.
"""

from dataclasses import replace
from itertools import count
from typing import NamedTuple

from skipper_engine.client.effects import EndedRun
from skipper_engine.client.rerun_cuts import step_meant
from skipper_engine.client.rerun_drafts import RerunDraft
from skipper_engine.client.rerun_plans import RerunPlan
from skipper_engine.errors import RunConflict
from skipper_engine.history.documents import Repair, Start
from skipper_engine.history.lineage import Lineage
from skipper_engine.history.log import History
from skipper_engine.host.engine import Engine
from skipper_engine.host.observer import Observer
from skipper_engine.runs import restarting
from skipper_engine.runs.reading import fetch
from skipper_engine.status import FINAL, Status
from skipper_engine.store.rows import DELAYED, Run, rerun_uid
from skipper_engine.store.store import Store


class Request(NamedTuple):
    """What a person has asked for."""

    id: str
    workflow: str | None
    from_step: str | int | None
    new_id: str | None
    resends: bool


def plan(engine: Engine, request: Request) -> RerunPlan:
    run = fetch(engine.store, request.id, request.workflow)
    draft = _draft(replace(engine, observer=Observer()), run, request)
    steps = draft.redo.again, draft.redo.cleanup
    return RerunPlan(draft.id, len(draft.cut.kept), *steps, draft.resent, draft.left_out)


def rerun(engine: Engine, request: Request, by: str | None) -> tuple[str, bool]:
    """Gives the id of the rerun, and whether this call has made it."""
    run = fetch(engine.store, request.id, request.workflow)
    if made := _made_already(engine.store, run, request):
        return made.id, False
    try:
        family = _draft(engine, run, request).rows()
        new, now = family[0].run, engine.clock.now()
        signed = {new.uid: Repair(name="rerun", by=by, at=now).seal()} if by else {}
        engine.faults.before_repair(run)
        engine.store.reruns.insert(family, signed, [*restarting.ancestors(engine.store, run)])
    except RunConflict:
        # Another request may have been quicker, and taken the run's children with it.
        run = fetch(engine.store, request.id, request.workflow)
        if made := _made_already(engine.store, run, request):
            return made.id, False
        raise
    engine.waker.wake([new.wake_up()] if new.sent_at else [])
    return new.id, True


def _made_already(store: Store, run: Run, request: Request) -> Run | None:
    """Gives the rerun that an earlier request like this one has made."""
    if request.new_id == run.id:  # it may have taken the id over
        previous = store.runs.get(Start.read(run.start).previous or "")
        run = previous if previous and rerun_uid(previous.uid) == run.uid else run
    if (made := restarting.rerun_of(store, run)) is None or request.new_id not in (None, made.id):
        return None
    if request.from_step is None:
        return made
    lineage = Lineage.in_(Start.read(fetch(store, made.id, None).start))
    meant = step_meant(run, History(store.runs.segments(run), run.history), request.from_step)
    return made if lineage and lineage.from_step == meant.position else None


def _draft(engine: Engine, run: Run, request: Request) -> RerunDraft:
    _check(engine.store, run, request)
    ended, asked = EndedRun(engine.store, run), request.from_step
    step = None if asked is None else step_meant(run, ended.history, asked)
    id = request.new_id or _free_id(engine.store, ended)
    if id != run.id and engine.store.runs.header(id):
        raise RunConflict(f"The id {id!r} is in use. Give the rerun another.")
    draft = RerunDraft.of_a_family(engine, ended, id, step, request.resends)
    doubled = next(draft.redo.doubled(), None)
    if doubled and step is None:
        where = "" if doubled.run == run.id else f" of run {doubled.run!r}"
        first = draft.first_redone
        example = f": from_step={draft.cut.name(first)!r}" if first else ", with from_step"
        raise RunConflict(
            f"A rerun of {run.id!r} would make {doubled.step}{where} again, whose effect may still "
            "stand. To have it twice, or once you have undone it by hand, name the step to begin "
            f"at{example}."
        )
    return draft


def _check(store: Store, run: Run, request: Request) -> None:
    if run.rerun:
        raise RunConflict(
            f"Run {run.id!r} has already been rerun as {run.rerun!r}, which has taken over its "
            "steps. For another try, rerun that one."
        )
    if run.status not in FINAL:
        raise RunConflict(
            f"Run {run.id!r} is {run.status}, and only one that has ended can be rerun. Repair it "
            "with retry(), or cancel it first."
        )
    if run.workflow.startswith(DELAYED):
        raise RunConflict(f"Run {run.id!r} is a delayed action. Rerun the run that has started it.")
    if run.status == Status.COMPLETED and request.from_step is None:
        raise RunConflict(f"Run {run.id!r} has completed. To repeat a part of it, give from_step.")
    if above := owner_of(store, run):
        raise RunConflict(
            f"Run {run.id!r} is a part of {above.id!r}, which is {above.status}. Only a child that "
            "went wrong in a run that completed is rerun by itself. Rerun that run, which reruns "
            "its children."
        )


def owner_of(store: Store, run: Run) -> Run | None:
    """The topmost run above it that may yet undo it, run it again, or have undone what it needs."""
    above = list(restarting.ancestors(store, run))
    is_free = run.status != Status.COMPLETED and all(
        one.status == Status.COMPLETED and not one.rerun for one in above
    )
    return above[-1] if above and not is_free else None


def _free_id(store: Store, ended: EndedRun) -> str:
    first = (ended.lineage.alias or ended.run.first_id)[:180]
    ids = (f"{first}~rerun{number}" for number in count(1))
    return next(id for id in ids if not store.runs.header(id))
