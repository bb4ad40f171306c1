"""Which faults a seed has, and how often."""

from skipper_engine.clock import SECOND
from tests.simulation.scheduler import BEGINNING

CALM = BEGINNING + 12 * SECOND

# The chance at each opportunity.
RATES = {
    "lost messages": 0.2,
    "repeated messages": 0.2,
    "reordered messages": 0.2,
    "broker flushes": 0.03,
    "emptied caches": 0.05,
    "crashes": 0.012,
    "freezes": 0.012,
    "interruptions": 0.01,
    "skewed clocks": 0.5,
    "refused statements": 0.03,
    "lost replies": 0.06,
    "slow statements": 0.02,
    "failed attempts": 0.2,
    "outages of the provider": 0.04,
    "lost replies of the provider": 0.15,
    "bugs before an effect": 0.04,
    "bugs after an effect": 0.08,
    "bugs after a shipment": 0.3,
    "cancels during a shipment": 0.2,
    "charges cut short": 0.12,
    "shipments cut short": 0.25,
    "slow actions": 0.1,
    "actions that kill five workers": 0.008,
}


class Faults:
    def __init__(self, world):
        self._world = world
        # With every kind in every seed, the violent ones would hide the subtle ones.
        self._rates = {k: rate * world.random.choice((0, 0, 1, 1, 2)) for k, rate in RATES.items()}

    @property
    def are_over(self):
        return self._world.scheduler.now >= CALM

    def strike(self, kind):
        if self.are_over or self._world.random.random() >= self._rates[kind]:
            return False
        self._world.count(kind)
        return True
