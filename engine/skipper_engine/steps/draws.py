"""Counts the random values that a run's code draws, and says which run's uid seeds each."""

from skipper_engine.history.lineage import Lineage
from skipper_engine.runs.keys import Generation
from skipper_engine.store.rows import Run


class Draws:
    """A rerun draws what the earlier run did for the steps that it keeps, and then new values."""

    def __init__(self, run: Run, lineage: Lineage | None) -> None:
        self.own = Generation(run.uid, run.generation)
        self._origins = lineage.every_origin if lineage else ()
        # By kind and scope: how many there have been, and how many with recorded steps ahead.
        self.made: dict[str, int] = {}
        self.replayed: dict[str, int] = {}

    def next(self, kind: str, scope: str, is_replayed: bool) -> tuple[Generation, int]:
        """Gives the seed and the ordinal of a new value."""
        name = f"{kind} {scope}"
        ordinal = self.made[name] = self.made.get(name, 0) + 1
        if is_replayed and self._origins:
            self.replayed[name] = ordinal
        for origin in self._origins:
            if origin.draws is None or ordinal <= origin.draws.get(name, 0):
                return self.own._replace(uid=origin.uid), ordinal
        return self.own, ordinal
