"""`skipper check` replays the open runs against the current code, and reports what would block."""

from contextlib import ExitStack
from typing import Any

import click

from skipper_celery.cli import base, output
from skipper_celery.cli.base import Exit
from skipper_celery.skipper import Skipper
from skipper_engine.client import Finding, ReplayReport

_SHOWN_IDS = 3


@base.command("check")
@click.option("--strict", is_flag=True, help="Also fail for new named calls and moved timers.")
@base.as_json
def check(skipper: Skipper, strict: bool, as_json: bool) -> None:
    """Replay the open runs against this code, changing nothing. Exits 1 if any would block."""
    with ExitStack() as stack:
        bars: list[Any] = []

        def progress(done: int, total: int) -> None:
            if not bars:
                bars.append(stack.enter_context(output.progress_bar(total, "Replaying")))
            bars[0].update(1)

        report = skipper.check_replay(progress)
    output.print_json(report) if as_json else _print_report(report)
    if not report.ok or (strict and (report.new_calls or report.moved_timers)):
        raise click.exceptions.Exit(Exit.REFUSED)


def _print_report(report: ReplayReport) -> None:
    _print("Would block", report.would_block)
    _print("Named calls that would newly run", report.new_calls)
    _print("Timers that would move", report.moved_timers)
    blocked = len({id for finding in report.would_block for id in finding.runs})
    output.say(f"Open runs checked: {report.checked:,}. Would block: {blocked:,}.")


def _print(title: str, findings: list[Finding]) -> None:
    if findings:
        output.say(title, bold=True)
    for finding in findings:
        more = len(finding.runs) - _SHOWN_IDS
        ids = ", ".join(map(repr, finding.runs[:_SHOWN_IDS])) + f" and {more:,} more" * (more > 0)
        output.say(f"  {len(finding.runs):,} x {finding.workflow}: {finding.cause}")
        output.say(f"      {ids}")
