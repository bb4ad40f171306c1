"""These views show the page of one run, and take its forms."""

from collections.abc import Sequence
from typing import Any

from werkzeug import Response
from werkzeug.utils import redirect

from skipper_celery.admin import drawing, forms, messages, reading
from skipper_celery.admin.commands import Commands
from skipper_celery.admin.errors import REFUSALS, Unreadable, as_http, readable
from skipper_celery.admin.forms import Form
from skipper_celery.admin.reading import Window
from skipper_celery.admin.rendering import page
from skipper_celery.admin.request import Visit
from skipper_celery.admin.situation import Situation
from skipper_engine.client import TIMELINE_FILTERS, RunInfo, Timeline, overview
from skipper_engine.errors import RunFinished
from skipper_engine.runs import signature_of
from skipper_engine.status import Status

_PAGE = 100
_CHILDREN = 10
_IN_TROUBLE = [Status.BLOCKED, Status.FAILED, Status.RETRYING, Status.TIMED_OUT]


def submit(visit: Visit, command: str) -> Response:
    situation = Situation(visit.skipper, visit.handle())
    form, sent = (
        forms.named(situation, command, visit.request.args.get("name", "")),
        visit.request.form,
    )
    back = visit.url("run", id=situation.run.id)
    try:
        commands = Commands(visit.skipper, situation.handle, situation.run)
        is_needed = commands.perform(command, form.arguments(sent)) is not False
    except REFUSALS as error:
        # A second click, or a run that has healed by itself, has left a retry nothing to do.
        if command == "retry" and (isinstance(error, RunFinished) or _has_moved_on(visit)):
            return messages.after(visit, "retry-nothing", back)
        refusal = as_http(error)
        # A form for another step is not put under the hand of someone who hasn't seen that step.
        return show(
            visit, refusal.code or 400, None if form.is_stale(sent) else form, refusal.description
        )
    return messages.after(visit, command if is_needed else f"{command}-nothing", back)


def back_to_it(visit: Visit, command: str) -> Response:
    """A login page may send the browser to a form's address, without the form."""
    return redirect(visit.url("run", id=visit.required("id")), 303)


def show(
    visit: Visit, status: int = 200, refused: Form | None = None, problem: str | None = None
) -> Response:
    situation = Situation(visit.skipper, visit.handle())
    handle, run, machine = situation.handle, situation.run, situation.machine
    offered = forms.offered(situation) if visit.user and visit.user.may_change else []
    unused = readable(handle.unused_signals)
    unused_count = len(unused) if isinstance(unused, list) else 0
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
        stuck=situation.stuck,
        may_rerun=bool(visit.user and visit.user.may_change) and overview.may_be_rerun(run),
        has_code=signature_of(run.workflow) is not None,
        fields=readable(handle.fields),
        unused_count=unused_count,
        forms=[form for form in offered if form != refused],
        refused=refused,
        problem=problem,
        **_history(visit, situation, unused_count),
        **_children(visit, run),
        **about_machine,
    )


def _has_moved_on(visit: Visit) -> bool:
    """Whether the run is stuck no more. At another step, the operator has to be told so."""
    run = visit.handle().describe()
    return run.step is None and run.status != Status.BLOCKED


def _history(visit: Visit, situation: Situation, unused_count: int) -> dict[str, Any]:
    handle, machine, timeline = situation.handle, situation.machine, situation.timeline
    tab = visit.request.args.get("tab", "timeline")
    tabs = ["timeline", *(reading.MACHINE_HISTORIES if machine else ())]
    tabs += ["stream"] if tab == "stream" or len(handle.emitted()) else []
    tabs += ["unused_signals"] if unused_count or tab == "unused_signals" else []

    def window() -> Window | Unreadable:
        whole: Sequence[Any] | Unreadable
        whole = timeline if tab == "timeline" else reading.history_of(handle, machine, tab)
        if isinstance(whole, Unreadable):
            return whole
        offset = visit.offset(-_PAGE)  # the end, by default: that is where a run waits or is stuck
        return Window.of(whole, offset, _PAGE, reading.wanted_places(visit, whole))

    found = {}
    if tab == "timeline" and isinstance(timeline, Timeline):
        found = {what: timeline.find(what) for what in TIMELINE_FILTERS}
    return {
        "tab": tab,
        "tabs": tabs,
        "window": readable(window),
        "page_size": _PAGE,
        "found": found,
    }


def _children(visit: Visit, run: RunInfo) -> dict[str, Any]:
    """Those in trouble come first, or five of them would be lost among five hundred."""
    every = visit.skipper.runs(parent=run.id)
    if not (count := every.count()):
        return {"children": []}
    troubled = {s: visit.skipper.runs(parent=run.id, status=s).count() for s in _IN_TROUBLE}
    first = visit.skipper.runs(parent=run.id, status=_IN_TROUBLE).page(_CHILDREN).runs
    shown = {child.id: child for child in (*first, *every.page(_CHILDREN).runs)}
    return {"children": [*shown.values()][:_CHILDREN], "child_count": count, "troubled": troubled}
