"""These views show what the rerun of one run would do, and then make it."""

from collections.abc import Mapping
from typing import Any

from werkzeug import Response

from skipper_celery.admin import messages
from skipper_celery.admin.errors import REFUSALS, as_http
from skipper_celery.admin.rendering import page
from skipper_celery.admin.request import Visit, checking_input


def show(visit: Visit) -> Response:
    handle, asked = visit.handle(), _asked(visit.request.args)
    run, plan, refusal = handle.describe(), None, None
    try:
        with checking_input():
            plan = handle.rerun(**asked, dry_run=True)
    except REFUSALS as error:
        refusal = as_http(error)
    problem, status = (refusal.description, refusal.code or 400) if refusal else (None, 200)
    return page(visit, "rerun.html", status, run=run, asked=asked, plan=plan, problem=problem)


def submit(visit: Visit) -> Response:
    """It takes its choices from the address, so that it does what that page has shown."""
    with checking_input():
        new = visit.handle().rerun(**_asked(visit.request.args))
    what = "rerun" if new.created else "rerun-nothing"
    return messages.after(visit, what, visit.url("run", id=new.id))


def _asked(query: Mapping[str, str]) -> dict[str, Any]:
    from_step, id = (query.get(name, "").strip() or None for name in ("from_step", "new_id"))
    return {"from_step": from_step, "id": id, "resend": bool(query.get("resend"))}
