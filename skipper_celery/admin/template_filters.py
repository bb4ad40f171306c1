"""These template filters word values for the pages, as plain text that the template escapes."""

import json
import re
from collections.abc import Mapping
from datetime import datetime, timedelta
from typing import Any

from skipper_celery.operating.plain import plain
from skipper_engine.clock import nanos, roughly

# Control characters, and those that have no width or turn the text around.
_UNSEEN = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u200b\u200e\u200f\u2028-\u202e\u2060-\u2069]")


def clip(text: object, most: int = 4000) -> str:
    whole = str(text)
    more = f"… ({len(whole) - most:,} more characters)" if len(whole) > most else ""
    return _UNSEEN.sub(lambda odd: ascii(odd[0])[1:-1], whole[:most]) + more


def brief(text: object, most: int = 100) -> str:
    whole = str(text)
    return clip(whole[:most], most) + "…" * (len(whole) > most)


def name(text: object) -> str:
    """Show a name with its odd spaces visible, so that two ids that differ never look alike."""
    shown = clip(text, 300).replace("\n", r"\n").replace("\t", r"\t")
    return re.sub(r"^ +| +$| {2,}", lambda spaces: "␣" * len(spaces[0]), shown)


def pretty(value: Any) -> str:
    return clip(json.dumps(plain(value), indent=2, ensure_ascii=False))


def inline(value: Any, most: int = 100) -> str:
    return brief(json.dumps(plain(value), ensure_ascii=False), most)


def call(arguments: Any, most: int = 100) -> str:
    if not isinstance(arguments, Mapping):
        return inline(arguments)
    pairs = (f"{key}={inline(value, most)}" for key, value in plain(arguments).items())
    return brief(", ".join(pairs), most)


def duration(length: timedelta) -> str:
    return roughly(nanos("duration", max(length, timedelta())))


def relative(moment: datetime, now: datetime) -> str:
    apart = abs(moment - now)
    if apart < timedelta(seconds=1):
        return "just now"
    return f"in {duration(apart)}" if moment > now else f"{duration(apart)} ago"


def short_time(moment: datetime, now: datetime) -> str:
    """Write a time for a narrow column. In another year, that says more than the seconds."""
    return moment.strftime("%b %d %H:%M:%S" if moment.year == now.year else "%Y-%m-%d %H:%M")


def sentence(constant: object) -> str:
    return str(constant).replace("_", " ").capitalize()


def thousands(number: int) -> str:
    return f"{number:,}"


FILTERS = (
    clip,
    brief,
    name,
    pretty,
    inline,
    call,
    duration,
    relative,
    short_time,
    sentence,
    thousands,
)
