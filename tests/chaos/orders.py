"""What the customers will do, drawn from a seed."""

from typing import NamedTuple

from tests.chaos.troubles import BUG, LOST_REPLY

_TROUBLED = 0.15
_LOST_REPLIES = tuple((step, LOST_REPLY) for step in ("charge", "ship", "refund"))
# A cancel of a run that a bug has blocked is a decision to refund it, so only orders that nobody
# cancels meet a bug once they have been shipped.
_BUGS = (("charge", BUG), ("refund", BUG))
_LATE_BUGS = (("ship", BUG), ("workflow", BUG))


class Kind(NamedTuple):
    share: int
    has_timer: bool
    follow_up: str | None
    endings: tuple[str, ...]
    # Each is where it strikes, and what it is.
    troubles: tuple[tuple[str, str], ...] = _LOST_REPLIES + _BUGS

    @property
    def is_neglected(self):
        """Whether it always meets a bug, which nobody fixes."""
        return "BLOCKED" in self.endings


KINDS = {
    "timed": Kind(43, True, None, ("COMPLETED",), _LOST_REPLIES + _BUGS + _LATE_BUGS),
    "approved": Kind(25, False, "approve", ("COMPLETED",), _LOST_REPLIES + _BUGS + _LATE_BUGS),
    "out of stock": Kind(10, True, None, ("FAILED",)),
    "withdrawn": Kind(10, False, "cancel", ("CANCELLED",)),
    # The cancel races the timer and the shipment.
    "regretted": Kind(10, True, "cancel", ("COMPLETED", "CANCELLED")),
    "neglected": Kind(1, True, None, ("BLOCKED",), (("ship", BUG),)),
    # Unless the cancel comes before the charge, nobody knows whether there is one to refund.
    "neglected and withdrawn": Kind(
        1, False, "cancel", ("BLOCKED", "CANCELLED"), (("charge", BUG),)
    ),
}


class Order(NamedTuple):
    id: str
    kind: str
    pause: float | None = None
    follow_up_after: float = 0
    trouble: tuple[str, str] | None = None


def draw(rng, count):
    kinds = rng.choices(list(KINDS), [kind.share for kind in KINDS.values()], k=count)
    return [
        Order(
            f"order-{number}",
            kind,
            rng.uniform(0.2, 1) if KINDS[kind].has_timer else None,
            rng.uniform(0, 2),
            _trouble(rng, KINDS[kind]),
        )
        for number, kind in enumerate(kinds)
    ]


def _trouble(rng, kind):
    return rng.choice(kind.troubles) if kind.is_neglected or rng.random() < _TROUBLED else None
