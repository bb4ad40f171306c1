"""This module parses the durations, times and tags that people write, and finds their login."""

import getpass
import re
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta

_SECONDS = {"": 1, "s": 1, "m": 60, "min": 60, "h": 3600, "d": 86400, "w": 7 * 86400}
_DURATION = re.compile(r"(\d{1,9}(?:\.\d+)?) ?(s|m|min|h|d|w|)")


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


def time(text: str) -> datetime:
    try:
        at = datetime.fromisoformat(text)
    except ValueError:
        try:
            return datetime.now(UTC) - age(text)
        except ValueError:
            raise ValueError(f"{text!r} is neither like 2030-01-31T09:00 nor like 2h.") from None
    return at if at.tzinfo else at.replace(tzinfo=UTC)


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
