"""This module reads runs and their histories, for both the pages and the JSON API."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, cast

from werkzeug.exceptions import BadRequest, NotFound

from skipper_celery.admin.errors import readable
from skipper_celery.admin.request import Visit, checking_input
from skipper_celery.operating import notation
from skipper_celery.operating.bulk import AnyHandle
from skipper_celery.operating.operations import Filters
from skipper_engine.client import MachineHistory, RunPage, Timeline
from skipper_engine.errors import did_you_mean

_TEXTS = ("search", "workflow", "action", "reason", "queue", "parent")
_TIMES = ("created_after", "created_before", "ended_after")
FILTERS = (*_TEXTS, *_TIMES, "status", "tag")
MACHINE_HISTORIES = {
    "transitions": "transition_history",
    "events": "event_history",
    "states": "state_history",
    "hooks": "hook_history",
}


@dataclass(frozen=True)
class Window:
    """A window is one page of a history."""

    entries: list[Any]
    offset: int
    total: int
    # Where each entry is in the whole history, which a filter may have thinned.
    places: list[int]

    @classmethod
    def of(
        cls, history: Sequence[Any], offset: int, limit: int, only: Sequence[int] | None = None
    ) -> "Window":
        """Cut a window from a history, or from `only` those places. An offset may be negative."""
        every = range(len(history)) if only is None else only
        start = max(0, len(every) + offset) if offset < 0 else offset
        places = list(every[start : start + limit])
        entries = [readable(partial(history.__getitem__, place)) for place in places]
        return cls(entries, start, len(every), places)


def find_runs(visit: Visit) -> tuple[RunPage, int]:
    """Return a page of the runs that the address asks for, and how many there are in all."""
    limit, after = visit.number("limit", 50, 1, 1000), visit.request.args.get("after")
    with checking_input():
        found = visit.skipper.runs(**filters_of(visit))
        return found.page(limit, after), found.count()


def wanted_places(visit: Visit, history: Sequence[Any]) -> list[int] | None:
    """Return the places of the entries that `only=` asks a timeline for."""
    only = visit.request.args.get("only")
    with checking_input():
        return history.find(only) if only and isinstance(history, Timeline) else None


def history_of(handle: AnyHandle, machine: MachineHistory | None, name: str) -> Sequence[Any]:
    if name == "timeline":
        return handle.timeline()
    if name == "stream":
        return handle.emitted()
    if name == "unused_signals":
        return handle.unused_signals()
    if machine is None or name not in MACHINE_HISTORIES:
        raise NotFound(f"Run {handle.id!r} has no history of {name}.")
    return cast(Sequence[Any], getattr(machine, MACHINE_HISTORIES[name]))


def standing(machine: MachineHistory) -> dict[str, Any]:
    return {"state": machine.current_state, "pending_timers": machine.pending_timers}


def written_filters(visit: Visit) -> dict[str, list[str]]:
    """Return the filters as the address has them, for a link to keep."""
    return {name: [*filter(None, visit.request.args.getlist(name))] for name in FILTERS}


def filters_of(visit: Visit) -> Filters:
    query = visit.request.args
    # A misspelt filter would find too many runs, and seem to have worked.
    for name in query.keys() - {*FILTERS, "limit", "after", "again"}:
        raise BadRequest(f"Runs have no filter {name!r}.{did_you_mean(name, FILTERS)}")
    filters: dict[str, Any] = {name: query[name] for name in _TEXTS if query.get(name)}
    if search := filters.pop("search", "").strip():  # an id is often pasted with a space
        filters["search"] = search
    filters |= {name: notation.time(query[name]) for name in _TIMES if query.get(name)}
    filters["status"] = [*filter(None, query.getlist("status"))] or None
    filters["tags"] = notation.tags_of(map(notation.tag, filter(None, query.getlist("tag"))))
    return cast(Filters, filters)
