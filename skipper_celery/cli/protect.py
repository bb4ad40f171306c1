"""These commands look after stored data: `erase`, `erasures` and `rekey`."""

from datetime import timedelta
from functools import partial
from typing import Any

import click

from skipper_celery.cli import base, bulk, output, parameters
from skipper_celery.cli.base import Exit
from skipper_celery.operating import notation
from skipper_celery.operating.explanations import about_erasure
from skipper_celery.skipper import Skipper
from skipper_engine.errors import RunNotFound

_NAMED = 5


@base.command("erase")
@click.argument("ids", nargs=-1)
@parameters.filters
@click.option("--cancel", is_flag=True, help="Cancel open runs first, and delete schedules.")
@click.option(
    "--timeout", type=notation.duration, default="60s", show_default=True, help="For their undos."
)
@bulk.dry_run
@bulk.yes
@base.by
@base.as_json
def erase(
    skipper: Skipper,
    ids: tuple[str, ...],
    cancel: bool,
    timeout: timedelta,
    dry_run: bool,
    yes: bool,
    by: str,
    as_json: bool,
    **given: Any,
) -> None:
    """Delete runs for good, with their descendants, reruns, streams and early signals."""
    filters = parameters.filters_of(given)
    erase = partial(skipper.erase, *ids, cancel=cancel, timeout=timeout, by=by, **filters)
    found = erase(dry_run=True)
    is_going_on = bool(found.open or found.schedules)
    if not dry_run:
        # One that is going to be refused asks no question first.
        if not yes and (found.runs or found.early_signals or found.schedules):
            stopping = f" Open runs to cancel and undo: {len(found.open):,}." * bool(found.open)
            if cancel or not is_going_on:
                click.confirm(
                    f"Erase {about_erasure(found)} for good?{stopping}", abort=True, err=True
                )
        found = erase()
    if as_json:
        output.print_json({"dry_run": dry_run, **vars(found)})
    else:
        output.say(f"{'Would erase' if dry_run else 'Erased'} {about_erasure(found)}.")
    if dry_run and is_going_on and not (cancel or as_json):
        what = f"Still open: {len(found.open):,}." if found.open else "A schedule would go on."
        output.say(f"{what} It takes --cancel to erase them.")
    if found.not_found:
        raise RunNotFound(f"There was nothing under {', '.join(map(repr, found.not_found))}.")


@base.command("erasures")
@base.as_json
def erasures(skipper: Skipper, as_json: bool) -> None:
    """List who has erased how much."""
    found = skipper.erasures()
    if as_json:
        output.print_json(found)
    elif found:
        rows = [(output.when(one.at), one.by, about_erasure(one)) for one in found]
        output.print_table(("TIME (UTC)", "BY", "ERASED"), rows)
    else:
        output.say("Nothing has been erased.")


@base.command("rekey")
@bulk.dry_run
@base.as_json
def rekey(skipper: Skipper, dry_run: bool, as_json: bool) -> None:
    """Encrypt all stored payloads with the first of encryption_keys. Workers may go on.

    It is safe to interrupt and to repeat. It exits 1 if any row is left.
    """
    with output.progress_bar(skipper.runs().count(), "Rekeying") as bar:
        report = skipper.rekey(dry_run=dry_run, progress=bar.update)
    if as_json:
        output.print_json({"dry_run": dry_run, **vars(report)})
    else:
        output.say(f"Rows {'to rewrite' if dry_run else 'rewritten'}: {report.rewritten:,}.")
        for ids, why in (
            (report.busy, "Other transactions hold rows of {}. Run this again."),
            (report.unreadable, "No key opens rows of {}. Add their key, and run this again."),
        ):
            if ids:
                more = f" and {len(ids) - _NAMED:,} more" * (len(ids) > _NAMED)
                output.say(why.format(", ".join(map(repr, ids[:_NAMED])) + more))
    raise click.exceptions.Exit(0 if report.ok else Exit.REFUSED)
