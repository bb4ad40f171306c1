"""These commands show and change limits and schedules, and show early signals."""

from collections.abc import Iterator
from datetime import datetime, timedelta
from itertools import islice

import click

from skipper_celery.cli import base, output
from skipper_celery.operating import notation
from skipper_celery.skipper import Skipper
from skipper_engine.client import LimitInfo, ScheduleInfo

_id = click.argument("id")
_most = click.option("--limit", "most", type=click.IntRange(1), default=100, show_default=True)


@base.command("limits")
@base.as_json
def limits(skipper: Skipper, as_json: bool) -> None:
    """List the limits, with how many hold each and how many wait."""
    _print_limits(skipper.limits(), as_json)


@base.command("limit")
@click.argument("name")
@click.option("--concurrency", type=int, help="How many may hold it at once.")
@click.option("--rate", type=int, help="How many may start in a window.")
@click.option("--per", type=notation.duration, help="The window, as in 1s or 15m.")
@click.option("--reset", is_flag=True, help="Go back to the numbers that the code has.")
@base.by
@base.as_json
def limit(
    skipper: Skipper,
    name: str,
    concurrency: int | None,
    rate: int | None,
    per: timedelta | None,
    reset: bool,
    by: str,
    as_json: bool,
) -> None:
    """Change a limit at once, with no deploy."""
    if reset and (concurrency, rate, per) != (None, None, None):
        raise click.UsageError("Give either new numbers or --reset.")
    if reset:
        skipper.reset_limit(name)
    else:
        skipper.set_limit(name, concurrency=concurrency, rate=rate, per=per, by=by)
    _print_limits([one for one in skipper.limits() if one.name == name], as_json)


@base.command("schedules")
@click.option("--workflow", metavar="NAME", help="The workflow's stored name.")
@click.option("--after", metavar="ID", default="", help="Begin after this one.")
@_most
@base.as_json
def schedules(skipper: Skipper, workflow: str | None, after: str, most: int, as_json: bool) -> None:
    """List the schedules, by id."""
    found = list(islice(skipper.schedules(workflow, after=after), most + 1))
    if as_json:
        output.print_json(found[:most])
    elif found:
        heads = ("SCHEDULE", "WORKFLOW", "CRON", "ZONE", "NEXT (UTC)", "QUEUED", "SKIPPED", "NOTE")
        output.print_table(heads, map(_schedule_row, found[:most]))
    else:
        output.say("There are no schedules.")
    if len(found) > most:
        output.say(f"There are more. Go on with --after {found[most - 1].id!r}.", aside=True)


@click.group("schedule")
def schedule() -> None:
    """Show, pause, resume, trigger, backfill or delete one schedule."""


@base.command("show")
@_id
@base.as_json
def show(skipper: Skipper, id: str, as_json: bool) -> None:
    """Show a schedule, and the ticks that it has skipped."""
    _print_schedule(skipper.describe_schedule(id), as_json)


@base.command("pause")
@_id
@base.by
@base.as_json
def pause(skipper: Skipper, id: str, by: str, as_json: bool) -> None:
    """Start none of its ticks until it is resumed."""
    skipper.pause_schedule(id, by=by)
    _print_schedule(skipper.describe_schedule(id), as_json)


@base.command("resume")
@_id
@base.as_json
def resume(skipper: Skipper, id: str, as_json: bool) -> None:
    """End its pause."""
    skipper.resume_schedule(id)
    _print_schedule(skipper.describe_schedule(id), as_json)


@base.command("trigger")
@_id
@base.as_json
def trigger(skipper: Skipper, id: str, as_json: bool) -> None:
    """Add a tick for now, and print the id of its run."""
    run = skipper.trigger(id)
    output.print_json({"id": run}) if as_json else output.say(run)


@base.command("backfill")
@_id
@click.option("--since", type=notation.time, required=True, help="A time in UTC, or as in 3d.")
@click.option("--until", type=notation.time, default="0", help="Likewise. By default, now.")
@base.as_json
def backfill(skipper: Skipper, id: str, since: datetime, until: datetime, as_json: bool) -> None:
    """Queue the past ticks that have no run, and print the ids that their runs get."""
    runs = skipper.backfill(id, since, until)
    if as_json:
        return output.print_json({"ids": runs})
    for run in runs:
        output.say(run)
    output.say(f"Ticks queued: {len(runs):,}.", aside=True)


@base.command("delete")
@_id
def delete(skipper: Skipper, id: str) -> None:
    """Delete a schedule. The runs that it has started go on."""
    skipper.describe_schedule(id)  # which says if there is none
    skipper.handle(id).unschedule()
    output.say("Deleted.")


for _command in (show, pause, resume, trigger, backfill, delete):
    schedule.add_command(_command)


@base.command("early")
@_most
@base.as_json
def early(skipper: Skipper, most: int, as_json: bool) -> None:
    """List the signals that wait for a run to be started."""
    found = skipper.early_signals(most)
    if as_json:
        output.print_json(found)
    elif found:
        rows = [(e.id, e.workflow, output.when(e.expires_at), ", ".join(e.names)) for e in found]
        output.print_table(("RUN", "WORKFLOW", "EXPIRES (UTC)", "SIGNALS"), rows)
    else:
        output.say("No signal is waiting for its run.")


def _print_limits(found: list[LimitInfo], as_json: bool) -> None:
    if as_json:
        output.print_json(found)
    elif found:
        rows = (row for one in found for row in _limit_rows(one))
        output.print_table(("LIMIT", "KEY", "HOLDING", "WAITING", "RULE"), rows, cut=False)
    else:
        output.say("There are no limits.")


def _limit_rows(one: LimitInfo) -> Iterator[tuple[str, ...]]:
    rule = one.rule
    if one.changed_at:
        who = f" by {one.changed_by}" if one.changed_by else ""
        rule += f", set{who} at {output.when(one.changed_at)} UTC. The code has {one.declared}."
    yield one.name, "", f"{one.holding:,}", f"{one.waiting:,}", rule
    yield from (("", use.key, f"{use.holding:,}", f"{use.waiting:,}", "") for use in one.keys)


def _schedule_row(one: ScheduleInfo) -> tuple[str, ...]:
    counts = f"{one.queued:,}", f"{one.skipped:,}"
    note = one.problem or ("paused" if one.paused_at else "")
    return one.id, one.workflow, one.cron, one.tz, output.when(one.next_at), *counts, note


def _print_schedule(one: ScheduleInfo, as_json: bool) -> None:
    if as_json:
        return output.print_json(one)
    who = f" by {one.paused_by}" if one.paused_by else ""
    facts = {
        "Schedule": one.id + ", declared in code" * one.in_code,
        "Workflow": one.workflow,
        "Cron": f"{one.cron} ({one.tz})",
        "Overlap": one.overlap + ", and it catches up" * one.catch_up,
        "Input": one.input and output.brief(one.input),
        "Paused": one.paused_at and f"{output.when(one.paused_at)} UTC{who}",
        "Problem": one.problem,
        "Next": one.next_at and f"{output.when(one.next_at)} UTC",
        "Latest run": one.latest,
        "Queued ticks": one.queued and f"{one.queued:,}",
        "Skipped ticks": one.skipped and f"{one.skipped:,}",
    }
    output.print_table(None, [(name, str(fact)) for name, fact in facts.items() if fact], cut=False)
    if one.skips:
        click.echo()
        rows = [(*map(output.when, (s.first, s.last)), f"{s.count:,}", s.cause) for s in one.skips]
        output.print_table(("SKIPPED FROM (UTC)", "TO", "TICKS", "CAUSE"), rows)
