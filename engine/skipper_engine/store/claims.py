"""The statement that leases due runs, and what it is given."""

from typing import NamedTuple

import sqlalchemy as sa

from skipper_engine.status import Status
from skipper_engine.store.lock_waits import WithinAMoment
from skipper_engine.store.schema import runs

_IS_AT_REST = ~runs.c.leased & (runs.c.lost == 0)
_LOST = runs.c.lost + sa.case((runs.c.leased, 1), else_=0)

# A lease is taken over only once a sweeper has armed its safety net, which gives an owner that
# was merely locked out of the row a moment to renew it.
MAY_BE_CLAIMED = sa.and_(
    # Plus zero, or a planner that thinks nothing is due would search the index of due runs.
    runs.c.due_at + sa.literal_column("0") <= sa.bindparam("_now"),
    ~runs.c.leased | runs.c.sent_at.is_not(None),
    sa.bindparam("_most_lost", type_=sa.Integer) >= _LOST,
)
# It lacks the condition that says which runs.
CLAIM = (
    runs.update()
    .where(MAY_BE_CLAIMED, WithinAMoment())
    # In order, because MySQL's assignments see the ones to their left.
    .ordered_values(
        (runs.c.heeded, runs.c.heeded | (_IS_AT_REST & runs.c.cancel.is_not(None))),
        (runs.c.lost, _LOST),
        (runs.c.leased, True),
        (runs.c.epoch, runs.c.epoch + 1),
        (runs.c.due_at, sa.bindparam("_until")),
        (runs.c.claimed_at, sa.bindparam("_now")),
        (runs.c.sent_at, None),
        (
            runs.c.status,
            sa.case(
                (runs.c.status == Status.BLOCKED.value, runs.c.status),
                (runs.c.status == Status.COMPENSATING.value, runs.c.status),
                else_=Status.RUNNING.value,
            ),
        ),
    )
)


class Claim(NamedTuple):
    """One request for a lease."""

    id: str
    now: int
    until: int
    most_lost: int

    @property
    def terms(self) -> dict[str, int]:
        return {"_now": self.now, "_until": self.until, "_most_lost": self.most_lost}
