"""Finds a limit whose holders all wait for runs below them, which in turn wait for the limit.

The order of permits can't prevent this, because a run takes its own before it starts any child.
"""

from collections.abc import Iterator

import sqlalchemy as sa

from skipper_engine.store import limit_rules
from skipper_engine.store.bucket import PermitState
from skipper_engine.store.permit_requests import Holding
from skipper_engine.store.schema import buckets, permits

_WAITS = permits.c.state == PermitState.WAITING.value


def is_stuck(connection: sa.Connection, namespace: str, bucket: bytes) -> bool:
    """Whether it is full, and all who hold it are waiting for a bucket that is stuck in turn."""
    return _Search(connection, namespace).is_stuck(bucket)


class _Search:
    """A walk from a bucket to its holders, and on to the buckets that those are waiting for."""

    def __init__(self, connection: sa.Connection, namespace: str) -> None:
        self._connection, self._namespace = connection, namespace
        # A bucket that is met again while it is being looked at closes a circle.
        self._known: dict[bytes, bool] = {}

    def is_stuck(self, id: bytes) -> bool:
        if id not in self._known:
            self._known[id] = True
            self._known[id] = any(self._are_held_up(id, states) for states in self._filling(id))
        return self._known[id]

    def _filling(self, id: bytes) -> Iterator[list[int]]:
        """Gives the states of permits that leave no room, however much time passes."""
        query = sa.select(*buckets.c["name", "granted", "used"]).filter_by(id=id)
        name, granted, used = self._connection.execute(query).one()
        rule = limit_rules.read(self._connection, self._namespace, [name])[name].rule
        if rule.concurrency and granted + used >= rule.concurrency:
            yield [PermitState.GRANTED.value, PermitState.USED.value]
        if rule.rate and granted >= rule.rate:
            yield [PermitState.GRANTED.value]

    def _are_held_up(self, bucket: bytes, states: list[int]) -> bool:
        holders = sa.select(*permits.c["uid", "kind"]).filter_by(bucket=bucket)
        found = self._connection.execute(holders.where(permits.c.state.in_(states))).all()
        return all(self._is_held_up(uid, kind) for uid, kind in found)

    def _is_held_up(self, uid: bytes, kind: int) -> bool:
        """Whether this holder, or a run below it, waits for a bucket that is stuck."""
        waited_for = sa.select(permits.c.bucket).where(_WAITS).distinct()
        if any(map(self.is_stuck, self._all(waited_for.filter_by(uid=uid, kind=kind)))):
            return True
        if kind != Holding.RUN:
            return False
        if any(map(self.is_stuck, self._all(waited_for.filter_by(above=uid)))):
            return True
        below = sa.select(permits.c.uid).filter_by(above=uid, state=PermitState.USED.value)
        children = self._all(below.filter_by(kind=Holding.RUN.value).distinct())
        return any(self._is_held_up(child, Holding.RUN) for child in children)

    def _all(self, query: sa.Executable) -> list[bytes]:
        return list(self._connection.scalars(query))
