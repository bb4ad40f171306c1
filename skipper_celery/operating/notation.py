"""This module parses the durations, times and tags that people write, and finds their login."""

import getpass
import re
import socket
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta, tzinfo

_SECONDS = {"": 1, "s": 1, "m": 60, "min": 60, "h": 3600, "d": 86400, "w": 7 * 86400}
_DURATION = re.compile(r"(\d{1,9}(?:\.\d+)?) ?(s|m|min|h|d|w|)")
DATE = r"(\d{4})(?:[-/](\d\d?)[-/](\d\d?)|(\d\d)(\d\d))"
# `fromisoformat` alone takes any character for the T, and so a long number for a time.
_MOMENT = re.compile(
    DATE
    + r"(?:[T ] ?(\d\d?(?::\d\d){1,2}|\d\d|\d{4}|\d{6})(\.\d+)? ?(Z|UTC|[-+]\d\d(?::?\d\d)?)?)?",
    re.ASCII | re.IGNORECASE,
)


def duration(text: str) -> timedelta:
    found = _DURATION.fullmatch(text.strip())
    if not found or (seconds := float(found[1]) * _SECONDS[found[2]]) > 200 * 365 * 86400:
        raise ValueError(f"{text!r} is not a duration. Write one such as 90s, 15m, 12h or 30d.")
    return timedelta(seconds=seconds)


def age(text: str) -> timedelta:
    """Parse a duration with a unit. `--older-than 30`, meant as days, must not mean seconds."""
    if text.strip() != "0" and text.strip()[-1:].isdigit():
        raise ValueError(f"{text!r} has no unit. Write one such as 90s, 15m, 12h or 30d.")
    return duration(text)


def moment(text: str, zone: tzinfo | None = UTC) -> datetime:
    """Parse a date with the year first, and its time if it has one. `zone` is the default."""
    if not (found := _MOMENT.fullmatch(text.strip())):
        raise ValueError(f"{text!r} is not a time such as 2030-01-31 09:00.")
    year, month, day = (int(part) for part in found.groups()[:5] if part)
    clock, fraction, offset = (part or "" for part in found.groups()[5:])
    clock = f"0{clock}" if clock[1:2] == ":" else clock or "00"
    offset = offset.upper().replace("UTC", "Z")
    at = datetime.fromisoformat(f"{year:04}-{month:02}-{day:02}T{clock}{fraction}{offset}")
    return at if at.tzinfo else at.replace(tzinfo=zone)


def time(text: str) -> datetime:
    """Parse a moment, or how long ago one was."""
    try:
        return moment(text)
    except ValueError:
        try:
            return datetime.now(UTC) - age(text)
        except ValueError:
            raise ValueError(f"{text!r} is neither like 2030-01-31T09:00 nor like 2h.") from None


def tag(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not equals:
        raise ValueError(f"Write a tag as NAME=VALUE, not as {text!r}.")
    return name, value


def tags_of(pairs: Iterable[tuple[str, str]]) -> dict[str, str]:
    tags: dict[str, str] = {}
    for name, value in pairs:
        if tags.setdefault(name, value) != value:
            raise ValueError(f"The tag {name!r} is given twice, and a run has one value for it.")
    return tags


def login_name() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # a container's user may have none
        return "unknown"


def this_user() -> str:
    return f"{login_name()}@{socket.gethostname()}"
