"""This view lets staff into the admin site, and hands their requests over to it."""

from io import BytesIO
from typing import Any

from django import db
from django.contrib.auth.decorators import login_not_required
from django.core.exceptions import ImproperlyConfigured
from django.db import transaction
from django.http import HttpResponse
from django.urls import NoReverseMatch, reverse
from django.views.decorators.csrf import csrf_exempt

from skipper_celery import hosts
from skipper_celery.admin import site
from skipper_celery.admin.request import User, Visit
from skipper_celery.operating.operations import Operations
from skipper_engine.limits import NAME_LENGTH


def _view(request: Any, path: str = "", **_: Any) -> Any:
    if not isinstance(skipper := hosts.likeliest(), Operations):
        raise ImproperlyConfigured("No Skipper was created. Import celery.py in __init__.py.")
    if not hasattr(request, "user"):
        raise ImproperlyConfigured("Skipper's admin site needs AuthenticationMiddleware.")
    handed = site.Request(_environ(request))
    try:
        if request.user.is_authenticated:
            answer = site.respond(skipper, handed, path, _user(request.user), _home())
        else:
            to_login = _to_login(request, path)
            asked = site.ask_for_a_login(Visit(skipper, handed, path, None), to_login.url)
            if asked is None:
                return to_login
            answer = asked
    except (db.OperationalError, db.InterfaceError):  # the session is in the database too
        answer = site.refuse(Visit(skipper, handed, path, None), site.unavailable(handed))
    headers = {name: value for name, value in answer.headers if name != "Set-Cookie"}
    response = HttpResponse(answer.get_data(), status=answer.status_code, headers=headers)
    for cookie in answer.headers.getlist("Set-Cookie"):
        response.cookies.load(cookie)
    return response


# The site checks for forgery and asks for a login itself, whichever middleware is on.
admin_site = login_not_required(csrf_exempt(_view))
# A repair uses a connection of its own, which on SQLite would wait for the request's lock.
for _alias in db.connections:
    admin_site = transaction.non_atomic_requests(_alias)(admin_site)


def _user(user: Any) -> User | None:
    if not (user.is_active and getattr(user, "is_staff", False)):
        return None
    may_change = bool(user.has_perm("skipper.change_run"))
    if may_change or user.has_perm("skipper.view_run"):
        return User(str(user.get_username())[:NAME_LENGTH], may_change)
    return None


def _to_login(request: Any, path: str) -> Any:
    from django.contrib.auth.views import redirect_to_login  # it imports auth's models

    try:
        login = reverse("admin:login")
    except NoReverseMatch:
        login = None  # LOGIN_URL
    # A form's own address is no page to come back to.
    back = request.get_full_path() if request.method == "GET" else request.path.removesuffix(path)
    return redirect_to_login(back, login)


def _home() -> tuple[str, str] | None:
    try:
        return "Django admin", reverse("admin:index")
    except NoReverseMatch:
        return None


def _environ(request: Any) -> dict[str, Any]:
    """Build a WSGI environ. Under ASGI there is none, and Django may have read the body."""
    environ: dict[str, Any] = request.META | {
        "SCRIPT_NAME": "",
        "PATH_INFO": request.path.encode().decode("latin-1"),
        "HTTP_HOST": request.get_host(),
        "CONTENT_LENGTH": str(len(request.body)),
        "wsgi.input": BytesIO(request.body),
        "wsgi.input_terminated": True,
        "wsgi.url_scheme": request.scheme,
    }
    return environ
