"""This package is the admin site. It mounts in Django, in Flask or as a WSGI app, or runs alone."""

try:
    import jinja2  # noqa: F401
    import werkzeug  # noqa: F401
except ModuleNotFoundError as missing:
    raise ModuleNotFoundError(
        f"The admin site needs {missing.name}. Install it with the extra: "
        "pip install 'skipper-celery[admin]'",
        name=missing.name,
    ) from None

from skipper_celery.admin.mounting import wsgi_app
from skipper_celery.admin.request import User
from skipper_celery.admin.server import serve

__all__ = ["User", "serve", "wsgi_app"]
