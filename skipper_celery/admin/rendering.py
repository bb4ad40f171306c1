"""This module builds responses: pages from templates, and JSON."""

import json
import secrets
from typing import Any

import jinja2
from werkzeug import Response

from skipper_celery.admin import messages, security, template_filters
from skipper_celery.admin.errors import Unreadable
from skipper_celery.admin.request import Visit
from skipper_celery.operating import explanations
from skipper_celery.operating.plain import plain
from skipper_engine.status import Status

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("skipper_celery.admin"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.filters.update({filter.__name__: filter for filter in template_filters.FILTERS})
_TEMPLATES.tests["unreadable"] = lambda value: isinstance(value, Unreadable)
_TEMPLATES.tests["overrun"] = explanations.is_overrun
_TEMPLATES.globals.update(
    statuses=list(Status), nonce=secrets.token_urlsafe, explanations=explanations
)


def page(visit: Visit, template: str, status: int = 200, /, **values: Any) -> Response:
    message = messages.pending(visit) if visit.user and status == 200 else None
    html = _TEMPLATES.get_template(template).render(
        visit=visit,
        url=visit.url,
        csrf_token=lambda: security.csrf_token(visit.request),
        message=message,
        **values,
    )
    # Stored text may hold a lone surrogate.
    response = Response(html.encode(errors="backslashreplace"), status, mimetype="text/html")
    if message:
        messages.forget(visit, response)
    return response


def as_json(value: Any, status: int = 200) -> Response:
    return Response(json.dumps(plain(value)) + "\n", status, mimetype="application/json")
