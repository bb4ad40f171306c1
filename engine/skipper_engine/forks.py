"""Keeps locks and connections sound across fork(), which Celery and gunicorn call at any time."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Protocol
from weakref import WeakSet

_PATIENCE_SECONDS = 2
# Well beyond the longest wait for a SQLite lock.
_FIRM_PATIENCE_SECONDS = 120


class Forkable(Protocol):
    """An object with threads or connections, which `watch` tells of each fork."""

    def before_fork(self) -> None:
        return  # few have anything to do

    def after_fork(self) -> None:
        """Runs in the child, which lacks its parent's threads and must not share its sockets."""


_watchers: WeakSet[Forkable] = WeakSet()
# A child keeps its parent's connections here: closing one would close it for both.
inherited: list[object] = []
_gate = threading.Condition()
# For each piece of work in progress, whether it holds forks off firmly.
_working: list[bool] = []


def watch(watcher: Forkable) -> None:
    _watchers.add(watcher)


@contextmanager
def held_off(*, firmly: bool = False) -> Iterator[None]:
    """Delays forks during a background thread's work, whose locks the child would inherit.

    A fork soon stops waiting for work that is stuck on a socket, which the child won't use. Work
    on SQLite must be held `firmly`: a child that inherits its connection can corrupt the file.
    """
    gate, working = _gate, _working
    with gate:
        working.append(firmly)
    try:
        yield
    finally:
        with gate:
            working.remove(firmly)
            gate.notify_all()


def _before() -> None:
    _gate.acquire()
    _gate.wait_for(lambda: not _working, _PATIENCE_SECONDS)
    _gate.wait_for(lambda: not any(_working), _FIRM_PATIENCE_SECONDS)
    for watcher in list(_watchers):
        watcher.before_fork()


def _in_parent() -> None:
    _gate.release()


def _in_child() -> None:
    global _gate, _working
    _gate, _working = threading.Condition(), []
    for watcher in list(_watchers):
        watcher.after_fork()


if hasattr(os, "register_at_fork"):  # Windows has no fork
    os.register_at_fork(before=_before, after_in_parent=_in_parent, after_in_child=_in_child)
