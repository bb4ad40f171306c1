"""Cron: when a schedule's ticks are, and what becomes of those that can't start on time."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, tzinfo
from functools import lru_cache
from typing import Literal, get_args
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError, available_timezones

from skipper_engine.clock import FOREVER, SECOND, instant, to_datetime
from skipper_engine.errors import DefinitionError, did_you_mean

Overlap = Literal["queue", "skip", "allow"]

_NICKNAMES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}
# By field, from the day of the month backwards.
_LONGEST_STEPS = (("days", 31), ("hours", 24), ("minutes", 60), ("seconds", 60))
# No clock change is longer, so ticks before this are in order with the present.
_CLOCK_CHANGE = 3 * 3600 * SECOND


@dataclass(frozen=True, init=False)
class Cron:
    """The times at which a schedule starts runs. Each such time is called a tick.

    Give it to a workflow's `schedule=`, or to `handle.schedule()`. A wrong expression, zone or
    option raises `DefinitionError`.

    Attributes:
        expression: Five cron fields, such as `"30 2 * * MON-FRI"`, or a nickname such as
            `"@daily"`. A sixth field may go in front, for the second.
        tz: The name of the time zone, such as `"Europe/Berlin"`. A `ZoneInfo` may be given too.
        overlap: What a tick does while the last run is still open. With `"queue"` it waits, up to
            ten at a time. With `"skip"` it is skipped, and with `"allow"` it starts.
        catch_up: Whether all the ticks that were missed in an outage or a pause run afterwards. By
            default only the latest of an outage does.
    """

    expression: str
    tz: str
    overlap: Overlap
    catch_up: bool

    def __init__(
        self,
        expression: str,
        tz: str | tzinfo = "UTC",
        *,
        overlap: Overlap = "queue",
        catch_up: bool = False,
    ) -> None:
        if not isinstance(expression, str):
            raise DefinitionError(f"Cron takes a text such as '30 2 * * *', not {expression!r}.")
        if (policy := str(overlap).strip().lower()) not in get_args(Overlap):
            raise DefinitionError(f"overlap must be 'queue', 'skip' or 'allow', not {overlap!r}.")
        if not isinstance(catch_up, bool):
            raise DefinitionError(f"catch_up must be True or False, not {catch_up!r}.")
        words = re.sub(r" ?, ?", ",", " ".join(expression.split()))
        vars(self).update(expression=_NICKNAMES.get(words.lower(), words), tz=_zone_name(tz))
        vars(self).update(overlap=policy, catch_up=catch_up)
        _check(self.expression)

    def __str__(self) -> str:
        return f"{self.expression} ({self.tz})"

    def ticks_after(self, at: int) -> Iterator[int]:
        for moment in _moments(self.expression, to_datetime(at).astimezone(ZoneInfo(self.tz))):
            # Around a clock change, two times of day can be one instant, or an earlier one.
            if at < (tick := instant("A tick", moment)) < FOREVER:
                yield (at := tick)
            elif tick == FOREVER:
                return

    def latest_tick(self, by: int) -> int | None:
        before = to_datetime(max(0, by - _CLOCK_CHANGE)).astimezone(ZoneInfo(self.tz))
        earlier = next(_moments(self.expression, before, reverse=True), before)
        latest = None
        for tick in self.ticks_after(min(instant("A tick", earlier), by) - 1):
            if tick > by:
                break
            latest = tick
        return latest


def cron_of(given: Cron | str) -> Cron:
    if not isinstance(given, Cron | str):
        raise DefinitionError(
            f"A schedule is an sk.Cron, as in sk.Cron('30 2 * * *'), not {given!r}."
        )
    return given if isinstance(given, Cron) else Cron(given)


def _moments(expression: str, start: datetime, reverse: bool = False) -> Iterator[datetime]:
    from cronsim import CronSim  # an app with no schedule need not load it

    return iter(CronSim(expression, start, reverse=reverse))


@lru_cache(maxsize=1024)
def _check(expression: str) -> None:
    from cronsim import CronSimError

    try:
        is_possible = next(_moments(expression, datetime(2000, 1, 1, tzinfo=UTC)), None)
    except CronSimError as error:
        raise DefinitionError(
            f"{expression!r} is no cron expression: {str(error).lower()}. It has five fields, "
            "for the minute, hour, day of the month, month and day of the week, as in "
            "'30 2 * * MON-FRI'. A sixth may go in front, for the second."
        ) from None
    for field, (unit, most) in zip(expression.split()[::-1][2:], _LONGEST_STEPS, strict=False):
        if any(int(step) > most for step in re.findall(r"/(\d+)", field)):
            raise DefinitionError(
                f"{field!r} in {expression!r} would not be that many {unit} apart, because cron "
                f"counts anew after {most}. Use a larger unit, or sleep in a loop."
            )
    if not is_possible:
        raise DefinitionError(f"The cron expression {expression!r} names a day that never comes.")


def _zone_name(tz: str | tzinfo) -> str:
    """A name, because an offset would not follow the clock changes."""
    name = tz.strip() if isinstance(tz, str) else getattr(tz, "key", None) or str(tz)
    try:
        return ZoneInfo(name).key
    except (ZoneInfoNotFoundError, ValueError, OSError):
        known = {one.lower(): one for one in available_timezones()}
    if (found := known.get(name.lower().replace(" ", "_"))) is None:
        raise DefinitionError(
            f"There is no time zone {name!r}. Give a name such as 'Europe/Berlin'."
            f"{did_you_mean(name, [one for one in known.values() if '/' in one])}"
        )
    return found
