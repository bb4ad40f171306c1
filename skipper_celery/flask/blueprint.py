"""This module mounts the admin site as a Flask blueprint."""

from collections.abc import Callable
from typing import Any, Literal, cast

from flask import Blueprint, current_app, request
from werkzeug import Response

from skipper_celery.admin.mounting import check_authorize, respond_to
from skipper_celery.admin.request import User
from skipper_celery.operating.operations import Operations


def admin_blueprint(
    skipper: Operations,
    *,
    authorize: Callable[[], str | User | Literal[False] | None],
    name: str = "skipper",
) -> Blueprint:
    """Return the admin site as a Flask blueprint, to register under a `url_prefix` of your choice.

    Args:
        skipper: The `Skipper` whose runs the site shows.
        authorize: A plain function that is called for each request, with no arguments. It returns
            the user's name, a `skipper_celery.admin.User`, or `None` to refuse the request. To send
            someone to a login page, it calls `abort(redirect(...))`.
        name: The blueprint's name, which its endpoints begin with.
    """
    check_authorize(authorize)
    blueprint = Blueprint(name, __name__)

    @blueprint.route("/", methods=["GET", "POST"])
    @blueprint.route("/<path:path>", methods=["GET", "POST"])
    def index(path: str = "", **_: Any) -> Response:
        return respond_to(skipper, cast(Any, request)._get_current_object(), path, authorize)

    # The site checks for forgery itself. This hook runs before Flask-WTF's, whichever came first.
    @blueprint.url_value_preprocessor
    def exempt(*_: Any) -> None:
        if protection := current_app.extensions.get("csrf"):
            protection.exempt(blueprint)

    return blueprint
