"""This command makes new runs from ended ones."""

from typing import Any

import click

from skipper_celery.cli import base, bulk, output
from skipper_celery.cli.base import Exit
from skipper_celery.operating import explanations
from skipper_celery.operating.bulk import AnyHandle, Target
from skipper_celery.skipper import Skipper
from skipper_engine.client import RerunPlan
from skipper_engine.errors import RunConflict, SkipperError, StoreError

_SHOWN = 50


@base.command("rerun")
@click.option("--from-step", metavar="STEP", help="A step from `show`, or the name of its action.")
@click.option("--id", "new_id", metavar="ID", help="The id of the new run. It is for one run.")
@click.option("--resend", is_flag=True, help="Also give it signals that may be stale answers.")
@click.option("--again", is_flag=True, help="With filters: also runs that are reruns themselves.")
@bulk.options
def rerun(
    skipper: Skipper, from_step: str | None, new_id: str | None, resend: bool, **which: Any
) -> None:
    """Run failed runs again, from the step that failed or the first that was undone.

    Earlier steps are kept. A run is rerun only once, so it is safe to repeat this command.
    """
    if new_id is not None and len(which["ids"]) != 1:
        raise click.UsageError("--id is for one run, given by its id.")
    reruns: dict[str, str] = {}

    def agree(run: AnyHandle) -> None:
        try:
            plan = run.rerun(from_step, new_id, resend=resend, dry_run=True)
        except RunConflict:
            return  # the rerun itself refuses, or finds that it has been made
        _print_plan(run.id, plan)
        if not which["yes"] and any(step.repeats_an_effect for step in plan.again):
            click.confirm("Repeat those effects?", abort=True, err=True)

    def make(run: AnyHandle, _: Target) -> bool:
        if len(which["ids"]) == 1 and not which["as_json"]:
            agree(run)
        new = run.rerun(from_step, new_id, resend=resend)
        reruns[run.id] = new.id
        if len(which["ids"]) == 1 and not which["as_json"]:
            output.say(f"{run.id} {'is' if new.created else 'was already'} rerun as {new.id}.")
        return new.created

    def preview(targets: list[Target], as_json: bool) -> None:
        plans, refused = dict[str, RerunPlan](), dict[str, str]()
        for id in (target.id for target in targets):
            try:
                plans[id] = skipper.handle(id).rerun(from_step, new_id, resend=resend, dry_run=True)
            except StoreError:
                raise
            except (SkipperError, ValueError) as error:
                refused[id] = str(error)
        _print_plans(plans, refused, as_json)
        if refused:
            raise click.exceptions.Exit(Exit.REFUSED)

    bulk.repair(skipper, "rerun", make, preview=preview, more={"reruns": reruns}, **which)


def _print_plans(plans: dict[str, RerunPlan], refused: dict[str, str], as_json: bool) -> None:
    if as_json:
        return output.print_json({"dry_run": True, "runs": plans, "refused": refused})
    for id, plan in plans.items():
        output.say(f"{id} would be rerun as {plan.id}. Steps kept: {plan.kept:,}.", bold=True)
        _print_plan(id, plan)
    for id, why in refused.items():
        output.say(f"{id}: {why}", aside=True)
    output.say(f"Would rerun: {len(plans):,}. Nothing was changed.", aside=True)


def _print_plan(id: str, plan: RerunPlan) -> None:
    for step in plan.again[:_SHOWN]:
        where = "" if step.run == id else f" of {step.run}"
        output.say(f"  again: {step.step}{where}. {explanations.about_effect(step)}")
    if len(plan.again) > _SHOWN:
        output.say(f"  and {len(plan.again) - _SHOWN:,} more, which --dry-run --json lists")
    for remark in explanations.about_plan(plan):
        output.say(f"  {remark}")
