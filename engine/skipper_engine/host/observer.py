"""What the engine tells its host as it works. Replay tells it nothing."""

from contextlib import AbstractContextManager, nullcontext

from skipper_engine.host.action_context import InAction
from skipper_engine.store.rows import InboxMessage, Run

_NOTHING = nullcontext()


class Observer:
    """Hears of starts, turns, attempts, signals and timers. This one ignores them all."""

    def starting(self, workflow: str, id: str) -> str | None:
        """Gives the trace that the new run is to carry."""
        return None

    def trace(self) -> str | None:
        """The caller's place in its trace, for a signal to carry."""
        return None

    def turn(self, run: Run) -> AbstractContextManager[None]:
        """Surrounds a turn. `run` is kept up to date with what is committed."""
        return _NOTHING

    def attempt(self, run: Run, inside: InAction) -> AbstractContextManager[None]:
        return _NOTHING

    def retrying(self, run: Run, action: str) -> None:
        pass

    def spawned(self, run: Run) -> None:
        pass

    def emitted(self, run: Run) -> None:
        """An item is on its way to a stream. After a crash it may be one that is there already."""

    def withdrawn(self, workflow: str) -> None:
        pass

    def limited(self, run: Run, limit: str) -> None:
        """The run has begun to wait for that limit."""

    def ticked(self, workflow: str, started: int, skipped: int) -> None:
        pass

    def received(self, message: InboxMessage) -> None:
        pass

    def timer_fired(self, run: Run, lateness: int) -> None:
        pass
