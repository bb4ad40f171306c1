"""The command line and the site share these sentences, for what a status doesn't explain."""

from skipper_engine.client import HistoryEntry, RunInfo
from skipper_engine.steps import overruns


def is_overrun(workflow: str) -> bool:
    return workflow == overruns.WORKFLOW


def about_run(run: RunInfo) -> str:
    if not is_overrun(run.workflow):
        return ""
    what = f"This run stands for an attempt in run {run.parent!r} that passed its timeout"
    if run.status.is_final:
        return f"{what}. Nothing waits for that attempt any more."
    return (
        f"{what} and is still running. The retry or the undo of that action waits for it to end. "
        "Cancel this run to stop that wait, though the attempt could still take effect."
    )


def about_entry(entry: HistoryEntry) -> str:
    if entry.is_inquiry:
        if entry.outcome in ("stuck", "lost"):
            return "its outcome is unknown, so the undos wait"
        return "to learn whether there is anything to undo"
    if entry.kind == "undo" and entry.child:
        return f"for the child {entry.child}"
    if entry.kind == "cancel" and entry.outcome == "too late":
        return "nothing was left to stop, so the run completed and nothing was undone"
    return ""


def about_cancel(run: RunInfo) -> str:
    """Say that a cancel is pending, which the status alone doesn't show."""
    if (cancel := run.pending_cancel) is None:
        return ""
    how = " by force" * cancel.force + ", with no undos" * (not cancel.compensate)
    why = f" The reason: {cancel.reason}" if cancel.reason else ""
    return f"A cancel is pending{how}, since {cancel.at:%Y-%m-%d %H:%M:%S} UTC.{why}"
