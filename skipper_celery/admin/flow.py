"""These views show and change limits and schedules, as pages and in the JSON API."""

from collections.abc import Callable, Mapping
from itertools import islice
from typing import Any

from werkzeug import Response
from werkzeug.exceptions import BadRequest

from skipper_celery.admin import api, messages
from skipper_celery.admin.errors import REFUSALS, as_http
from skipper_celery.admin.rendering import as_json, page
from skipper_celery.admin.request import Visit, checking_input
from skipper_celery.operating import notation
from skipper_engine.client import ScheduleInfo

Values = Mapping[str, Any]


def limits(visit: Visit, status: int = 200, problem: str | None = None) -> Response:
    found = visit.skipper.limits()
    if visit.wants_json:
        return as_json({"limits": found})
    return page(visit, "limits.html", status, limits=found, problem=problem)


def change_limit(visit: Visit, command: str) -> Response:
    name = visit.required("name")

    def change(values: Values) -> dict[str, Any]:
        if command == "reset":
            visit.skipper.reset_limit(name)
        else:
            at_once, rate = (_count(values, one) for one in ("concurrency", "rate"))
            per = notation.duration(str(values["per"])) if _is_given(values, "per") else None
            visit.skipper.set_limit(name, concurrency=at_once, rate=rate, per=per, by=visit.who)
        return {}

    def afterwards(_: Values) -> Response:
        return messages.after(visit, f"limit-{command}", visit.url("limits"))

    return _perform(visit, change, limits, afterwards)


def schedules(visit: Visit) -> Response:
    query, most = visit.request.args, visit.number("limit", 50, 1, 1000)
    with checking_input():
        every = visit.skipper.schedules(query.get("workflow") or None, after=query.get("after", ""))
    found: list[ScheduleInfo] = list(islice(every, most + 1))
    shown = {"schedules": found[:most], "next": found[most - 1].id if len(found) > most else None}
    return as_json(shown) if visit.wants_json else page(visit, "schedules.html", **shown)


def schedule(visit: Visit, status: int = 200, problem: str | None = None) -> Response:
    with checking_input():
        found = visit.skipper.describe_schedule(visit.required("id"))
    if visit.wants_json:
        return as_json(found)
    return page(visit, "schedule.html", status, schedule=found, problem=problem)


def change_schedule(visit: Visit, command: str) -> Response:
    id, skipper = visit.required("id"), visit.skipper

    def change(values: Values) -> dict[str, Any]:
        if command == "trigger":
            return {"id": skipper.trigger(id)}
        if command == "backfill":
            if not _is_given(values, "since"):
                raise BadRequest("A backfill needs the time that it begins at.")
            since = notation.time(str(values["since"]).strip())
            until = str(values.get("until") or "").strip()
            return {
                "ids": skipper.backfill(id, since, notation.time(until) if until else visit.now)
            }
        if command == "pause":
            skipper.pause_schedule(id, by=visit.who)
        else:
            skipper.resume_schedule(id)
        return {}

    def afterwards(result: Values) -> Response:
        done = "schedule-nothing" if result.get("ids") == [] else f"schedule-{command}"
        return messages.after(visit, done, visit.url("schedule", id=id))

    return _perform(visit, change, schedule, afterwards)


def early(visit: Visit) -> Response:
    return as_json({"early": visit.skipper.early_signals(visit.number("limit", 100, 1, 1000))})


def _perform(
    visit: Visit,
    change: Callable[[Values], Values],
    show: Callable[[Visit, int, str | None], Response],
    afterwards: Callable[[Values], Response],
) -> Response:
    """Make the change. A refused form comes back on its page, with what was typed."""
    try:
        with checking_input():
            result = change(api.body_of(visit) if visit.wants_json else visit.request.form)
    except REFUSALS as error:
        if visit.wants_json:
            raise
        refusal = as_http(error)
        return show(visit, refusal.code or 400, refusal.description)
    return as_json(result) if visit.wants_json else afterwards(result)


def _is_given(values: Values, name: str) -> bool:
    return values.get(name) is not None and bool(str(values[name]).strip())


def _count(values: Values, name: str) -> int | None:
    if not _is_given(values, name):
        return None
    if not (text := str(values[name]).strip()).isdecimal():
        raise BadRequest(f"{name} must be a whole number in plain digits, not {text!r}.")
    return int(text)
