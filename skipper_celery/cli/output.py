"""This module prints for the commands. Users' text never reaches the terminal as control codes."""

import json
import shutil
import sys
from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Any

import click

from skipper_celery.operating.plain import plain

_COLOURS = {
    "green": ("COMPLETED", "ok", "met", "applied", "resolved"),
    "red": ("BLOCKED", "FAILED", "failed", "stuck", "unstorable", "lost"),
    "yellow": (
        "RETRYING",
        "COMPENSATING",
        "TIMED_OUT",
        "retry",
        "rejected",
        "pending",
        "unused",
        "too late",
    ),
}
_COLOUR_OF = {word: colour for colour, words in _COLOURS.items() for word in words}
_LEAST_ROOM = 30


def printable(text: str) -> str:
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def say(text: str, aside: bool = False, **style: Any) -> None:
    """Print a line. An aside goes to standard error, where it isn't in a script's way."""
    click.secho(printable(text), err=aside, reset=bool(style), **style)


def print_json(value: Any) -> None:
    click.echo(json.dumps(plain(value), indent=2))


def brief(value: Any, most: int | None = 200) -> str:
    text = json.dumps(plain(value), ensure_ascii=False)
    return text if most is None or len(text) <= most else text[: most - 1] + "…"


def when(at: datetime | None) -> str:
    return f"{at:%Y-%m-%d %H:%M:%S}" if at else ""


def print_table(
    heads: Sequence[str] | None, rows: Iterable[Sequence[str]], cut: bool = True
) -> None:
    """Print aligned columns. With `cut`, the last is cut to fit a terminal."""
    lines = [[printable(cell) for cell in row] for row in ([heads] if heads else []) + list(rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)][:-1]
    room = max(shutil.get_terminal_size().columns - sum(widths) - 2 * len(widths), _LEAST_ROOM)
    for number, (*cells, last) in enumerate(lines):
        if cut and sys.stdout.isatty() and len(last) > room:
            last = last[: room - 1] + "…"
        padded = [_coloured(c) + " " * (w - len(c)) for c, w in zip(cells, widths, strict=True)]
        line = "  ".join([*padded, _coloured(last)]).rstrip()
        click.secho(line, bold=True) if heads and number == 0 else click.echo(line)


def progress_bar(length: int, label: str) -> Any:
    return click.progressbar(length=length, label=label, show_pos=True, file=sys.stderr)


def _coloured(word: str) -> str:
    return click.style(word, fg=_COLOUR_OF[word]) if word in _COLOUR_OF else word
