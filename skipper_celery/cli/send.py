"""These commands start a run, or send it a signal or an event."""

from datetime import timedelta
from typing import Any

import click

from skipper_celery.cli import base, output, parameters
from skipper_celery.client.handles import Handle
from skipper_celery.client.machine_handles import MachineHandle
from skipper_celery.client.options import start_options
from skipper_celery.client.receipts import Receipt
from skipper_celery.operating import notation, parse_arguments
from skipper_celery.skipper import Skipper

_arguments = click.argument("arguments", nargs=-1)
_once = click.option("--once", metavar="KEY", help="Do nothing if the run has seen this key.")
_wait = click.option(
    "--wait", type=notation.duration, help="Wait that long for the result, and print it."
)


@base.command("start")
@click.argument("workflow")
@_arguments
@click.option("--id", help="The run's id. By default a random one.")
@click.option("--tag", "tags", type=notation.tag, metavar="NAME=VALUE", multiple=True)
@click.option("--queue", metavar="NAME")
@click.option("--countdown", type=notation.duration, help="Begin that much later.")
@click.option("--timeout", type=notation.duration, help="For the whole run.")
@click.option("--priority", type=int, help="Higher goes first. By default 0.")
@click.option("--if-ended", type=click.Choice(["keep", "restart"]), help="If the id's run has.")
@_wait
@base.as_json
def start(
    skipper: Skipper,
    workflow: str,
    arguments: list[str],
    id: str | None,
    tags: list[tuple[str, str]],
    wait: timedelta | None,
    as_json: bool,
    **options: Any,
) -> None:
    """Start a run, and print its id. ARGUMENTS are values, or NAME=VALUE."""
    definition = parse_arguments.workflow_named(workflow)
    args, kwargs = parse_arguments.arguments(definition.signature, *parameters.call(arguments))
    chosen = start_options(tags=notation.tags_of(tags), **options)
    run = Handle[Any](definition, id, chosen, skipper).start(*args, **kwargs)
    _report({"id": run.id}, run.id, run, wait, as_json)


@base.command("signal")
@click.argument("id")
@click.argument("name")
@_arguments
@_once
@_wait
@base.by
@base.as_json
def signal(
    skipper: Skipper, id: str, name: str, arguments: list[str], once: str, by: str, **how: Any
) -> None:
    """Send a signal to a run. ARGUMENTS are values, or NAME=VALUE."""
    handle = _sender(skipper, id, once, by)
    _, signature = parse_arguments.workflow_named(handle.describe().workflow).method("signal", name)
    args, kwargs = parse_arguments.arguments(signature, *parameters.call(arguments))
    _report_sent("signal", handle.signal(name, *args, **kwargs), **how)


@base.command("send")
@click.argument("id")
@click.argument("event")
@_arguments
@_once
@_wait
@base.by
@base.as_json
def send(
    skipper: Skipper, id: str, event: str, arguments: list[str], once: str, by: str, **how: Any
) -> None:
    """Send an event to a state machine. ARGUMENTS are its fields, as values or NAME=VALUE."""
    handle = _sender(skipper, id, once, by)
    definition = parse_arguments.workflow_named(handle.describe().workflow)
    made = parse_arguments.event(definition, event, *parameters.call(arguments))
    _report_sent("event", handle.send(made), **how)


def _sender(
    skipper: Skipper, id: str, once: str | None, by: str
) -> MachineHandle[Any, Any, Any, Any]:
    handle = skipper.handle(id).by(by)
    return handle if once is None else handle.once(once)


def _report_sent(what: str, receipt: Receipt[Any], wait: timedelta | None, as_json: bool) -> None:
    facts = {"id": receipt.run_id, "number": receipt.number}
    _report(facts, f"Stored as {what} {receipt.number}.", receipt, wait, as_json)


def _report(
    facts: dict[str, Any], words: str, pending: Any, wait: timedelta | None, as_json: bool
) -> None:
    if wait is None:
        return output.print_json(facts) if as_json else output.say(words)
    output.say(words, aside=True)  # first, as the wait may fail
    result = pending.result(wait)
    output.print_json(facts | {"result": result} if as_json else result)
