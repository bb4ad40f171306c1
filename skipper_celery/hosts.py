"""Whom a handle talks to: the open test harness, or else the newest Skipper."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Protocol

from skipper_celery.frameworks import Framework
from skipper_engine import context
from skipper_engine.errors import ConfigurationError
from skipper_engine.runtime.seams import Engine

if TYPE_CHECKING:
    from skipper_celery.skipper import Skipper


class Host(Protocol):
    @property
    def engine(self) -> Engine: ...

    @property
    def framework(self) -> Framework: ...

    def wait_for(self, done: Callable[[], bool], timeout: int | None) -> bool: ...


newest: "Skipper | None" = None
harnesses: list[Host] = []
# Django puts its own here when it loads the app.
framework = Framework()


def current(preferred: Host | None = None) -> Host:
    host = harnesses[-1] if harnesses else preferred or newest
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
