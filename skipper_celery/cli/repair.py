"""These commands repair one run or many: `cancel`, `retry`, `resolve` and `discard`."""

from typing import Any

import click

from skipper_celery.cli import base, bulk
from skipper_celery.operating import parse_arguments, repair_steps
from skipper_celery.operating.bulk import AnyHandle, Target
from skipper_celery.operating.bulk import cancel as cancel_one
from skipper_celery.skipper import Skipper
from skipper_engine.errors import RunConflict

_step = click.option(
    "--step", help="The step that you mean, from `show`. A run that is at another one is refused."
)


@base.command("cancel")
@click.option("-m", "--message", default="", help="The reason to give the run.")
@click.option("--no-compensate", is_flag=True, help="Undo nothing.")
@click.option(
    "--force",
    is_flag=True,
    help="Don't wait to learn an unknown outcome. Its effect may then stay.",
)
@bulk.options
def cancel(skipper: Skipper, message: str, no_compensate: bool, force: bool, **which: Any) -> None:
    """Cancel runs, which then undo their actions and those of their completed children.

    An action that is running finishes first, and one whose outcome is unknown is tried again or
    waits for you. If nothing is left to stop, the cancel is too late, and the run completes. One
    that is already undoing is left as it is, unless you give --no-compensate or --force.
    """

    def repair(run: AnyHandle, _: Target) -> bool:
        return cancel_one(run, message, not no_compensate, force)

    bulk.repair(skipper, "cancel", repair, **which)


@base.command("retry")
@_step
@bulk.options
def retry(skipper: Skipper, step: str | None, **which: Any) -> None:
    """Try stuck runs now. They get fresh attempts, with the same keys."""

    def repair(run: AnyHandle, seen: Target) -> None:
        run.retry(step=seen.step if step is None else step)

    bulk.repair(skipper, "retry", repair, **which)


@base.command("resolve")
@click.option("--value", help="The action's result. For an undo, only a note in the history.")
@_step
@bulk.options
def resolve(skipper: Skipper, value: str | None, step: str | None, **which: Any) -> None:
    """Supply the result of the action that runs are stuck at.

    A run needs --step once another of its steps has been repaired, as you might mean that one.
    """
    if not which["ids"] and which["action"] is None:
        raise click.UsageError("Give ids, or --action: one result can't suit different actions.")

    def repair(run: AnyHandle, seen: Target) -> None:
        if step is None:
            repair_steps.check_obvious(skipper, run.id, seen.step, "--step {}", which["action"])
        hint = parse_arguments.result_hint(seen.action if step in (None, seen.step) else None)
        result = None if value is None else parse_arguments.value(hint, parse_arguments.Text(value))
        run.resolve(result, step=seen.step if step is None else step)

    bulk.repair(skipper, "resolve", repair, **which)


@base.command("discard")
@click.option("--number", type=click.IntRange(1, 2**62), help="By default, the one it is stuck at.")
@bulk.options
def discard(skipper: Skipper, number: int | None, **which: Any) -> None:
    """Drop a signal or an event that a run has not applied."""
    if number is not None and len(which["ids"]) != 1:
        raise click.UsageError("--number is for one run, given by its id.")

    def repair(run: AnyHandle, _: Target) -> None:
        if (signal := number or run.describe().signal) is None:
            raise RunConflict(f"Run {run.id!r} is not stuck at a signal. Name one with --number.")
        run.discard(signal)

    bulk.repair(skipper, "discard", repair, **which)
