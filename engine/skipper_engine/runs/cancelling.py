"""Asking a run to stop."""

from dataclasses import replace

from skipper_engine.errors import CodecError, KeyMissing, RunConflict, RunFinished
from skipper_engine.history.documents import CancelNotice, Repair
from skipper_engine.status import Status
from skipper_engine.store.rows import DELAYED, Run, WakeUp
from skipper_engine.store.store import Tables

_REASON_LENGTH = 2000


def cancel(
    store: Tables,
    id: str,
    workflow: str | None,
    now: int,
    reason: str,
    undo: bool,
    force: bool,
    by: str | None = None,
    unseen: bool = False,
    has_stakes: bool = False,
) -> WakeUp | None:
    """A second request can add `force` or waive the undos, and can take back neither."""

    def revise(seq: int, earlier: bytes | None, ending: str | None) -> bytes | None:
        if ending == Status.COMPLETED and not force:
            raise RunFinished(f"Run {id!r} has already ended as {ending}.")
        text = reason[:_REASON_LENGTH]
        notice = CancelNotice(
            reason=text,
            compensate=True,
            force=False,
            at=now,
            seq=seq,
            unseen=unseen or None,
            has_stakes=has_stakes or None,
        )
        is_first = ending is None
        if earlier:
            try:
                notice, is_first = CancelNotice.read(earlier), False
            except KeyMissing:
                raise
            except CodecError:
                pass  # a damaged request is replaced
        wanted = (notice.compensate and undo, notice.force or force)
        if not is_first and wanted == (notice.compensate, notice.force):
            return None
        return replace(notice, compensate=wanted[0], force=wanted[1]).seal()

    options: dict[str, int] = {"compensate": undo, "force": force}
    signed = Repair(name="cancel", by=by, at=now, options=options).seal() if by else None
    return store.inboxes.cancel(id, workflow, revise, now, signed)


def refuse_if_delayed(run: Run) -> None:
    """Raise for a delayed action, which can't be cancelled with nothing undone."""
    if run.workflow.startswith(DELAYED) and run.parent_id:
        raise RunConflict(
            f"Run {run.id!r} is a delayed action. Its parent would take the cancel for a failure, "
            f"and undo its own actions. Cancel the parent, {run.parent_id!r}."
        )
