"""Starting an ended id afresh. The old run keeps all that it has, under another id."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from itertools import chain

from skipper_engine.errors import RunConflict
from skipper_engine.history.documents import Start
from skipper_engine.host.engine import Engine
from skipper_engine.runs.creating import check_workflow
from skipper_engine.status import FINAL
from skipper_engine.store.rows import Run, rerun_ids, rerun_uid
from skipper_engine.store.store import Tables


def insert(engine: Engine, tables: Tables, run: Run, tags: Mapping[str, str]) -> tuple[Run, bool]:
    """Store the run unless an open one has its id. Gives the id's run, and whether that is new.

    It belongs inside `Tables.atomically`.
    """
    while taken := tables.runs.insert(run, tags):
        if taken.status not in FINAL:
            return taken, False
        check_restartable(tables, run.workflow, taken)
        if tables.runs.retire(taken):
            run = successor(engine, run, taken)
    return run, True


def successor(engine: Engine, run: Run, ended: Run) -> Run:
    start = replace(Start.read(run.start), previous=ended.retired_id)
    return replace(run, start=start.seal(), uid=engine.clock.new_uid(ended.retired_id))


def check_restartable(tables: Tables, workflow: str, taken: Run) -> None:
    """Raises if the id is still in use: by a run above it, or as the address of its rerun."""
    check_workflow(workflow, taken)
    for rerun in reruns_of(tables, taken):
        if rerun.status not in FINAL:
            raise RunConflict(
                f"Run {taken.id!r} can't be started afresh while its rerun {rerun.id!r} is open. "
                "Wait for that to end, or use another id."
            )
    for above in ancestors(tables, taken):
        if above.status not in FINAL:
            raise RunConflict(
                f"Run {taken.id!r} can't be started afresh while {above.id!r}, which it is a part "
                "of, is open. Wait for that to end, or use another id."
            )


def rerun_of(tables: Tables, run: Run) -> Run | None:
    """Gives the run's rerun, also if a restart has since taken its id."""
    found = map(tables.runs.get, rerun_ids(run.uid, run.rerun))
    return next((one for one in found if one and one.uid == rerun_uid(run.uid)), None)


def reruns_of(tables: Tables, run: Run) -> Iterator[Run]:
    """Gives its rerun, the rerun of that, and so on."""
    while rerun := rerun_of(tables, run):
        yield (run := rerun)


def ancestors(tables: Tables, run: Run) -> Iterator[Run]:
    """Gives the runs that it is a part of, the nearest first."""
    while run.parent_id and (parent := tables.runs.get(run.parent_id)) and parent.uid == run.parent:
        if is_forgotten(run, parent):
            return
        yield (run := parent)


def is_below(tables: Tables, run: Run, uids: Collection[bytes]) -> bool:
    return bool(uids) and any(one.parent in uids for one in chain([run], ancestors(tables, run)))


def is_forgotten(child: Run, parent: Run) -> bool:
    """Whether the parent has continued as new since the child ended."""
    return 0 < (child.report or 0) <= (Start.read(parent.start).reports or 0)
