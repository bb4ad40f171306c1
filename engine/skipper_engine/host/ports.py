"""The ports through which the engine wakes workers, keeps its leases, and is interrupted."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any, Protocol

from skipper_engine.store.rows import WakeUp


class Waker:
    """Carries the wake-ups of runs that are due. It may lose them all, as this one does."""

    @property
    def runs_here(self) -> bool:
        """Whether a caller that waits does the workers' job itself."""
        return True

    @property
    def lead(self) -> int:
        """About how long a wake-up takes. A run that is to start on time is woken this early."""
        return 0

    def queue_for(self, workflow: str) -> str | None:
        """The queue that the host's own routing gives the workflow, if it has a say."""
        return None

    def takes(self, due_at: int) -> bool:
        """Whether a wake-up for that instant would be sent now, and not left to the sweeper."""
        return False

    def wake(self, runs: Sequence[WakeUp]) -> None:
        """Send these, after the commit that made them due. It never raises or takes long."""


class Interrupts:
    """Tells the host's time limits and shutdowns from the errors of users' code."""

    @contextmanager
    def watching(self, inline: bool) -> Iterator[None]:
        """Surrounds each turn."""
        yield

    def caused(self, error: BaseException) -> bool:
        return False

    def struck(self) -> bool:
        """The host may have raised something in workflow code, which may have caught it."""
        return False

    def pressing(self) -> bool:
        """The host wants its thread back at the next clean point."""
        return False


class LeaseKeeper(Protocol):
    """Renews the leases of a process in the background. `turn.Heartbeat` is the real one."""

    @property
    def has_room(self) -> bool: ...

    def renewing(self, lease: Any) -> AbstractContextManager[None]: ...

    def spawn(self, name: str, work: Callable[[], None]) -> None: ...

    def in_background(self, lease: Any, unsaved: Any, save: Callable[[Any, Any], None]) -> bool: ...
