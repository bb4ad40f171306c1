"""This module asks Celery's own routing which queue and priority a task would get."""

from typing import Any

from skipper_celery import celery_internals

WORKFLOW_PREFIX = "skipper."
_NO_SUCH_TASK = "no.such.task"


def queue_of(app: Any, name: str, options: dict[str, Any], args: Any, kwargs: Any) -> str | None:
    """Return the task's queue, or None if neither `options` nor `task_routes` names one."""
    router = app.amqp.router
    given = {key: value for key, value in options.items() if value is not None}
    if not given.get("queue"):
        routed = router.lookup_route(name, args, kwargs, dict(given), app.tasks.get(name))
        given = _as_options(routed) | given
    if queue := given.get("queue"):
        return str(getattr(queue, "name", queue))
    return queue_with(app, given.get("routing_key"))


def own_route(app: Any, name: str) -> tuple[str | None, int | None]:
    """Return the queue and the priority that `task_routes` gives this task, and not every task."""
    route = _lookup(app, name)
    if not route or (route == _lookup(app, _NO_SUCH_TASK) and not _is_singled_out(app, name)):
        return None, None
    queue = route.get("queue") or queue_with(app, route.get("routing_key"))
    return getattr(queue, "name", queue), route.get("priority")


def _is_singled_out(app: Any, name: str) -> bool:
    """Whether a route names this task. That route may happen to equal the one for every task."""
    names, patterns = celery_internals.routes_by_name(app)
    return name in names or any(p.match(name) and not p.match(_NO_SUCH_TASK) for p in patterns)


def _lookup(app: Any, name: str) -> dict[str, Any]:
    try:
        routed = app.amqp.router.lookup_route(name, (), {}, {}, None)
    except Exception:
        return {}  # a router that reads the task's arguments, which a wake-up doesn't have
    return _as_options(routed)


def _as_options(routed: Any) -> dict[str, Any]:
    """A router answers with options, with the name of a queue, or with nothing."""
    if not routed:
        return {}
    return {"queue": routed} if isinstance(routed, str) else dict(routed)


def queue_with(app: Any, routing_key: str | None) -> str | None:
    queues = app.amqp.queues
    # The name first: Celery gives its default key to every queue that was declared without one.
    if not routing_key or routing_key in queues:
        return routing_key or None
    return next((queue.name for queue in queues.values() if queue.routing_key == routing_key), None)
