"""This module guards threads, pools and calls of tasks. They have no hooks, so it patches them.

An audit hook would miss a pool whose threads are running, and would slow the whole process.
"""

import inspect
from collections.abc import Callable, Sequence
from functools import partial, wraps
from types import FunctionType, MethodType, ModuleType
from typing import Any, cast
from weakref import WeakSet

from celery.app.task import Task

from skipper_celery import celery_internals
from skipper_celery.guards import refusals
from skipper_celery.guards.imports import after_import
from skipper_celery.guards.refusals import GREENLET, POOL, PROCESS, THREAD, Effect
from skipper_engine import context

_MAPS = ("apply_async", "map", "map_async", "starmap", "starmap_async", "imap", "imap_unordered")
# By module: a class, the methods that hand work over, and what to call that.
_METHODS = {
    "threading": ("Thread", ["start"], THREAD),
    "concurrent.futures.thread": ("ThreadPoolExecutor", ["submit"], POOL),
    "concurrent.futures.process": ("ProcessPoolExecutor", ["submit"], POOL),
    "multiprocessing.process": ("BaseProcess", ["start"], PROCESS),
    "multiprocessing.pool": ("Pool", _MAPS, POOL),
    "billiard.process": ("BaseProcess", ["start"], PROCESS),
    "billiard.pool": ("Pool", _MAPS, POOL),
    "gevent.threadpool": ("ThreadPool", ["spawn"], POOL),
    # A pool takes a slot before it starts the greenlet, and would never get the slot back.
    "gevent.pool": ("Group", ["spawn", "start"], POOL),
}
# A mark on the function wouldn't do, because `functools.wraps` copies it to others' wrappers.
_task_guards: WeakSet[Callable[..., Any]] = WeakSet()


def install() -> None:
    for module, target in _METHODS.items():
        after_import(module, partial(_guard_methods, *target))
    after_import("gevent", lambda gevent: gevent.Greenlet.add_spawn_callback(_before_greenlet))
    _guard_bound_classes(Task)
    Task.bind = classmethod(_guarding(Task.bind.__func__))


def unguarded(method: Any) -> Any:
    return method.__wrapped__ if is_task_guard(method) else method


def unwrapped_run(task: Any) -> Any:
    """Return what `inspect.unwrap(task.run)` would with no guard, which may be a bound method."""
    run = inspect.unwrap(task.run, stop=is_task_guard)
    if inspect.ismethod(run) and is_task_guard(run):
        run = MethodType(cast(Any, run).__wrapped__, run.__self__)
    return inspect.unwrap(run)


def _guard_methods(owner: str, names: Sequence[str], effect: Effect, module: ModuleType) -> None:
    cls = getattr(module, owner)
    for name in names:
        setattr(cls, name, _guarded(getattr(cls, name), effect))


def _guarded(function: Callable[..., Any], effect: Effect) -> Callable[..., Any]:
    @wraps(function)
    def guarded(*args: Any, **kwargs: Any) -> Any:
        if context.current().is_workflow_code:
            refusals.check(effect)
        return function(*args, **kwargs)

    return guarded


def _before_greenlet(greenlet: object) -> None:
    if context.current().is_workflow_code:
        refusals.check(GREENLET)


def _guarding(bind: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap `Task.bind` to guard a class afterwards, so its hooks and annotations see no guard."""

    @wraps(bind)
    def guarding(cls: type, /, *args: Any, **kwargs: Any) -> Any:
        app = bind(cls, *args, **kwargs)
        _guard_task_class(cls)
        return app

    return guarding


def _guard_bound_classes(base: type[Any]) -> None:
    for cls in base.__subclasses__():
        if celery_internals.is_bound(cls):
            _guard_task_class(cls)
        _guard_bound_classes(cls)


def _guard_task_class(cls: type) -> None:
    """Wrap each function in the class that has it, so that no class gains an attribute."""
    for name in ("__call__", "run", "__wrapped__"):
        owner = next((base for base in cls.__mro__ if name in vars(base)), None)
        if owner is None:
            continue
        method = vars(owner)[name]
        if _needs_a_guard(method):
            setattr(owner, name, _task_guard(method, None))
        elif type(method) is staticmethod and _needs_a_guard(method.__func__):
            setattr(owner, name, staticmethod(_task_guard(method.__func__, owner)))


def _needs_a_guard(function: object) -> bool:
    """Whether to wrap it. A wrapper would hide a coroutine function, whose call has no effect."""
    is_plain = type(function) is FunctionType and not inspect.iscoroutinefunction(function)
    return is_plain and not is_task_guard(function)


def is_task_guard(function: object) -> bool:
    function = function.__func__ if inspect.ismethod(function) else function
    return type(function) is FunctionType and function in _task_guards


def _task_guard(function: Callable[..., Any], static_in: type | None) -> Callable[..., Any]:
    @wraps(function)
    def guarded(*args: Any, **kwargs: Any) -> Any:
        if context.current().is_workflow_code:
            task: Any = static_in or next(iter(args), None)
            # A mixin may also serve classes that are no tasks.
            if issubclass(static_in or type(task), Task):
                remedy = "Put @sk.action over the task, or call it from an action"
                refusals.check(Effect(f"called the Celery task {task.name}", remedy))
        return function(*args, **kwargs)

    _task_guards.add(guarded)
    return guarded
