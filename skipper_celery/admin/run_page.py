"""These views show the page of one run, and take its forms."""

from typing import Any

from werkzeug import Response
from werkzeug.utils import redirect

from skipper_celery.admin import drawing, forms, reading
from skipper_celery.admin.commands import Commands
from skipper_celery.admin.errors import REFUSALS, as_http, readable
from skipper_celery.admin.forms import Form
from skipper_celery.admin.reading import Window
from skipper_celery.admin.rendering import page
from skipper_celery.admin.request import Visit
from skipper_engine.runs import signature_of

_PAGE = 100
_CHILDREN = 10


def submit(visit: Visit, command: str) -> Response:
    handle = visit.handle()
    run = handle.describe()
    form = forms.named(run, command, visit.request.args.get("name", ""))
    try:
        Commands(visit.skipper, handle, run).perform(command, form.arguments(visit.request.form))
    except REFUSALS as error:
        refusal = as_http(error)
        # A form for another step is not put under the hand of someone who hasn't seen that step.
        again = None if form.is_stale(visit.request.form) else form
        return show(visit, refusal.code or 400, again, refusal.description)
    return redirect(visit.url("run", id=run.id, done=command), 303)


def show(
    visit: Visit, status: int = 200, refused: Form | None = None, problem: str | None = None
) -> Response:
    handle = visit.handle()
    run, machine = handle.describe(), handle.chronicle()
    tab = visit.request.args.get("tab", "timeline")
    offset = visit.offset(-_PAGE)  # the end, by default: that is where a run waits or is stuck
    window = readable(lambda: Window.of(reading.history_of(handle, machine, tab), offset, _PAGE))
    offered = forms.offered(run) if visit.user and visit.user.may_change else []
    children = visit.skipper.runs(parent=run.id)
    unused = readable(handle.unused_signals)
    unused_count = len(unused) if isinstance(unused, list) else 0
    tabs = ["timeline", *(reading.MACHINE_HISTORIES if machine else ())]
    tabs += ["stream"] if tab == "stream" or len(handle.emitted()) else []
    tabs += ["unused_signals"] if unused_count or tab == "unused_signals" else []
    about_machine: dict[str, Any] = {"machine": None}
    if machine:
        diagram = machine.diagram()
        about_machine = {
            "machine": readable(lambda: reading.standing(machine)),
            "drawing": drawing.draw(diagram),
            "mermaid": diagram.mermaid(),
        }
    return page(
        visit,
        "run.html",
        status,
        run=run,
        has_code=signature_of(run.workflow) is not None,
        fields=readable(handle.fields),
        unused_count=unused_count,
        tabs=tabs,
        tab=tab,
        window=window,
        page_size=_PAGE,
        children=children.page(_CHILDREN).runs,
        child_count=children.count(),
        forms=[form for form in offered if form != refused],
        refused=refused,
        problem=problem,
        **about_machine,
    )
