"""These commands only read: `list`, `show`, `stream`, `unused`, `query` and `diagram`."""

import json
from contextlib import suppress
from datetime import UTC, datetime
from itertools import islice
from typing import Any

import click

from skipper_celery.cli import base, output, parameters, show
from skipper_celery.cli.base import Exit
from skipper_celery.operating import explanations, parse_arguments
from skipper_celery.operating.plain import plain
from skipper_celery.skipper import Skipper
from skipper_engine.client import RunInfo
from skipper_engine.codec import failures
from skipper_engine.errors import DefinitionError, SkipperError


@base.command("list")
@parameters.filters
@click.option("--limit", type=click.IntRange(1), default=50, show_default=True)
@click.option("--all", "everything", is_flag=True, help="With no limit.")
@click.option("--count", is_flag=True, help="Print only how many there are.")
@base.as_json
def list_runs(
    skipper: Skipper, limit: int, everything: bool, count: bool, as_json: bool, **filters: Any
) -> None:
    """List runs, newest first."""
    filters["search"] = filters["search"] and filters["search"].strip()  # as it was pasted
    matching = skipper.runs(**parameters.filters_of(filters))
    if count:
        return click.echo(matching.count())
    unread = iter(matching)
    runs = list(islice(unread, None if everything else limit))
    if as_json:
        output.print_json(runs)
    elif runs:
        output.print_table(("ID", "WORKFLOW", "STATUS", "CREATED (UTC)", "WHY"), map(_row, runs))
    else:
        output.say("No run matches.", aside=True)
    if next(unread, None):
        output.say("There are more. Use --limit or --all.", aside=True)


def _row(run: RunInfo) -> tuple[str, ...]:
    why = explanations.why(run) or explanations.about_run(run)
    return run.id, run.workflow, run.status, output.when(run.created_at), why


@base.command("show")
@click.argument("id")
@click.option("--last", type=click.IntRange(1), help="Entries of the history. By default 100.")
@click.option("-v", "--verbose", is_flag=True, help="Whole values, and every traceback.")
@base.as_json
def show_run(skipper: Skipper, id: str, last: int | None, verbose: bool, as_json: bool) -> None:
    """Show where a run stands, why, and its history."""
    if as_json:
        details = show.read(skipper.handle(id), last)
        output.print_json(
            vars(details.run) | {k: v for k, v in vars(details).items() if k != "run"}
        )
    else:
        show.print_run(show.read(skipper.handle(id), last or 100), datetime.now(UTC), verbose)


@base.command("stream")
@click.argument("id")
@click.option("--after", type=click.IntRange(0), default=0, help="The number to go on from.")
@click.option("-f", "--follow", is_flag=True, help="Wait for more, until the run has ended.")
@base.as_json
def stream(skipper: Skipper, id: str, after: int, follow: bool, as_json: bool) -> None:
    """Print what a run has emitted, as a line of JSON for each item."""
    with suppress(TimeoutError):
        for item in skipper.handle(id).stream(after, timeout=None if follow else 0):
            click.echo(json.dumps(plain(item)))


@base.command("unused")
@click.argument("id")
@base.as_json
def unused(skipper: Skipper, id: str, as_json: bool) -> None:
    """List the signals and events that a run has not applied, or ended without applying."""
    entries = skipper.handle(id).unused_signals()
    if as_json:
        output.print_json(entries)
    elif entries:
        show.print_entries(entries, verbose=True)
    else:
        output.say("The run has no unused signals.", aside=True)


@base.command("query")
@click.argument("id")
@click.argument("name")
@click.argument("arguments", nargs=-1)
@base.as_json
def query(skipper: Skipper, id: str, name: str, arguments: list[str], as_json: bool) -> None:
    """Call a query on a run's saved state. Its value is printed as JSON."""
    handle = skipper.handle(id)
    _, signature = parse_arguments.workflow_named(handle.describe().workflow).method("query", name)
    args, kwargs = parse_arguments.arguments(signature, *parameters.call(arguments))
    try:
        value = handle.query(name, *args, **kwargs)
    except SkipperError:
        raise
    except Exception as error:
        raise base.Failure(f"The query raised {failures.describe(error)}", Exit.REFUSED) from error
    output.print_json(value)


@base.command("diagram")
@click.argument("machine", required=False)
@click.argument("input", required=False)
@click.option("--run", "id", metavar="ID", help="The transitions that this run has made.")
def diagram(skipper: Skipper, machine: str | None, input: str | None, id: str | None) -> None:
    """Print Mermaid text for a machine, or for one run."""
    if id is not None and machine is None:
        return click.echo(skipper.handle(id).mermaid(), nl=False)
    if machine is None or id is not None:
        raise click.UsageError("Give either a machine's name or --run ID.")
    definition = parse_arguments.workflow_named(machine)
    if not definition.takes_events:
        raise DefinitionError(f"{machine} is not a state machine, so it has no diagram.")
    given = [] if input is None else [parse_arguments.Text(input)]
    args, _ = parse_arguments.arguments(definition.signature, given, {})
    click.echo(definition.source.mermaid(*args or [None]), nl=False)
