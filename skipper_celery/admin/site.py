"""This module routes a request to its view, and turns errors into responses."""

import logging
from collections.abc import Callable
from importlib.resources import files

from werkzeug import Request, Response
from werkzeug.exceptions import (
    BadRequest,
    Forbidden,
    HTTPException,
    InternalServerError,
    NotFound,
    ServiceUnavailable,
    Unauthorized,
)
from werkzeug.routing import Map, Rule

from skipper_celery.admin import api, bulk, fields, flow, pages, rerun_page, run_page, security
from skipper_celery.admin.errors import REFUSALS, as_http
from skipper_celery.admin.rendering import as_json, page
from skipper_celery.admin.request import User, Visit
from skipper_celery.operating.operations import Operations
from skipper_engine.errors import ConfigurationError, StoreError

# With Request, so that a mount imports Werkzeug only once the extra has been checked for.
__all__ = ["Request", "ask_for_a_login", "refuse", "respond", "unavailable"]

logger = logging.getLogger("skipper.admin")

_STATIC = {"admin.css": "text/css", "admin.js": "text/javascript", "icon.svg": "image/svg+xml"}
_COMMAND = "<any(signal, send, cancel, retry, resolve, discard):command>"
_VERB = "<any(retry, cancel, rerun):verb>"
_HISTORY = "<any(timeline, stream, unused_signals, transitions, events, states, hooks):history>"


def _static(visit: Visit, name: str) -> Response:
    if name not in _STATIC:
        raise NotFound
    return Response((files(__package__) / "static" / name).read_bytes(), mimetype=_STATIC[name])


# Each of these is both a page and a part of the API.
_FLOW_ROUTES: list[tuple[str, str, Callable[..., Response]]] = [
    ("GET", "/limits", flow.limits),
    ("POST", "/limit/<any(set, reset):command>", flow.change_limit),
    ("GET", "/schedules", flow.schedules),
    ("GET", "/schedule", flow.schedule),
    ("POST", "/schedule/<any(pause, resume, trigger, backfill):command>", flow.change_schedule),
]
_ROUTES: list[tuple[str, str, Callable[..., Response]]] = [
    ("GET", "/", pages.overview),
    ("GET", "/runs", pages.runs),
    ("GET", "/run", run_page.show),
    ("POST", f"/run/{_COMMAND}", run_page.submit),
    ("GET", f"/run/{_COMMAND}", run_page.back_to_it),
    ("GET", "/run/rerun", rerun_page.show),
    ("POST", "/run/rerun", rerun_page.submit),
    ("GET", f"/runs/{_VERB}", bulk.confirm),
    ("POST", f"/runs/{_VERB}", bulk.work),
    ("POST", "/<any(pause, resume):command>", pages.hold),
    *((method, root + path, view) for root in ("", "/api") for method, path, view in _FLOW_ROUTES),
    ("GET", "/api/early", flow.early),
    ("GET", "/static/<name>", _static),
    ("GET", "/api/overview", api.overview),
    ("GET", "/api/runs", api.runs),
    ("GET", "/api/run", api.run),
    ("GET", f"/api/run/{_HISTORY}", api.history),
    ("GET", "/api/run/diagram", api.diagram),
    ("POST", f"/api/run/{_COMMAND}", api.command),
    ("POST", "/api/run/<any(rerun):command>", api.command),
    ("GET", "/api/erasures", api.erasures),
    ("POST", "/api/<any(pause, resume):command>", api.hold),
]
_MAP = Map(
    [Rule(path, methods=[method], endpoint=view) for method, path, view in _ROUTES],
    merge_slashes=False,
)


def respond(
    skipper: Operations,
    request: Request,
    path: str,
    user: User | None,
    home: tuple[str, str] | None = None,
) -> Response:
    """Answer a request. `path` follows the mount point and its slash. No user means a refusal."""
    visit = Visit(skipper, request, path, user, home)
    try:
        return security.secured(visit, _dispatch(visit))
    except ConfigurationError as error:  # such as missing keys
        return refuse(visit, InternalServerError(str(error)))
    except StoreError as error:
        logger.warning("The admin site can't use the database: %s", error)
        return refuse(visit, unavailable(request, str(error)))
    except REFUSALS as error:
        return refuse(visit, as_http(error))


def refuse(visit: Visit, error: HTTPException) -> Response:
    status = error.code or 400
    if visit.wants_json:
        response = as_json({"error": error.description}, status)
    elif visit.user:
        response = page(visit, "error.html", status, error=error)
    else:  # a stranger would be refused the style sheet too
        response = Response(f"{error.description}\n", status, mimetype="text/plain")
    response.headers.extend(pair for pair in error.get_headers() if pair[0] != "Content-Type")
    return security.secured(visit, response)


def ask_for_a_login(visit: Visit, login: str) -> Response | None:
    """Answer a request that a redirect to the login page would lose. Any other gets None."""
    if visit.wants_json or visit.is_following:
        return refuse(visit, Unauthorized("You are not logged in, or your session has ended."))
    if visit.request.method != "POST":
        return None
    # The form goes back as it came, with its own token, so one from another site gains nothing.
    sent = list(visit.request.form.items(multi=True))
    has_secrets = any(value and name.startswith(fields.SECRET) for name, value in sent)
    again = page(visit, "login.html", 401, login=login, sent=[] if has_secrets else sent)
    return security.secured(visit, again)


def unavailable(request: Request, cause: str = "") -> HTTPException:
    doubt = "Your change may or may not have been stored. " * (request.method == "POST")
    words = f"The database can't be used just now. {doubt}Try again in a moment. {cause}"
    return ServiceUnavailable(words.strip(), retry_after=5)


def _dispatch(visit: Visit) -> Response:
    if visit.user is None:
        raise Forbidden("You may not use this site.")
    if not visit.request.query_string.isascii():
        raise BadRequest("The address must be percent-encoded.")
    view, arguments = _MAP.bind("").match(f"/{visit.path}", visit.request.method)
    if visit.request.method not in ("GET", "HEAD"):
        security.check_write(visit)
    response: Response = view(visit, **arguments)
    return response
