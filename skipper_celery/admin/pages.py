"""These views are the pages about many runs: the overview and the list."""

from collections import Counter
from datetime import timedelta

from werkzeug import Response
from werkzeug.exceptions import BadRequest

from skipper_celery.admin import bulk, messages, reading
from skipper_celery.admin.rendering import page
from skipper_celery.admin.request import Visit, checking_input
from skipper_engine.definitions import WORKFLOWS
from skipper_engine.status import Status
from skipper_engine.store import DELAYED


def overview(visit: Visit) -> Response:
    seen = visit.skipper.overview()
    totals = sum(map(Counter, seen.counts.values()), Counter[Status]())
    return page(
        visit,
        "overview.html",
        overview=seen,
        totals=totals,
        columns=[status for status in Status if totals[status]],
        paused={pause.workflow for pause in seen.paused},
        delegated=DELAYED,
        early=visit.skipper.early_signals(20),
        erasures=visit.skipper.erasures(5),
        recently=(seen.at - timedelta(days=1)).isoformat(),
    )


def runs(visit: Visit) -> Response:
    query = visit.request.args
    form = {
        "query": query,
        "filters": reading.written_filters(visit),
        "workflows": sorted(definition.name for definition in WORKFLOWS),
    }
    try:
        found, total = reading.find_runs(visit)
    except BadRequest as error:
        return page(visit, "runs.html", 400, problem=error.description, **form)
    repairs = bulk.offered(visit, found.runs)
    return page(visit, "runs.html", problem=None, found=found, total=total, repairs=repairs, **form)


def hold(visit: Visit, command: str) -> Response:
    pause_or_resume(visit, command)
    return messages.after(visit, command, visit.url())


def pause_or_resume(visit: Visit, command: str) -> int | None:
    """Pause or resume a workflow. A resume returns the number of runs that were held."""
    workflow = visit.required("workflow")
    with checking_input():
        if command == "resume":
            return visit.skipper.resume(workflow)
        visit.skipper.pause(workflow, by=visit.who)
    return None
