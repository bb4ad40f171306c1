"""The guards on threads, pools and calls of tasks. These have no hooks, so they are patched.

An audit hook would miss a pool whose threads are running, and would slow the whole process.
"""

from collections.abc import Callable, Sequence
from functools import partial, wraps
from types import ModuleType
from typing import Any

from celery.app.task import Task

from skipper_celery.guards import origins, refusals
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


def install() -> None:
    for module, target in _METHODS.items():
        after_import(module, partial(_guard_methods, *target))
    after_import("gevent", lambda gevent: gevent.Greenlet.add_spawn_callback(_before_greenlet))
    _guard_task_classes(Task)
    Task.__init_subclass__ = classmethod(_init_task_class)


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


def _init_task_class(cls: type[Any], /, **options: Any) -> None:
    super(Task, cls).__init_subclass__(**options)
    _guard_task_class(cls)


def _guard_task_classes(base: type[Any]) -> None:
    for cls in base.__subclasses__():
        _guard_task_class(cls)
        _guard_task_classes(cls)


def _guard_task_class(cls: type) -> None:
    """Celery's own `__call__` needs no guard, because all that it does is to call `run`."""
    for name, kind in (("run", _Run), ("__call__", _TaskMethod)):
        owner = _owner(cls, name)
        if owner is not Task and not isinstance(vars(owner)[name], _TaskMethod):
            setattr(cls, name, kind(cls, name))


def _owner(cls: type, name: str) -> type:
    return next(base for base in cls.__mro__ if name in vars(base))


class _TaskMethod:
    """Gives a task's own method to all but workflow code, so that nothing else sees a wrapper."""

    def __init__(self, cls: type, name: str) -> None:
        self._cls, self._name = cls, name
        self._method = vars(cls).get(name)  # None if a mixin has it

    def __getattr__(self, name: str) -> Any:
        return getattr(self._method, name)

    def __get__(self, task: Any, cls: type) -> Any:
        method = self._bound(task, cls)
        if task is None or not context.current().is_workflow_code:
            return method
        if (origin := origins.find()) is None or origin.is_skippers:
            return method
        remedy = "Put @sk.action over the task, or call it from an action"
        return _guarded(method, Effect(f"called the Celery task {task.name}", remedy))

    def _bound(self, task: Any, cls: type) -> Any:
        if self._method is None:
            return getattr(super(self._cls, cls if task is None else task), self._name)
        bind = getattr(type(self._method), "__get__", None)
        return bind(self._method, task, cls) if bind else self._method


class _Run(_TaskMethod):
    """It also guards a `run` that is set on the task itself, as `autoretry_for` sets one."""

    def __set__(self, task: Any, method: Any) -> None:
        vars(task)["run"] = method

    def __delete__(self, task: Any) -> None:
        if "run" not in vars(task):
            raise AttributeError("run")
        del vars(task)["run"]

    def _bound(self, task: Any, cls: type) -> Any:
        # A subclass that asks through super() is to get the class's.
        if task is not None and "run" in vars(task) and _owner(cls, "run") is self._cls:
            return vars(task)["run"]
        return super()._bound(task, cls)
