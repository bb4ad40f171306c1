"""This module offers the site as a WSGI app, and reads what an app's `authorize` answers."""

import inspect
from collections.abc import Callable, Iterable
from typing import Literal
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from werkzeug import Request, Response
from werkzeug.exceptions import HTTPException

from skipper_celery.admin import site
from skipper_celery.admin.request import User, Visit
from skipper_celery.client.sender import committing_alone
from skipper_celery.operating.operations import Operations
from skipper_engine.errors import ConfigurationError
from skipper_engine.limits import MIB


def wsgi_app(
    skipper: Operations,
    *,
    authorize: Callable[[Request], str | User | Literal[False] | None] = lambda request: None,
) -> WSGIApplication:
    """Return the admin site as a WSGI app, which an ASGI app can mount through an adapter.

    Args:
        skipper: The `Skipper` whose runs the site shows.
        authorize: A plain function that takes each Werkzeug request, and returns the user's name, a
            `User`, or `None` to refuse the request. Without it, everyone is refused.
    """
    check_authorize(authorize)

    def respond(request: Request) -> Response:
        try:
            return respond_to(
                skipper, request, request.path.removeprefix("/"), lambda: authorize(request)
            )
        except HTTPException as refusal:
            return Response.force_type(refusal.get_response(), request.environ)

    def app(environ: WSGIEnvironment, start: StartResponse) -> Iterable[bytes]:
        with Request(environ) as request:
            request.max_content_length = 16 * MIB
            return respond(request)(environ, start)

    return app


def respond_to(
    skipper: Operations, request: Request, path: str, authorize: Callable[[], object]
) -> Response:
    """Answer a request of a user whom `authorize` lets in, refuses, or sends to a login page."""
    try:
        user = user_of(authorize())
    except HTTPException as raised:
        own = Response.force_type(raised.get_response(), request.environ)
        if not own.location:
            raise
        return site.ask_for_a_login(Visit(skipper, request, path, None), own.location) or own
    with committing_alone():
        return site.respond(skipper, request, path, user)


def check_authorize(authorize: object) -> None:
    if not callable(authorize) or inspect.iscoroutinefunction(authorize):
        raise ConfigurationError(f"authorize must be a plain function, not {authorize!r}.")


def user_of(answer: object) -> User | None:
    """Return the user that `authorize` has named, or None if it has refused.

    Any other truthy answer is an error, since a coroutine and an anonymous user are truthy too.
    """
    if isinstance(answer, User):
        return answer
    if not answer:
        return None
    if isinstance(answer, str):
        return User(answer)
    if inspect.iscoroutine(answer):
        answer.close()
    raise ConfigurationError(
        "authorize must return the user's name, a skipper_celery.admin.User, or None to refuse. "
        f"It returned a {type(answer).__name__}, so the request was not let in."
    )
