"""This module has what the repairs of many runs share: their options, question and report."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import click

from skipper_celery.cli import base, output, parameters
from skipper_celery.cli.base import Exit, Function
from skipper_celery.operating.bulk import Repair, Selection, Tally, Target, work_through
from skipper_celery.skipper import Skipper
from skipper_engine.errors import RunFinished, RunNotFound

dry_run = click.option("--dry-run", is_flag=True, help="Only say what would be done.")
yes = click.option("-y", "--yes", is_flag=True, help="Don't ask first.")
_rate = click.option(
    "--rate", type=click.FloatRange(0.001), default=100, show_default=True, help="Runs a second."
)
_SHOWN = 10


def options(function: Function) -> Function:
    ids = click.argument("ids", nargs=-1)
    for add in (base.as_json, base.by, _rate, yes, dry_run, parameters.filters, ids):
        function = add(function)
    return function


def repair(
    skipper: Skipper,
    verb: str,
    make: Repair,
    *,
    ids: Sequence[str],
    dry_run: bool,
    yes: bool,
    rate: float,
    by: str,
    as_json: bool,
    preview: Callable[[list[Target], bool], None] | None = None,
    more: Mapping[str, Any] = {},
    again: bool = False,
    **given: Any,
) -> None:
    """`preview` stands in for the usual dry run, and `more` is added to the JSON at the end."""
    filters = parameters.filters_of(given)
    if bool(ids) == bool(filters):
        raise click.UsageError(f"Say which runs to {verb}: either their ids, or filters.")
    tally, selection = Tally(), Selection(skipper, verb, filters, again) if filters else None
    if selection:
        chosen = selection.targets()
        if count := len(selection.reruns_left_out):
            output.say(f"Reruns that are left out, which --again includes: {count:,}.", aside=True)
        _agree(chosen, verb, not (yes or dry_run))
    else:
        chosen = _named(skipper, ids, None if dry_run or len(ids) == 1 else tally)
    if dry_run and preview:
        return preview(chosen, as_json)
    if dry_run:
        for target in chosen:
            if ids and target.status.is_final:
                raise RunFinished(f"Run {target.id!r} has already ended as {target.status}.")
        return _print_plan(verb, [target.id for target in chosen], as_json)
    if len(ids) == 1:  # so that its error has its own exit code
        is_done = make(skipper.handle(chosen[0].id).by(by), chosen[0]) is not False
        return _print_tally(Tally([*ids]) if is_done else Tally(skipped=[*ids]), as_json, more)
    try:
        with output.progress_bar(len(chosen), "Repairing") as bar:
            for _ in work_through(
                skipper, chosen, make, tally, selection=selection, rate=rate, by=by
            ):
                bar.update(1)
    finally:
        _print_tally(tally, as_json, more)
    if tally.refused:
        raise click.exceptions.Exit(Exit.REFUSED)


def _agree(chosen: list[Target], verb: str, must_ask: bool) -> None:
    kinds = Counter((target.workflow, target.status) for target in reversed(chosen))
    for (workflow, status), count in kinds.most_common():
        output.say(f"{count:>9,}  {status} {workflow}", aside=True)
    if chosen and must_ask:
        click.confirm(f"{verb.capitalize()} these {len(chosen):,}?", abort=True, err=True)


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


def _print_plan(verb: str, ids: list[str], as_json: bool) -> None:
    if as_json:
        return output.print_json({"dry_run": True, "runs": ids})
    for id in ids:
        output.say(id)
    output.say(f"Would {verb}: {len(ids):,}. Nothing was changed.", aside=True)


def _print_tally(tally: Tally, as_json: bool, more: Mapping[str, Any]) -> None:
    if as_json:
        return output.print_json({**vars(tally), **more})
    for id, why in list(tally.refused.items())[:_SHOWN]:
        output.say(f"{id}: {why}", aside=True)
    counts = {"Left as they were": len(tally.skipped), "Refused": len(tally.refused)}
    rest = "".join(f" {name}: {count:,}." for name, count in counts.items() if count)
    output.say(f"Done: {len(tally.done):,}.{rest}")
    if tally.done:
        output.say("Workers take it from here. `skipper show ID` says what came of it.", aside=True)
