"""These commands deal with the installation as a whole."""

from datetime import timedelta
from functools import partial
from typing import Any

import click

from skipper_celery.cli import base, bulk, output, parameters
from skipper_celery.cli.base import Exit
from skipper_celery.demo.script import run_demo
from skipper_celery.operating import notation
from skipper_celery.operating.operations import why_kept
from skipper_celery.skipper import Skipper


@base.command("pause")
@click.argument("workflow", required=False)
@base.by
@base.as_json
def pause(skipper: Skipper, workflow: str | None, by: str, as_json: bool) -> None:
    """Hold a workflow's runs before their next action. With no name, list what is paused."""
    if workflow is not None:
        skipper.pause(workflow, by=by)
    if as_json:
        output.print_json(skipper.paused())
    elif paused := skipper.paused():
        rows = [(p.workflow, output.when(p.since), p.by or "") for p in paused]
        output.print_table(("PAUSED", "SINCE (UTC)", "BY"), rows)
    else:
        output.say("Nothing is paused.")


@base.command("resume")
@click.argument("workflow")
@base.as_json
def resume(skipper: Skipper, workflow: str, as_json: bool) -> None:
    """End a pause."""
    held = skipper.resume(workflow)
    output.print_json({"released": held}) if as_json else output.say(f"Runs released: {held:,}.")


@base.command("purge")
@click.option("--older-than", type=notation.age, required=True, help="Since the end, as in 30d.")
@parameters.filters
@bulk.dry_run
@bulk.yes
@base.as_json
def purge(
    skipper: Skipper, older_than: timedelta, dry_run: bool, yes: bool, as_json: bool, **given: Any
) -> None:
    """Delete finished runs with their descendants. Those that an open run needs are kept."""
    filters = parameters.filters_of(given)
    kept: dict[str, str] = {}
    purge = partial(skipper.purge, older_than, kept=kept.__setitem__, **filters)
    count = purge(dry_run=True)
    if count and not dry_run:
        if not yes:
            click.confirm(f"Delete {count:,} finished runs for good?", abort=True, err=True)
        with output.progress_bar(count, "Deleting") as bar:
            count = purge(limit=count, progress=bar.update)
    if as_json:
        output.print_json({"dry_run": dry_run, "runs": count, "kept": kept})
    else:
        output.say(f"{'Would delete' if dry_run else 'Deleted'}: {count:,}.")
        if kept:
            output.say(why_kept(kept))


@base.command("migrate")
@click.option("--sql", is_flag=True, help="Print the SQL, and don't connect.")
@click.option("--since", metavar="VERSION", help="With --sql: the version that the tables have.")
def migrate(skipper: Skipper, sql: bool, since: str | None) -> None:
    """Create or upgrade the tables."""
    if sql:
        return click.echo(skipper.migration_sql(since), nl=False)
    if since is not None:
        raise click.UsageError("--since goes with --sql.")
    skipper.migrate()
    output.say("The tables are up to date.")


@base.command("doctor")
@click.option("--long-action", type=notation.duration, default="1h", show_default=True)
@click.option("--long-retry", type=notation.duration, default="10m", show_default=True)
@click.option("--failed-within", type=notation.duration, default="24h", show_default=True)
@click.option("--strict", is_flag=True, help="Also exit 1 for a notice, such as of failed runs.")
@base.as_json
def doctor(skipper: Skipper, strict: bool, as_json: bool, **limits: timedelta) -> None:
    """Name what will hurt, with the fix. Exits 1 if there is anything but notices."""
    problems = skipper.doctor(**limits)
    alarming = [problem for problem in problems if strict or not problem.is_notice]
    if as_json:
        output.print_json(problems)
    else:
        for problem in problems:
            label = problem.code + " (notice)" * problem.is_notice
            output.say(f"{label}: {problem.what}", bold=True)
            output.say(f"    {problem.fix}")
        if not alarming:
            output.say("No problems found.")
    raise click.exceptions.Exit(Exit.REFUSED if alarming else 0)


@base.command("admin")
@click.option("--port", type=click.IntRange(0, 65535), default=8765, show_default=True)
def admin(skipper: Skipper, port: int) -> None:
    """Serve the admin site on loopback, behind a token that it prints."""
    from skipper_celery.admin import serve  # it is an extra

    serve(skipper, port=port)


@click.command("demo")
def demo() -> None:
    """Kill a real worker, and watch another finish its order."""
    run_demo()
