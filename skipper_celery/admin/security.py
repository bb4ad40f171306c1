"""These checks keep other sites from acting through a user's browser, or reading what it shows."""

import secrets
from hmac import compare_digest

from werkzeug import Request, Response
from werkzeug.exceptions import Forbidden, UnsupportedMediaType

from skipper_celery.admin.request import Visit

_COOKIE = "skipper_csrf"
_NEW_TOKEN = "skipper.csrf_token"
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "Cache-Control": "no-store",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
}


def is_same(secret: str, offered: str) -> bool:
    return bool(secret) and compare_digest(secret.encode(), offered.encode(errors="replace"))


def csrf_token(request: Request) -> str:
    """Return the token that a form sends back. Its cookie is one that no other site can read."""
    token = request.cookies.get(_COOKIE)
    return token or str(request.environ.setdefault(_NEW_TOKEN, secrets.token_urlsafe()))


def check_write(visit: Visit) -> None:
    request = visit.request
    if not (visit.user and visit.user.may_change):
        raise Forbidden("You may look at runs, but not change them.")
    if _is_from_elsewhere(request):
        raise Forbidden("The request came from another site, so it was refused.")
    if visit.wants_json:
        # No form can send this type, and another site's script has to ask first.
        if request.mimetype != "application/json":
            raise UnsupportedMediaType("Send the header Content-Type: application/json.")
    elif not is_same(request.cookies.get(_COOKIE, ""), request.form.get("csrf", "")):
        raise Forbidden("The form has expired, or cookies are off. Reload its page and try again.")


def secured(visit: Visit, response: Response) -> Response:
    response.headers.update(_HEADERS)
    if token := visit.request.environ.get(_NEW_TOKEN):
        secure = visit.request.is_secure
        response.set_cookie(
            _COOKIE, token, path=visit.root, secure=secure, httponly=True, samesite="Lax"
        )
    return response


def _is_from_elsewhere(request: Request) -> bool:
    """Whether another site sent it. A sibling domain or another port could plant a cookie."""
    if site := request.headers.get("Sec-Fetch-Site"):
        return site != "same-origin"
    return request.origin is not None and request.origin.partition("://")[2] != request.host
