"""This module mounts the admin site as a Flask blueprint."""

import inspect
from collections.abc import Callable
from typing import Any, Literal, cast

from flask import Blueprint, current_app, request
from werkzeug import Response

from skipper_celery.admin import site
from skipper_celery.admin.request import User
from skipper_celery.client.sender import committing_alone
from skipper_celery.operating.operations import Operations
from skipper_engine.errors import ConfigurationError


def admin_blueprint(
    skipper: Operations,
    *,
    authorize: Callable[[], str | User | Literal[False] | None],
    name: str = "skipper",
) -> Blueprint:
    """Return the admin site as a blueprint.

    `authorize` is called for each request, and gives the user's name or a `User`. Anything falsy
    refuses them. To send them to a login page, it calls `abort(redirect(...))`.
    """
    if not callable(authorize) or inspect.iscoroutinefunction(authorize):
        raise ConfigurationError(f"authorize must be a plain function, not {authorize!r}.")
    blueprint = Blueprint(name, __name__)

    @blueprint.route("/", methods=["GET", "POST"])
    @blueprint.route("/<path:path>", methods=["GET", "POST"])
    def index(path: str = "", **_: Any) -> Response:
        user, handed = _user(authorize()), cast(Any, request)._get_current_object()
        with committing_alone():
            return site.respond(skipper, handed, path, user)

    # The site checks for forgery itself. This hook runs before Flask-WTF's, whichever came first.
    @blueprint.url_value_preprocessor
    def exempt(*_: Any) -> None:
        if protection := current_app.extensions.get("csrf"):
            protection.exempt(blueprint)

    return blueprint


def _user(answer: object) -> User | None:
    """Read `authorize`'s answer. Truth won't do: a coroutine and an anonymous user are true too."""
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
