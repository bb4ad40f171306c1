"""This module finds the host that a handle talks to: the open test harness, or else a Skipper."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import TYPE_CHECKING, NamedTuple, Protocol
from weakref import WeakSet

from celery import Celery, current_task

from skipper_celery.frameworks import Framework
from skipper_celery.settings import Settings
from skipper_engine import context
from skipper_engine.client import Watcher
from skipper_engine.codec import guard_secrets
from skipper_engine.errors import ConfigurationError
from skipper_engine.host import Engine
from skipper_engine.store import Store

if TYPE_CHECKING:
    import sqlalchemy

_NO_DEFAULT_HERE = (
    ". The default doesn't apply, because this thread may be working for an action of another "
    "Skipper. In an action, give the thread its context with contextvars.copy_context().run."
)


class Host(Protocol):
    """A host gives handles an engine, and a way to wait. It is a Skipper or a test harness."""

    @property
    def engine(self) -> Engine: ...

    @property
    def framework(self) -> Framework: ...

    @property
    def watcher(self) -> Watcher | None:
        """The watcher polls for all who wait. It is None where each must poll, or run the work."""

    def wait_for(self, done: Callable[[], bool], timeout: int | None) -> bool: ...


class Peer(Host, Protocol):
    """A peer is a Skipper, as the layers below that class see it."""

    app: Celery
    peers: "Peers"

    @property
    def settings(self) -> Settings: ...


class Peers:
    """This group holds the Skippers of a process, and what decides which of them a call means."""

    def __init__(self) -> None:
        self.all: WeakSet[Peer] = WeakSet()
        # Those that a call may mean if nothing says which, the oldest first. They are held
        # strongly, so that the answer never depends on when garbage is collected.
        self.rivals: list[Peer] = []
        self.default: Peer | None = None
        # It has an item for each turn that is under way, in any thread.
        self.in_turns: list[Peer] = []


class _Choice(NamedTuple):
    skipper: Peer
    # The app chose it with `as_current`. Otherwise it is the one that executes this run.
    by_name: bool


newest: Peer | None = None
harnesses: list[Host] = []
# Django puts its own here when it loads the app.
framework = Framework()
_choice: ContextVar[_Choice | None] = ContextVar("skipper_choice", default=None)
_destination: ContextVar[Host | None] = ContextVar("skipper_destination", default=None)


def use_framework(loaded: Framework) -> None:
    """Make `loaded` the framework of every Skipper that has no Flask app."""
    global framework
    framework = loaded


def current_peers() -> Peers:
    """Return the group that a new Skipper joins."""
    return newest.peers if newest else Peers()


def add(skipper: Peer) -> None:
    """Count a Skipper among its `peers`, as the newest."""
    global newest
    peers = skipper.peers
    peers.all.add(skipper)
    if peers.default is None:
        others = (one for one in peers.rivals if one is not skipper)
        kept = (one for one in others if not skipper.framework.replaces(one.framework))
        peers.rivals = [*kept, skipper]
    newest = skipper


def set_default(skipper: Peer) -> None:
    skipper.peers.default, skipper.peers.rivals = skipper, []


@contextmanager
def in_a_turn(skipper: Peer) -> Iterator[None]:
    (in_turns := skipper.peers.in_turns).append(skipper)
    try:
        with choosing(skipper, by_name=False):
            yield
    finally:
        in_turns.remove(skipper)


@contextmanager
def choosing(skipper: Peer, by_name: bool) -> Iterator[None]:
    token = _choice.set(_Choice(skipper, by_name))
    try:
        yield
    finally:
        _choice.reset(token)


@contextmanager
def storing_in(host: Host | None) -> Iterator[None]:
    """Have the values that are encoded in this block judged by that host's keys."""
    token = _destination.set(host)
    try:
        yield
    finally:
        _destination.reset(token)


def _are_secrets_safe() -> bool:
    if harnesses:
        return True
    if host := _destination.get():
        return bool(host.engine.store.cipher)
    return all(one.settings.encryption_keys for one in _candidates())


guard_secrets(_are_secrets_safe)


def named() -> Peer | None:
    """Return the Skipper of the open `as_current` block. A handle made there keeps it."""
    choice = _choice.get()
    return choice.skipper if choice and choice.by_name else None


def skipper() -> Peer | None:
    """Return the Skipper that the calling code means, or raise if that would take a guess."""
    candidates = _candidates()
    if len(candidates) > 1 and not harnesses:
        _check_one_place(candidates)
    return candidates[-1] if candidates else None


def likeliest() -> Peer | None:
    """Return the likeliest Skipper, for a caller to which any of the candidates will do."""
    candidates = _candidates()
    return candidates[-1] if candidates else None


def _candidates() -> list[Peer]:
    """Return the Skippers that the calling code may mean, with the likeliest last."""
    if choice := _choice.get():
        return [choice.skipper]
    if newest is None:
        return []
    peers = newest.peers
    if len(peers.all) == 1:
        return [newest]
    is_in_a_task = current_task and not current_task.request.called_directly
    of_the_task = getattr(current_task.app, "skipper", None) if is_in_a_task else None
    if in_use := [one for one in peers.all if one is of_the_task or one.framework.is_current()]:
        return in_use
    if peers.default is None:
        return peers.rivals
    if threading.current_thread() is threading.main_thread():
        return [peers.default]
    # A thread inherits no context, so this one may be working for an action of another Skipper.
    return [*{*peers.in_turns} - {peers.default}, peers.default]


def _check_one_place(candidates: list[Peer]) -> None:
    """Raises unless all the candidates keep their runs in the same place."""
    stores: dict[Peer, Store] = {}
    for one in candidates:
        with suppress(ConfigurationError):  # it has no database, and so no runs
            stores[one] = one.engine.store
    places: dict[Peer, Store] = {}
    for one, store in reversed(stores.items()):
        if not any(_is_same(store, other) for other in places.values()):
            places[one] = store
    peers = candidates[-1].peers
    if len(places) > 1:
        apart = "; ".join(_describe(one.app.main, places[one]) for one in reversed(places))
        raise ConfigurationError(
            f"This process has Skippers that keep their runs apart: {apart}. Say which is meant: "
            "make the call inside `with skipper.as_current():`"
            + (_NO_DEFAULT_HERE if peers.default else ", or call skipper.set_default().")
        )
    if candidates is peers.rivals:
        # The latest stands for the others, which a test's app factory would otherwise pile up.
        peers.rivals = [one for one in candidates if one in places or one not in stores]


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


def nearest() -> Host:
    """Return a host for work that doesn't depend on which database it has."""
    return current(likeliest())


def current(preferred: Host | None = None) -> Host:
    """Return the open harness, or else `preferred`, or else the Skipper that is meant."""
    host = harnesses[-1] if harnesses else preferred or skipper()
    if host is None:
        raise ConfigurationError(
            "This process has no Skipper. Import the module that calls sk.Skipper(app) first, "
            "or in a test use skipper_celery.testing.Harness."
        )
    return host


def new_run_id() -> str:
    here = context.current()
    if harnesses and here.run_id is None:
        return harnesses[-1].engine.clock.new_run_id()
    return here.new_run_id()
