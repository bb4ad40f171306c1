"""Whom a handle talks to: the open test harness, or else the one Skipper that can be meant."""

import gc
import os
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, NamedTuple, Protocol

from celery import current_task

from skipper_celery.frameworks import Framework
from skipper_celery.worker import bursts
from skipper_engine import context
from skipper_engine.errors import ConfigurationError
from skipper_engine.runtime.seams import Engine
from skipper_engine.store.store import Store

if TYPE_CHECKING:
    import sqlalchemy

    from skipper_celery.skipper import Skipper


class Host(Protocol):
    @property
    def engine(self) -> Engine: ...

    @property
    def framework(self) -> Framework: ...

    def wait_for(self, done: Callable[[], bool], timeout: int | None) -> bool: ...


class Peers:
    """The Skippers of a process. One that the app has dropped, as tests do, doesn't count."""

    def __init__(self) -> None:
        self._members: list[weakref.ref[Skipper]] = []
        self.default: Skipper | None = None

    def add(self, skipper: "Skipper") -> None:
        others = [other for other in self.living() if other is not skipper]
        self._members = [*map(weakref.ref, (*others, skipper))]

    def living(self) -> list["Skipper"]:
        """The oldest comes first."""
        return [skipper for member in self._members if (skipper := member())]


class _Choice(NamedTuple):
    skipper: "Skipper"
    # The app chose it with `as_current`. Otherwise it is the one that executes this run.
    by_name: bool


# The default Skipper if one was set, and else the latest.
newest: "Skipper | None" = None
harnesses: list[Host] = []
# Django puts its own here when it loads the app.
framework = Framework()
_choice: ContextVar[_Choice | None] = ContextVar("skipper_choice", default=None)


def add(skipper: "Skipper", as_default: bool = False) -> None:
    global newest
    peers = skipper.peers = newest.peers if newest else Peers()
    peers.add(skipper)
    if as_default:
        peers.default = skipper
    newest = peers.default or skipper


@contextmanager
def choosing(skipper: "Skipper", by_name: bool) -> Iterator[None]:
    token = _choice.set(_Choice(skipper, by_name))
    try:
        yield
    finally:
        _choice.reset(token)


def named() -> "Skipper | None":
    """The Skipper of the open `as_current` block, which a handle that is made there keeps."""
    choice = _choice.get()
    return choice.skipper if choice and choice.by_name else None


def skipper() -> "Skipper | None":
    """The Skipper that the calling code means. It raises if that would take a guess."""
    if not harnesses and _places():
        # One may have been dropped. It and its app refer to each other, so it takes a collection.
        bursts.wait_until_sent()
        gc.collect()
        if places := _places():
            raise ConfigurationError(
                f"This process has Skippers that keep their runs apart: {'; '.join(places)}. Say "
                "which is meant: make the call inside `with skipper.as_current():`, or call "
                "skipper.set_default() once."
            )
    return next(reversed(_candidates()), None)


def nearest() -> Host:
    """A host for what doesn't depend on the database, so that any of the candidates will do."""
    return current(next(reversed(_candidates()), None))


def _candidates() -> list["Skipper"]:
    if choice := _choice.get():
        return [choice.skipper]
    if newest is None:
        return []
    living = newest.peers.living()
    if len(living) == 1:
        return living
    is_in_a_task = current_task and not current_task.request.called_directly
    of_the_task = getattr(current_task.app, "skipper", None) if is_in_a_task else None
    if in_use := [one for one in living if one is of_the_task or one.framework.is_current()]:
        return in_use
    if newest.peers.default:
        return [newest]
    return [one for one in living if one is newest or not _replaces(newest, one)]


def current_test() -> str | None:
    """The test that pytest is running, without the phase."""
    return os.environ.get("PYTEST_CURRENT_TEST", "").rpartition(" ")[0] or None


def _replaces(later: "Skipper", earlier: "Skipper") -> bool:
    """Whether a test has called the app's factory again, though something holds the old app."""
    is_a_later_test = later.made_in not in (None, earlier.made_in)
    is_same_app = later.app.main == earlier.app.main
    return (is_a_later_test and is_same_app) or later.framework.replaces(earlier.framework)


def _places() -> list[str]:
    """Where the candidates keep their runs, if that is in more than one place."""
    candidates = _candidates()
    if len(candidates) < 2:
        return []
    found: list[tuple[str, Store]] = []
    for one in candidates:
        try:
            store = one.engine.store
        except ConfigurationError:
            continue  # it has no database, and so no runs
        if not any(_is_same(store, other) for _, other in found):
            found.append((one.app.main, store))
    return [_describe(*place) for place in found] if len(found) > 1 else []


def _is_same(one: Store, other: Store) -> bool:
    return one.namespace == other.namespace and is_on(one, other.database.engine)


def is_on(store: Store, engine: "sqlalchemy.Engine") -> bool:
    """Whether `engine` is certain to reach the store's tables."""
    ours = store.database.engine
    return ours.pool is engine.pool or store.database.dialect.is_same(ours.url, engine.url)


def _describe(app: str, store: Store) -> str:
    # The rest of the URL may hold credentials.
    url = store.database.engine.url
    where = "/".join(filter(None, (url.host, url.database))) or "memory"
    return f"that of the app {app!r} uses {where}, in the namespace {store.namespace!r}"


def current(preferred: Host | None = None) -> Host:
    host = harnesses[-1] if harnesses else preferred or skipper()
    if host is None:
        raise ConfigurationError(
            "This process has no Skipper. Import the module that calls sk.Skipper(app) first, "
            "or in a test use skipper_celery.testing.Harness."
        )
    return host


def poll_pause(waited: float) -> float:
    """A tenth of the time so far: quick runs are seen quickly, and slow ones cost little."""
    return min(max(waited / 10, 0.002), 0.25)


def new_run_id() -> str:
    here = context.current()
    if harnesses and here.run_id is None:
        return harnesses[-1].engine.clock.new_run_id()
    return here.new_run_id()
