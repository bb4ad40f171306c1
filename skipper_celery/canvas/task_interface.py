"""This module gives workflows Celery's calling interface: `delay`, `apply_async` and signatures."""

from dataclasses import replace
from datetime import datetime
from typing import Any, ClassVar, ParamSpec, cast

from celery import current_app, signature
from celery.app.task import Context
from celery.utils.functional import maybe_list

from skipper_celery import hosts
from skipper_celery.canvas import guard, replies, roundtrip, values
from skipper_celery.canvas.results import RunResult
from skipper_celery.canvas.workflow_tasks import queue_for, task_name
from skipper_celery.client.handles import Handle
from skipper_celery.client.options import start_options
from skipper_celery.client.protocols import Runs
from skipper_celery.worker import routes
from skipper_engine.clock import Duration
from skipper_engine.definitions import Definition
from skipper_engine.errors import DefinitionError

P = ParamSpec("P")

# These only say how to publish or log a message, and no message is sent.
_MOOT = {
    *("retry", "retry_policy", "producer", "connection", "serializer", "compression"),
    *("delivery_mode", "add_to_parent", "shadow", "argsrepr", "kwargsrepr"),
}
_TIMEOUT = "To limit the whole run, use handle(timeout=...).start(...)."
_INSTEAD = {
    "expires": _TIMEOUT,
    "time_limit": _TIMEOUT,
    "soft_time_limit": _TIMEOUT,
    "priority": "Use handle(priority=...).start(...), where higher goes first on every broker.",
    "headers": "To label the run, use handle(tags=...).start(...).",
    "exchange": "Give it a queue.",
}


class AsTask:
    """This base class lets a workflow be called as a Celery task is."""

    __skipper_definition__: ClassVar[Definition | None] = None

    @classmethod
    def __skipper_startable__(cls) -> Definition:
        if cls.__skipper_definition__ is None:
            raise DefinitionError(f"{cls.__name__} has no run method, so it can't be started.")
        return cls.__skipper_definition__

    @classmethod
    def delay(cls: type[Runs[P, object]], /, *args: P.args, **kwargs: P.kwargs) -> Any:
        """Start a run with these arguments and a generated id, as you would call a Celery task.

        The run is stored at once. This returns an `AsyncResult` with the run's id, which needs no
        result backend.
        """
        return cast(type[AsTask], cls).apply_async(args, kwargs)

    @classmethod
    def delay_on_commit(cls: type[Runs[P, object]], /, *args: P.args, **kwargs: P.kwargs) -> Any:
        """Do the same as `delay`, which under Django already joins the open transaction."""
        return cast(type[AsTask], cls).apply_async(args, kwargs)

    @classmethod
    def apply_async(
        cls,
        args: Any = None,
        kwargs: dict[str, Any] | None = None,
        task_id: str | None = None,
        *,
        countdown: Duration | None = None,
        eta: datetime | None = None,
        queue: Any = None,
        routing_key: str | None = None,
        link: Any = None,
        link_error: Any = None,
        ignore_result: bool | None = None,
        **others: Any,
    ) -> Any:
        """Start a run with Celery's options, and return an `AsyncResult` with the run's id.

        The run is stored at once, as by `Handle.start`, and `task_id` is its id. `link` and
        `link_error` are called when the run ends. Options about publishing a message, such as
        `retry` and `serializer`, are ignored.

        Raises:
            TypeError: An option doesn't apply to a run, such as `expires` or `priority`.
            RunConflict: A run with that id has other arguments or other links.
        """
        definition, args, kwargs = cls.__skipper_startable__(), args or (), kwargs or {}
        guard.check(task_name(definition))
        skipper = hosts.skipper()
        app = skipper.app if skipper else current_app
        _check_options(definition, args, others)
        if not queue and routing_key and not (queue := routes.queue_with(app, routing_key)):
            raise ValueError(f"No queue has the routing key {routing_key!r}. Give queue= instead.")
        queue = getattr(queue, "name", queue) or queue_for(app, definition, args, kwargs)
        id = hosts.new_run_id() if task_id is None else task_id
        args, kwargs = values.typed(definition.signature, tuple(args), kwargs)
        definition.signature.check(args, kwargs)
        request = Context(
            id=id,
            task=task_name(definition),
            args=args,
            kwargs=kwargs,
            callbacks=maybe_list(link),
            errbacks=maybe_list(link_error),
            ignore_result=ignore_result,
            reply_to=app.thread_oid,
        )
        options = start_options(queue=queue, countdown=countdown, eta=eta)
        options = replace(options, then=replies.reply_for(app, request))
        Handle[Any](definition, id, options, skipper).start(*args, **kwargs)
        return RunResult(id, app=app, host=skipper)

    @classmethod
    def signature(cls, args: Any = None, kwargs: Any = None, **options: Any) -> Any:
        """Return a Celery signature of this workflow, for a chain, a group or a chord.

        It is sent as a message, and the run is only stored when a worker takes that. The task ends
        when the run does.

        Raises:
            ArgumentError: An argument doesn't fit its annotation, or would change on the way.
        """
        app = skipper.app if (skipper := hosts.skipper()) else None
        definition = cls.__skipper_startable__()
        if args or kwargs:
            serializer = options.get("serializer") or (app.conf.task_serializer if app else "json")
            args, kwargs, is_final = tuple(args or ()), kwargs or {}, bool(options.get("immutable"))
            roundtrip.check_arguments(definition.signature, args, kwargs, serializer, is_final)
            args, kwargs = values.sendable((args, kwargs), [serializer])
        return signature(task_name(definition), tuple(args or ()), kwargs, app=app, **options)

    @classmethod
    def s(cls, /, *args: Any, **kwargs: Any) -> Any:
        """Return a Celery signature with these arguments. This is short for `signature`."""
        return cls.signature(args, kwargs)

    @classmethod
    def si(cls, /, *args: Any, **kwargs: Any) -> Any:
        """Return an immutable signature, to which a chain doesn't pass the previous result."""
        return cls.signature(args, kwargs, immutable=True)


def _check_options(definition: Definition, args: Any, others: dict[str, Any]) -> None:
    if not isinstance(args, list | tuple):
        raise TypeError(f"apply_async takes the arguments as a list or a tuple, not {args!r}.")
    for name, value in others.items():
        if value is not None and name not in _MOOT:
            instead = _INSTEAD.get(
                name,
                "It takes task_id, countdown, eta, queue, routing_key, link, link_error and "
                "ignore_result.",
            )
            raise TypeError(f"{definition.name}.apply_async can't honour {name}=. {instead}")
