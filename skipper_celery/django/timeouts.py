"""This module keeps Skipper's calls from hanging when one of Django's connections goes silent."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from typing import Any

from skipper_celery.django.pool import own_pool
from skipper_engine.store import ServerConnections, Watchdog, in_time

_SERVERS = ("postgresql", "mysql")
_watchdogs: dict[str, Watchdog] = {}


def watching(wrapper: Any, **options: bool) -> AbstractContextManager[Any]:
    """Watch a call on the wrapper's connection, if it has one."""
    if wrapper.vendor not in _SERVERS or wrapper.connection is None:
        return nullcontext()
    if wrapper.alias not in _watchdogs:
        connections = own_pool(wrapper).connections
        assert isinstance(connections, ServerConnections)
        _watchdogs[wrapper.alias] = connections.watchdog
    return _watchdogs[wrapper.alias].watching(wrapper.connection, **options)


def connect(wrapper: Any) -> None:
    """Have Django check its connection or make one, as before a query, but within a deadline."""

    def bounded(make: Callable[..., Any], parameters: Any) -> Any:
        return in_time(partial(make, parameters))

    is_a_server = wrapper.vendor in _SERVERS
    limit = _wrapped(wrapper, "get_new_connection", bounded) if is_a_server else nullcontext()
    with limit, watching(wrapper):
        wrapper.cursor().close()


@contextmanager
def watching_the_end(wrapper: Any) -> Iterator[None]:
    """Watch the commit or rollback of an atomic(), but not the users' callbacks that follow."""

    def watched(end: Callable[[], None]) -> None:
        with watching(wrapper):
            end()

    with _wrapped(wrapper, "commit", watched), _wrapped(wrapper, "rollback", watched):
        yield


@contextmanager
def _wrapped(wrapper: Any, method: str, around: Callable[..., Any]) -> Iterator[None]:
    """Wrap a method of this thread's wrapper alone, and only for the length of the block."""
    own = vars(wrapper).get(method)
    setattr(wrapper, method, partial(around, getattr(wrapper, method)))
    try:
        yield
    finally:
        if own is None:
            delattr(wrapper, method)
        else:
            setattr(wrapper, method, own)
