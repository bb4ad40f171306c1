"""This module serves the site on a server of its own, behind a token."""

import re
import secrets
import sys
from collections.abc import Iterable
from contextlib import suppress
from ipaddress import ip_address
from typing import Any
from wsgiref.types import StartResponse, WSGIEnvironment

from werkzeug import Request, Response
from werkzeug.datastructures import WWWAuthenticate
from werkzeug.exceptions import MisdirectedRequest, Unauthorized
from werkzeug.serving import WSGIRequestHandler, make_server
from werkzeug.utils import redirect

from skipper_celery.admin import security, site
from skipper_celery.admin.request import User, Visit
from skipper_celery.operating.notation import login_name
from skipper_celery.operating.operations import Operations
from skipper_engine.limits import MIB


def serve(skipper: Operations, host: str = "127.0.0.1", port: int = 8765) -> None:
    """Serve the admin site on a server of its own, until the process is interrupted.

    This prints the address to open, which holds a random token. Whoever has that token may read
    and change every run.

    Args:
        skipper: The `Skipper` whose runs the site shows.
        host: The address to listen on. The server speaks plain HTTP.
        port: The port to listen on, or 0 for any free one.
    """
    if not host:
        raise ValueError("host is empty. To listen on every address, say 0.0.0.0.")
    app = StandaloneSite(skipper, host)
    with make_server(host, port, app, threaded=True, request_handler=_Handler) as server:
        if not ip_address(server.socket.getsockname()[0]).is_loopback:
            print("Warning: the token crosses the network unencrypted.", file=sys.stderr)
        shown = f"[{host}]" if ":" in host else host
        print(f"Open http://{shown}:{server.port}/?token={app.token}", flush=True)
        server.serve_forever()


class StandaloneSite:
    """This WSGI app lets whoever has its token act as the user who started it."""

    def __init__(self, skipper: Operations, host: str = "127.0.0.1") -> None:
        self.token = secrets.token_urlsafe(32)
        self._skipper = skipper
        self._names = {"localhost", host.lower()}
        self._user = User(login_name())

    def __call__(self, environ: WSGIEnvironment, start: StartResponse) -> Iterable[bytes]:
        with Request(environ) as request:
            request.max_content_length = 16 * MIB
            return self._respond(request)(environ, start)

    def _respond(self, request: Request) -> Response:
        stranger = Visit(self._skipper, request, request.path.removeprefix("/"), None)
        if not self._is_ours(request.host):
            return site.refuse(stranger, MisdirectedRequest("Use the address that was printed."))
        # Cookies ignore the port, so two of these sites would overwrite each other's.
        cookie = f"skipper_admin_{request.environ['SERVER_PORT']}"
        is_link = request.path == "/" and request.query_string.isascii()
        if is_link and security.is_same(self.token, request.args.get("token", "")):
            response = redirect(stranger.url(), 303)
            response.set_cookie(cookie, self.token, httponly=True, samesite="Lax")
            return security.secured(stranger, response)
        scheme, _, bearer = request.headers.get("Authorization", "").partition(" ")
        offered = bearer if scheme.lower() == "bearer" else request.cookies.get(cookie, "")
        if not security.is_same(self.token, offered):
            words = "Open the address that was printed at the start, with its token."
            return site.refuse(stranger, Unauthorized(words, None, WWWAuthenticate("bearer")))
        return site.respond(self._skipper, request, stranger.path, self._user)

    def _is_ours(self, host: str) -> bool:
        """Refuse unknown host names, because DNS rebinding needs one that a stranger controls."""
        name = re.sub(r":\d+$", "", host).lower()
        with suppress(ValueError):
            ip_address(name.strip("[]"))
            return True
        return name in self._names


class _Handler(WSGIRequestHandler):
    def log(self, type: str, message: str, *args: Any) -> None:
        """Log a request without its query, which may hold the token."""
        super().log(type, "%s", re.sub(r"\?\S*", "", message % args))
