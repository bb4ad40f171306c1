"""The command line and the site share these sentences, for what a status doesn't explain."""

from collections.abc import Iterator
from datetime import datetime

from skipper_engine.client import Erasure, HistoryEntry, RerunPlan, RerunStep, RunInfo
from skipper_engine.steps import overruns

_EFFECTS = {
    "none": "It had no effect.",
    "unknown": "Its outcome is unknown, so with the same arguments it keeps its idempotency key.",
    "undone": "It was undone.",
    "maybe undone": "Its undo was given up, so it may happen twice.",
    "done": "It was done and has no undo, so it happens twice.",
    "stands": "It was not undone, so it happens twice.",
    "unrecorded": "A crash has lost their records, so they may happen twice.",
}
_NAMED = 5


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
    if entry.in_doubt:
        return "it may have had its effect"
    if entry.outcome == "applying":
        return "the machine has taken it, and its hooks are under way"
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


def why(run: RunInfo) -> str:
    """Say in a list why a run stands where it does."""
    waiting = run.waiting_for and f"Waits for {run.waiting_for}"
    rerun = f"Rerun as {run.rerun}. " if run.rerun else ""
    return rerun + str(run.reason or waiting or run.error or "")


def moment_of(entry: HistoryEntry) -> datetime | None:
    """Return the time to list an entry under. A child's end comes long after its start."""
    return entry.ended_at if entry.child and entry.kind != "undo" else entry.at


def about_effect(step: RerunStep) -> str:
    return _EFFECTS[step.effect]


def about_plan(plan: RerunPlan) -> Iterator[str]:
    if not plan.again:
        yield (
            "No call that it has made is made again. If it ended because of a result that is kept, "
            "it will end the same way, so begin at that step."
        )
    if plan.cleanup:
        yield (
            f"On its way out the code called {_some([step.step for step in plan.cleanup])}. That "
            "stays done, and happens again if the code gets there again. If it reversed a step "
            "that is kept, begin at that step."
        )
    if plan.resent:
        yield f"These signals are applied again: {_some(plan.resent)}."
    if plan.left_out:
        yield (
            f"These signals are left out, since they may be answers to a call that is made again: "
            f"{_some(plan.left_out)}. Send them anew, with no old once key, or choose resend."
        )


def _some(names: list[str]) -> str:
    return ", ".join(names[:_NAMED]) + f" and {len(names) - _NAMED:,} more" * (len(names) > _NAMED)


def about_erasure(erasure: Erasure) -> str:
    counts = {"early signal": erasure.early_signals, "schedule": erasure.schedules}
    counts = {"run": erasure.runs} | {name: count for name, count in counts.items() if count}
    return ", ".join(f"{count:,} {name}{'s' * (count != 1)}" for name, count in counts.items())
