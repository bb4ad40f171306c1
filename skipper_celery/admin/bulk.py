"""These views retry, cancel or rerun all the runs of a list: a count to confirm, and then progress.

The form carries the runs that were agreed to, and each request works on them for about a second.
So the site needs no thread or state of its own, and closing the page stops the work.
"""

import time
from base64 import urlsafe_b64decode, urlsafe_b64encode
from collections import Counter
from collections.abc import Sequence
from dataclasses import astuple, dataclass, field
from typing import Any, Self

from werkzeug import Response
from werkzeug.exceptions import BadRequest

from skipper_celery.admin import reading
from skipper_celery.admin.rendering import page
from skipper_celery.admin.request import Visit, checking_input
from skipper_celery.operating import bulk
from skipper_celery.operating.bulk import AnyHandle, Repair, Selection, Tally, Target
from skipper_engine.client import RerunPlan, RunInfo
from skipper_engine.codec import blob
from skipper_engine.errors import CodecError, SkipperError, StoreError
from skipper_engine.status import Status

_STATUSES = {
    "retry": {Status.BLOCKED, Status.RETRYING, Status.COMPENSATING},
    "cancel": {status for status in Status if not status.is_final},
    "rerun": {Status.FAILED, Status.CANCELLED, Status.TIMED_OUT},
}
_SECONDS = 1
_RATE, _HIGHEST_RATE = 20, 1000
# Werkzeug takes a form of at most 500,000 bytes.
_MOST_BYTES = 400_000
_REFUSALS_SHOWN, _PLANS_TRIED = 20, 20


@dataclass
class Job:
    """A job is a repair of many runs, as far as it has got."""

    left: list[Target]
    total: int
    done: int = 0
    skipped: int = 0
    refused: int = 0
    # The first refusals, by the run's id.
    why: dict[str, str] = field(default_factory=dict)

    def packed(self) -> str:
        return urlsafe_b64encode(blob.seal({"job": astuple(self)})).decode()

    @classmethod
    def unpacked(cls, text: str) -> Self:
        try:
            left, total, *counts, why = blob.unseal(urlsafe_b64decode(text), "form")["job"]
            done, skipped, refused = map(int, counts)
            targets = [Target(*target) for target in left]
            return cls(targets, int(total), done, skipped, refused, dict(why))
        except (CodecError, LookupError, TypeError, ValueError):
            raise BadRequest("The form is incomplete. Go back to the list and try again.") from None

    def count(self, tally: Tally) -> None:
        self.left = self.left[len(tally.done) + len(tally.skipped) + len(tally.refused) :]
        self.done += len(tally.done)
        self.skipped += len(tally.skipped)
        self.refused += len(tally.refused)
        self.why = dict([*(self.why | tally.refused).items()][:_REFUSALS_SHOWN])


def offered(visit: Visit, shown: Sequence[RunInfo]) -> list[str]:
    """Return the repairs that suit a list. One with no filter has none."""
    filters = reading.written_filters(visit)
    if not (visit.user and visit.user.may_change and shown and any(filters.values())):
        return []
    asked = {Status(name.upper()) for name in filters["status"]}
    present = asked or {run.status for run in shown}
    suits = _STATUSES if asked else {verb: {*bulk.USUAL_STATUSES[verb]} for verb in _STATUSES}
    return [verb for verb, statuses in suits.items() if statuses & present]


def confirm(visit: Visit, verb: str) -> Response:
    with checking_input():
        targets = (selection := _selection(visit, verb)).targets()
    job = Job(targets, len(targets))
    while len(job.packed()) > _MOST_BYTES:
        fewer = job.left[: len(job.left) * 3 // 4]
        job = Job(fewer, len(fewer))
    kinds = Counter((target.workflow, target.status) for target in job.left).most_common()
    plan = _first_plan(visit, job.left) if verb == "rerun" else None
    counts = {"matching": len(targets), "left_out": len(selection.reruns_left_out)}
    return _page(visit, verb, job, kinds=kinds, example=plan, rate=_RATE, **counts)


def work(visit: Visit, verb: str) -> Response:
    sent, tally, began = visit.request.form, Tally(), time.monotonic()
    job, rate = Job.unpacked(sent.get("job", "")), sent.get("rate", type=int)
    if rate is None or not 1 <= rate <= _HIGHEST_RATE:
        raise BadRequest(f"The rate must be a whole number from 1 to {_HIGHEST_RATE:,}.")
    with checking_input():
        how: dict[str, Any] = {"selection": _selection(visit, verb), "rate": rate, "by": visit.who}
    problem = None
    try:
        for _ in bulk.work_through(visit.skipper, job.left, _repair(visit, verb), tally, **how):
            if time.monotonic() - began >= _SECONDS:
                break
    except StoreError as error:  # the page keeps what is left, to go on from there
        problem = str(error)
    job.count(tally)
    return _page(visit, verb, job, kinds=None, rate=rate, problem=problem)


def _page(visit: Visit, verb: str, job: Job, **more: Any) -> Response:
    filters = reading.written_filters(visit)
    query = filters | {"again": visit.request.args.getlist("again")}
    return page(visit, "bulk.html", verb=verb, job=job, filters=filters, query=query, **more)


def _selection(visit: Visit, verb: str) -> Selection:
    filters = reading.filters_of(visit)
    if not any(filters.values()):
        raise BadRequest(f"Filter the list first, to say which runs to {verb}.")
    if asked := filters["status"]:
        filters["status"] = [name for name in asked if name.upper() in _STATUSES[verb]]
        if not filters["status"]:
            raise BadRequest(f"There is nothing to {verb} among runs with those statuses.")
    return Selection(visit.skipper, verb, filters, again="again" in visit.request.args)


def _repair(visit: Visit, verb: str) -> Repair:
    sent = visit.request.form

    def repair(run: AnyHandle, seen: Target) -> bool | None:
        if verb == "cancel":
            return bulk.cancel(run, sent.get("reason", ""), "compensate" in sent, force=False)
        if verb == "rerun":
            return run.rerun(resend="resend" in sent).created
        run.retry(step=seen.step)
        return True

    return repair


def _first_plan(visit: Visit, targets: list[Target]) -> tuple[str, RerunPlan] | None:
    for target in targets[:_PLANS_TRIED]:
        try:
            return target.id, visit.skipper.handle(target.id).rerun(dry_run=True)
        except StoreError:
            raise
        except SkipperError:
            continue
    return None
