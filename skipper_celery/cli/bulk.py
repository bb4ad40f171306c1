"""This module makes one repair to many runs: it chooses them, asks first, and keeps a pace."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import click

from skipper_celery.cli import base, output, parameters, selection
from skipper_celery.cli.base import Exit, Function
from skipper_celery.cli.selection import Target
from skipper_celery.client.machine_handles import MachineHandle
from skipper_celery.skipper import Skipper
from skipper_engine.client import RunList
from skipper_engine.errors import (
    RunFinished,
    RunNotFound,
    SkipperError,
    StoreError,
)
from skipper_engine.status import Status

Run = MachineHandle[Any, Any, Any, Any]

dry_run = click.option("--dry-run", is_flag=True, help="Only say what would be done.")
yes = click.option("-y", "--yes", is_flag=True, help="Don't ask first.")
_rate = click.option(
    "--rate", type=click.FloatRange(0.001), default=100, show_default=True, help="Runs a second."
)
_SHOWN = 10


@dataclass
class Tally:
    """A tally says what became of each run in a repair."""

    done: list[str] = field(default_factory=list)
    # They had stopped matching the filters when their turn came.
    skipped: list[str] = field(default_factory=list)
    refused: dict[str, str] = field(default_factory=dict)


def options(function: Function) -> Function:
    ids = click.argument("ids", nargs=-1)
    for add in (base.as_json, base.by, _rate, yes, dry_run, parameters.filters, ids):
        function = add(function)
    return function


def repair(
    skipper: Skipper,
    verb: str,
    make: Callable[[Run, Target], None],
    usual_statuses: Sequence[Status],
    *,
    ids: Sequence[str],
    dry_run: bool,
    yes: bool,
    rate: float,
    by: str,
    as_json: bool,
    **given: Any,
) -> None:
    filters = parameters.filters_of(given)
    if bool(ids) == bool(filters):
        raise click.UsageError(f"Say which runs to {verb}: either their ids, or filters.")
    tally, matching = Tally(), None
    if filters:
        # An undo that is backing off leaves its run COMPENSATING.
        undoing = [Status.COMPENSATING] if "action" in filters else []
        filters.setdefault("status", [*usual_statuses, *undoing])
        selection.check_names(skipper, filters)
        passing: Any = {k: v for k, v in filters.items() if k in ("status", "action", "reason")}
        matching = skipper.runs(**passing)
        chosen = selection.agreed(
            selection.targets(skipper, verb, filters, passing), verb, not (yes or dry_run)
        )
    else:
        chosen = _named(skipper, ids, None if dry_run or len(ids) == 1 else tally)
    if dry_run:
        for target in chosen:
            if ids and target.status.is_final:
                raise RunFinished(f"Run {target.id!r} has already ended as {target.status}.")
        return _print_plan(verb, [target.id for target in chosen], as_json)

    def make_one(target: Target) -> None:
        make(skipper.handle(target.id).by(by), target)

    if len(ids) == 1:  # so that its error has its own exit code
        make_one(chosen[0])
        return _print_tally(Tally([*ids]), as_json)
    try:
        _work_through(chosen, matching, make_one, rate, tally)
    finally:
        _print_tally(tally, as_json)
    if tally.refused:
        raise click.exceptions.Exit(Exit.REFUSED)


def _named(skipper: Skipper, ids: Sequence[str], tally: Tally | None) -> list[Target]:
    """Read all the runs before any is repaired. With a tally, a missing one stops no other."""
    found = []
    for id in dict.fromkeys(ids):
        try:
            found.append(Target.of(skipper.handle(id).describe()))
        except RunNotFound as error:
            if tally is None:
                raise
            tally.refused[id] = str(error)
    return found


def _work_through(
    chosen: list[Target],
    matching: RunList | None,
    make: Callable[[Target], None],
    rate: float,
    tally: Tally,
) -> None:
    next_at = time.monotonic()
    with output.progress_bar(len(chosen), "Repairing") as bar:
        for target in chosen:
            time.sleep(max(0, next_at - time.monotonic()))
            next_at = time.monotonic() + 1 / rate
            try:
                if matching is None or target.id in matching:
                    make(target)
                    tally.done.append(target.id)
                else:
                    tally.skipped.append(target.id)
            except StoreError:
                raise
            except SkipperError as error:
                tally.refused[target.id] = str(error)
            bar.update(1)


def _print_plan(verb: str, ids: list[str], as_json: bool) -> None:
    if as_json:
        return output.print_json({"dry_run": True, "runs": ids})
    for id in ids:
        output.say(id)
    output.say(f"Would {verb}: {len(ids):,}. Nothing was changed.", aside=True)


def _print_tally(tally: Tally, as_json: bool) -> None:
    if as_json:
        return output.print_json(tally)
    for id, why in list(tally.refused.items())[:_SHOWN]:
        output.say(f"{id}: {why}", aside=True)
    counts = {"No longer matching": len(tally.skipped), "Refused": len(tally.refused)}
    rest = "".join(f" {name}: {count:,}." for name, count in counts.items() if count)
    output.say(f"Done: {len(tally.done):,}.{rest}")
