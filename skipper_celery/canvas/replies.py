"""When a run ends, a reply completes its task: the result backend, links, chains and chords."""

from collections.abc import Iterator
from typing import Any, cast

from celery import Celery, signature, states
from celery.app.task import Context
from celery.backends.base import DisabledBackend
from kombu.exceptions import EncodeError
from kombu.utils import json

from skipper_celery import hosts
from skipper_celery.canvas import guard, links, results, roundtrip, values
from skipper_celery.client.handles import Handle
from skipper_engine.definitions import ACTIONS, WORKFLOWS, Action, NotAgain, Retry
from skipper_engine.errors import (
    ArgumentError,
    RetryableError,
    RunCancelled,
    RunFailed,
    RunNotFound,
)
from skipper_engine.runs import LINKS_OF

_KEPT = (
    *links.FOLLOWERS,
    *("id", "task", "root_id", "parent_id", "group", "group_index"),
    *("reply_to", "correlation_id", "ignore_result", "stamps", "stamped_headers"),
)


def reply_for(app: Celery, request: Context) -> tuple[str, bytes] | None:
    """Return the action to run after the run's end and its arguments, or None if nobody listens."""
    is_stored = not hosts.harnesses and _stores(app, request, failed=True)
    if not (is_stored or any(map(request.get, links.FOLLOWERS))):
        return None
    kept = {name: value for name in _KEPT if (value := request.get(name)) is not None}
    if request.errbacks:  # which are given the request
        kept |= values.sendable({"args": request.args, "kwargs": request.kwargs}, ["json"])
    kept = json.loads(json.dumps(kept))  # a copy, since the caller may use its signatures again
    for name in kept.keys() & {"callbacks", "errbacks"}:
        kept[name] = [_with_ids(app, link) for link in kept[name]]
    return _REPLY.name, _REPLY.signature.encode((json.dumps(kept),), {})


def _with_ids(app: Celery, link: Any) -> Any:
    """Fix a link's ids. Celery would draw new ones each time, and a workflow would start twice."""
    fixed = signature(link, app=app)
    fixed.freeze()
    return fixed


def _stores(app: Celery, request: Context, failed: bool) -> bool:
    conf = app.conf
    if conf.task_always_eager and not conf.task_store_eager_result:
        return False
    ignored = conf.task_ignore_result if request.ignore_result is None else request.ignore_result
    wanted = not ignored or (failed and conf.task_store_errors_even_if_ignored)
    return wanted and not isinstance(app.backend, DisabledBackend)


def _reply(stored: str) -> None:
    """Complete the task. This may run twice if its worker dies, and then sends the same ids."""
    if hosts.harnesses:
        return  # a harness keeps links only to tell a repeated start from a conflict
    app = cast(Any, hosts.skipper()).app
    request = Context({"ignore_result": None} | json.loads(stored))
    request.delivery_info = {"is_eager": app.conf.task_always_eager}
    try:
        _complete(app, request)
    except (ArgumentError, EncodeError, LookupError, ValueError, RunNotFound) as error:
        # Time won't cure these, and each try would send again what came before the fault.
        raise NotAgain(error) from error


def _complete(app: Celery, request: Context) -> None:
    run = Handle[Any](None, request.id)
    info = run.describe()
    if WORKFLOWS.get(info.workflow) is None:
        raise RetryableError(f"This worker doesn't know {info.workflow}, whose result it needs.")
    try:
        result = run.result(timeout=0)
    except (RunFailed, RunCancelled) as ending:
        error, trace = results.error_of(ending), info.error and info.error.traceback
        app.backend.mark_as_failure(request.id, error, trace, request, _stores(app, request, True))
        return
    value = values.sendable(result, {app.conf.task_serializer, app.conf.result_serializer})
    # First, so that an outage of the backend repeats no task.
    if _stores(app, request, failed=False):
        app.backend.store_result(request.id, value, states.SUCCESS, request=request)
    _check_passing(app, request, result)
    family = {"parent_id": request.id, "root_id": request.root_id or request.id}
    for callback in request.callbacks or ():
        signature(callback, app=app).apply_async((value,), **family)
    if request.chain:
        *rest, following = request.chain
        signature(following, app=app).apply_async((value,), chain=rest, **family)
    if request.chord:
        app.backend.on_chord_part_return(request, states.SUCCESS, value)


def _check_passing(app: Celery, request: Context, result: Any) -> None:
    """Block the reply if the result can't be passed on. The run completed, so no errback fires."""
    following = [*(request.callbacks or ()), *(request.chain or ())[-1:]]
    passes = [(link, result) for link in following]
    passes += [(request.chord, [result])] if request.chord else []
    for link, value in passes:
        for receiver in _receivers(app, link):
            serializer = receiver.options.get("serializer") or app.conf.task_serializer
            roundtrip.check_whole(result, serializer)
            if definition := guard.workflow_of(receiver.task):
                roundtrip.check_first(definition.signature, value, serializer)


def _receivers(app: Celery, link: Any) -> Iterator[Any]:
    """Yield the tasks that would be given what `link` is given."""
    link = signature(link, app=app)
    if link.immutable:
        return
    if link.subtask_type not in ("chain", "group", "chord"):
        yield link
        return
    tasks = [link.tasks] if isinstance(link.tasks, dict) else list(link.tasks)
    for task in tasks[:1] if link.subtask_type == "chain" else tasks:
        yield from _receivers(app, task)


def _links_in(arguments: bytes) -> object:
    return links.fingerprint(json.loads(_REPLY.signature.decode(arguments).arguments["stored"]))


# It outlasts any outage of the broker or the backend.
_REPLY: Action[[str], None] = Action(
    _reply, "skipper.reply", Retry(attempts=None, max_delay=60, on=(Exception,), then_block=True)
)
ACTIONS.add(_REPLY.name, _REPLY, _reply)
LINKS_OF[_REPLY.name] = _links_in
