"""Finds a limit whose holders all wait for runs below them, which in turn wait for the limit.

The order of permits can't prevent this, because a run takes its own before it starts any child.
"""

import sqlalchemy as sa

from skipper_engine.store import limit_rules
from skipper_engine.store.bucket import Bucket, PermitState
from skipper_engine.store.permit_requests import Holding
from skipper_engine.store.schema import buckets, permits

_WAITS = permits.c.state == PermitState.WAITING.value


def is_stuck(connection: sa.Connection, namespace: str, bucket: Bucket) -> bool:
    """Whether none who hold this full bucket can end before another of its permits is free."""
    return _Search(connection, namespace).has_stuck_holders(bucket.id)


class _Search:
    def __init__(self, connection: sa.Connection, namespace: str) -> None:
        self._connection, self._namespace = connection, namespace
        # A bucket that is met again while it is being looked at closes a circle.
        self._known: dict[bytes, bool] = {}

    def has_stuck_holders(self, bucket: bytes) -> bool:
        self._known[bucket] = True
        holders = sa.select(*permits.c["uid", "kind"]).where(permits.c.bucket == bucket)
        holders = holders.where(permits.c.state > PermitState.WAITING.value)
        found = self._connection.execute(holders).all()
        self._known[bucket] = all(self._is_held_up(uid, kind) for uid, kind in found)
        return self._known[bucket]

    def _is_held_up(self, uid: bytes, kind: int) -> bool:
        waited_for = sa.select(permits.c.bucket).where(_WAITS).distinct()
        if any(map(self._is_stuck, self._all(waited_for.filter_by(uid=uid, kind=kind)))):
            return True
        if kind != Holding.RUN:
            return False
        if any(map(self._is_stuck, self._all(waited_for.filter_by(above=uid)))):
            return True
        below = sa.select(permits.c.uid).filter_by(above=uid, state=PermitState.USED.value)
        children = self._all(below.filter_by(kind=Holding.RUN.value).distinct())
        return any(self._is_held_up(child, Holding.RUN) for child in children)

    def _is_stuck(self, id: bytes) -> bool:
        if id in self._known:
            return self._known[id]
        query = sa.select(buckets.c.name, buckets.c.granted + buckets.c.used).filter_by(id=id)
        name, held = self._connection.execute(query).one()
        most = limit_rules.read(self._connection, self._namespace, [name])[name].rule.concurrency
        return most is not None and held >= most and self.has_stuck_holders(id)

    def _all(self, query: sa.Executable) -> list[bytes]:
        return list(self._connection.scalars(query))
