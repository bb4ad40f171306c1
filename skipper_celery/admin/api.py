"""These views make up the site's JSON API."""

import json
from typing import Any

from werkzeug import Response
from werkzeug.exceptions import BadRequest, NotFound

from skipper_celery.admin import pages, reading
from skipper_celery.admin.commands import Commands
from skipper_celery.admin.errors import readable
from skipper_celery.admin.reading import Window
from skipper_celery.admin.rendering import as_json
from skipper_celery.admin.request import Visit, checking_input
from skipper_engine.codec import Signature


def overview(visit: Visit) -> Response:
    return as_json(visit.skipper.overview())


def runs(visit: Visit) -> Response:
    found, total = reading.find_runs(visit)
    return as_json({"runs": found.runs, "next": found.next, "total": total})


def run(visit: Visit) -> Response:
    handle = visit.handle()
    info, chronicle = handle.describe(), handle.chronicle()
    machine = readable(lambda: reading.standing(chronicle)) if chronicle else None
    return as_json({**vars(info), "fields": readable(handle.fields), "machine": machine})


def history(visit: Visit, history: str) -> Response:
    offset, limit = visit.offset(0), visit.number("limit", 100, 1, 1000)
    handle = visit.handle()
    whole = reading.history_of(handle, handle.chronicle(), history)
    window = Window.of(whole, offset, limit, reading.wanted_places(visit, whole))
    return as_json({"entries": window.entries, "offset": window.offset, "total": window.total})


def diagram(visit: Visit) -> Response:
    handle = visit.handle()
    if (machine := handle.chronicle()) is None:
        raise NotFound(f"Run {handle.id!r} is not a state machine.")
    return as_json({"mermaid": machine.diagram().mermaid()})


def command(visit: Visit, command: str) -> Response:
    handle, body = visit.handle(), body_of(visit)
    commands = Commands(visit.skipper, handle, handle.describe())
    with checking_input():
        Signature(command, getattr(commands, command)).check((), body)
    answer = commands.perform(command, body)
    if command in ("signal", "send"):
        return as_json({"signal": answer})
    return as_json(answer if command == "rerun" else {})


def erasures(visit: Visit) -> Response:
    return as_json({"erasures": visit.skipper.erasures(visit.number("limit", 100, 1, 1000))})


def hold(visit: Visit, command: str) -> Response:
    released = pages.pause_or_resume(visit, command)
    return as_json({} if released is None else {"released": released})


def body_of(visit: Visit) -> dict[str, Any]:
    try:
        body = json.loads(visit.request.get_data() or "{}")
    except (ValueError, RecursionError) as error:
        raise BadRequest(f"The body is not JSON: {error}.") from None
    if not isinstance(body, dict):
        raise BadRequest("The body must be a JSON object.")
    return body
