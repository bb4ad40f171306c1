"""Tells the user why a class's values can't be stored, and what to pass instead."""

import inspect
import io
import socket
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from types import ModuleType


def is_a_row(cls: type) -> bool:
    """Whether it is a model of Django's or SQLAlchemy's."""
    return hasattr(cls, "_sa_class_manager") or (hasattr(cls, "_meta") and hasattr(cls, "pk"))


def why_unstorable(cls: type) -> str:
    """Gives the end of a sentence that begins with the value's path and "is"."""
    for applies, what, remedy in _KINDS:
        if applies(cls):
            return f"a {cls.__name__}, {what}: {remedy}"
    return (
        f"a {cls.__qualname__}, which would not come back equal. Use a dataclass, a pydantic "
        f"model or plain values, or call sk.converter({cls.__name__}, to_stored, from_stored)"
    )


def _has(*names: str) -> Callable[[type], bool]:
    return lambda cls: all(inspect.getattr_static(cls, n, cls) is not cls for n in names)


def _is(*bases: type) -> Callable[[type], bool]:
    return lambda cls: issubclass(cls, bases)


def _is_code(cls: type) -> bool:
    is_a_function = cls.__module__ in ("builtins", "functools") and "__call__" in vars(cls)
    return is_a_function or issubclass(cls, type | ModuleType)


_KINDS: list[tuple[Callable[[type], bool], str, str]] = [
    (is_a_row, "a model instance that would be stale on replay", "pass its primary key"),
    (_has("filter", "all", "count"), "a query", "pass a list of primary keys or of plain values"),
    (_is(Awaitable), "whose work has not been done", "await it, in an async action"),
    (_is(io.IOBase), "an open file", "pass its contents or its path"),
    (_has("raise_for_status"), "an HTTP response", "pass its json(), or the parts that you need"),
    (_is(AsyncIterator), "which can be read only once", "collect its items in a list"),
    (_is(Iterator), "which can be read only once", "pass list(...) of it"),
    (_is(BaseException), "an error", "raise it, or pass str(...) of it"),
    (_is_code, "which is code", "pass a name for it, and look that up"),
    *(
        (_has(name), "with several values for a key", f"pass a dict of each key's {name}()")
        for name in ("getlist", "getall")
    ),
    (_has("tolist"), "an array", "pass its tolist()"),
    (_has("to_dict"), "an object of a library", "pass its to_dict(), or give it an sk.converter"),
    *(
        (applies, "which only works in this process", "keep it inside the action that uses it")
        for applies in (_is(socket.socket), _has("acquire", "release"), _has("__enter__", "close"))
    ),
]
