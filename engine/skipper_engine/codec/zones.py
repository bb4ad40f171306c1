"""Converts any library's time zones to the standard library's, which are the ones stored."""

from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime, timezone, tzinfo
from zoneinfo import ZoneInfo

from skipper_engine.codec.refusal import Refusal


def standard(moment: datetime) -> datetime:
    """Keeps the wall clock and offset, in the zone of the same name or else at a fixed offset."""
    zone = moment.tzinfo
    if zone is None or type(zone) is timezone or (type(zone) is ZoneInfo and zone.key):
        return moment
    offset = moment.utcoffset()
    for named in _zones_named_by(zone):
        # pytz tells the two passes of a repeated hour by its tzinfo, and not by `fold`.
        for fold in (moment.fold, 1 - moment.fold):
            if (same := moment.replace(tzinfo=named, fold=fold)).utcoffset() == offset:
                return same
    if offset is None:
        raise Refusal(f"has the time zone {zone!r}, which has no offset. Use zoneinfo.ZoneInfo")
    return moment.replace(tzinfo=timezone(offset))


def _zones_named_by(zone: tzinfo) -> Iterator[ZoneInfo]:
    # These are where zoneinfo and pendulum, pytz, and dateutil keep the name.
    for attribute in ("key", "zone", "_filename"):
        if isinstance(name := getattr(zone, attribute, None), str):
            with suppress(ValueError, OSError, KeyError):
                yield ZoneInfo(name.rpartition("zoneinfo/")[2])
