"""This module reads one run and prints it, for `skipper show`."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, TypeVar

import click

from skipper_celery.cli.output import brief, print_table, say, when
from skipper_celery.client.machine_handles import MachineHandle
from skipper_celery.operating import explanations
from skipper_engine.client import HistoryEntry, RunInfo
from skipper_engine.clock import nanos, roughly
from skipper_engine.codec import Failure
from skipper_engine.errors import CodecError

T = TypeVar("T")

_BRIEF = 200


@dataclass
class RunDetails:
    """These details are all that could be read of one run."""

    run: RunInfo
    fields: dict[str, Any] = field(default_factory=dict)
    history: list[HistoryEntry] = field(default_factory=list)
    history_length: int = 0
    unused_signals: list[HistoryEntry] = field(default_factory=list)
    # Why a part is missing.
    unreadable: list[str] = field(default_factory=list)


def read(handle: MachineHandle[Any, Any, Any, Any], last: int | None) -> RunDetails:
    details = RunDetails(handle.describe())

    def readable(part: Callable[[], T], instead: T) -> T:
        try:
            return part()
        except CodecError as error:
            details.unreadable.append(str(error))
            return instead

    details.fields = readable(handle.fields, {})
    timeline: Sequence[HistoryEntry] = readable(handle.timeline, [])
    details.history = readable(lambda: list(timeline[-last if last else 0 :]), [])
    details.history_length = len(timeline)
    details.unused_signals = readable(handle.unused_signals, [])
    return details


def print_run(details: RunDetails, now: datetime, verbose: bool) -> None:
    run, most = details.run, None if verbose else _BRIEF
    unused = len(details.unused_signals)
    facts = {
        "Run": run.id,
        "Workflow": run.workflow,
        "About": explanations.about_run(run),
        "Status": run.status,
        "State": run.state,
        "Reason": run.reason,
        "Cancel": explanations.about_cancel(run),
        "Progress": run.progress is not None and brief(run.progress, most),
        "Step": run.step,
        "Failing since": _moment(run.retrying_since, now),
        "Waits for": run.waiting_for,
        "Times out" if run.wake_at == run.deadline else "Wakes": _moment(run.wake_at, now),
        "Created": _moment(run.created_at, now),
        "Ended": _moment(run.finished_at, now),
        "Queue": run.queue,
        "Priority": run.priority and str(run.priority),
        "Parent": run.parent,
        "Schedule": run.schedule,
        "Run before": run.previous,
        "Rerun of": run.rerun_of,
        "Rerun as": run.rerun,
        "Generation": run.generation and str(run.generation + 1),
        "Tags": run.tags and brief(run.tags, most),
        "Input": run.input and brief(run.input, most),
        "Fields": details.fields and brief(details.fields, most),
        "Result": run.status == "COMPLETED" and brief(run.result, most),
        "Unused signals": unused and f"{unused:,}, which `skipper unused` lists",
        "Unreadable": " ".join(details.unreadable),
    }
    print_table(None, [(name, str(fact)) for name, fact in facts.items() if fact], cut=False)
    if details.history:
        click.echo()
        if earlier := details.history_length - len(details.history):
            say(f"{earlier:,} earlier entries are left out. Use --last.", dim=True)
        print_entries(details.history, verbose)
    earlier_errors = [entry.error for entry in details.history] if verbose else []
    for error in dict.fromkeys([*earlier_errors, run.error]):
        if error:
            _print_traceback(error)


def print_entries(entries: list[HistoryEntry], verbose: bool) -> None:
    rows = [_row(entry, None if verbose else _BRIEF) for entry in entries]
    print_table(("TIME (UTC)", "TOOK", "STEP", "WHAT", "OUTCOME", "DETAIL"), rows, cut=not verbose)


def _row(entry: HistoryEntry, most: int | None) -> tuple[str, ...]:
    took = (
        _length(entry.ended_at, entry.at)
        if entry.at and entry.ended_at and entry.ended_at > entry.at
        else ""
    )
    what = " ".join(filter(None, (entry.kind, entry.name, entry.label and repr(entry.label))))
    at, details = when(explanations.moment_of(entry)), "; ".join(_details(entry, most))
    number = entry.step[entry.step.rindex("@") :] if entry.step else ""
    return at, took, number, what[:60], entry.outcome or "", details


def _details(entry: HistoryEntry, most: int | None) -> Iterator[str]:
    if remark := explanations.about_entry(entry):
        yield remark
    if entry.branch:
        yield f"branch {entry.branch}"
    if entry.by:
        yield f"by {entry.by}"
    if entry.signal:
        yield f"number {entry.signal}"
    if entry.attempt and (entry.attempt > 1 or entry.error):
        yield f"attempt {entry.attempt}"
    if entry.error:
        yield str(entry.error)[:most]
    if entry.until and entry.outcome in ("open", "retry"):
        yield f"until {when(entry.until)}"
    if entry.child and entry.kind != "undo":
        yield f"run {entry.child}"
    if entry.arguments:
        yield brief(entry.arguments, most)
    if entry.result is not None:
        yield f"gave {brief(entry.result, most)}"


def _print_traceback(error: Failure) -> None:
    click.echo()
    for line in error.traceback.rstrip().split("\n"):
        say(line)


def _moment(at: datetime | None, now: datetime) -> str | None:
    if at is None:
        return None
    distance = f"in {_length(at, now)}" if at > now else f"{_length(now, at)} ago"
    return f"{when(at)} UTC ({distance})"


def _length(end: datetime, start: datetime) -> str:
    return roughly(nanos("length", end - start))
