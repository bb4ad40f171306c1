"""This module reads the filters and the call arguments on a command line."""

import re
from collections.abc import Iterable
from typing import Any, cast

import click

from skipper_celery.cli.base import Function
from skipper_celery.operating.notation import tag, tags_of, time
from skipper_celery.operating.operations import Filters
from skipper_celery.operating.parse_arguments import Text
from skipper_engine.status import Status

# It has no underscores, and unlike a parameter's name it has capitals.
_BASE64 = re.compile(r"(?=.*[A-Z])([A-Za-z0-9]{4})+[A-Za-z0-9]{3}=")


def call(words: Iterable[str]) -> tuple[list[Text], dict[str, Text]]:
    """Split words into positional values, and those written as NAME=VALUE."""
    args, kwargs = [], {}
    for word in words:
        name, equals, value = word.partition("=")
        is_padding = value == "=" or (not value and _BASE64.fullmatch(word))
        if is_padding or not (equals and name.isidentifier()):
            args.append(Text(word))
        elif name in kwargs:
            raise ValueError(f"{name} is given twice.")
        else:
            kwargs[name] = Text(value)
    return args, kwargs


_FILTERS = [
    click.option(
        "--status",
        type=click.Choice([status.value for status in Status], case_sensitive=False),
        metavar="STATUS",
        multiple=True,
        help="Such as BLOCKED. Repeat it for any of several.",
    ),
    click.option("--workflow", metavar="NAME", help="The workflow's stored name."),
    click.option("--action", metavar="NAME", help="The action that the run is stuck at."),
    click.option("--tag", "tags", type=tag, metavar="NAME=VALUE", multiple=True, help="A tag."),
    click.option("--search", help="A part of the id, a tag's whole value, or NAME=VALUE."),
    click.option("--reason", help="A part of the reason, such as an error's class."),
    click.option("--queue", metavar="NAME", help="The run's queue."),
    click.option("--parent", metavar="ID", help="The run that started it."),
    click.option("--created-after", type=time, help="A time in UTC, or how long ago, as in 2h."),
    click.option("--created-before", type=time, help="Likewise."),
    click.option("--ended-after", type=time, help="Likewise."),
]


def filters(function: Function) -> Function:
    for option in reversed(_FILTERS):
        function = option(function)
    return function


def filters_of(given: dict[str, Any]) -> Filters:
    """Return the given filters. An empty one stays, to be refused: it may be an unset variable."""
    chosen = {name: value for name, value in given.items() if value not in (None, ())}
    if "tags" in chosen:
        chosen["tags"] = tags_of(chosen["tags"])
    return cast(Filters, chosen)
