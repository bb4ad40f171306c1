"""Locks buckets, gives their room to waiters, and wakes those.

A transaction locks its own runs first, then buckets in the order of their ids. It locks a waiter's
run only if that is free at once. So no two can deadlock, and no app's transaction holds up a limit.

Whoever changes a bucket also serves its waiters, so nobody polls. When only time is lacking, the
first waiter's own timer is set for it. The sweeper backs that timer, and any wake-up left undone.
"""

from collections.abc import Collection, Mapping
from typing import Any

import sqlalchemy as sa

from skipper_engine.clock import SECOND, after
from skipper_engine.store import limit_rules
from skipper_engine.store.bucket import Bucket, BucketState, PermitState
from skipper_engine.store.database import Database
from skipper_engine.store.dialects import Dialect
from skipper_engine.store.limit_rules import StoredLimit
from skipper_engine.store.lock_waits import impatient
from skipper_engine.store.permit_requests import Holding, Need, Timing
from skipper_engine.store.queries import Queries
from skipper_engine.store.rows import LIMITED, WakeUp
from skipper_engine.store.schema import THESE_RUNS, THIS_RUN, buckets, permits, runs

BATCH = 100
# An unused bucket is kept for this long, since it is likely to be used again.
_IDLE = 60 * SECOND
# A waiter that could not be woken, because its row was locked, is tried again this soon.
_WHILE_LOCKED = SECOND // 2

_ROWS = sa.select(*buckets.c["id", "name", "waiting", "granted", "used", "state"])
_THIS = buckets.c.id == sa.bindparam("_id")
_LOCK = _ROWS.where(_THIS).with_for_update()
_LOCK_DUE = (
    _ROWS.where(buckets.c.namespace == sa.bindparam("_namespace"))
    .where(buckets.c.due_at <= sa.bindparam("now"))
    .order_by(buckets.c.due_at)
    .limit(BATCH)
    .with_for_update(skip_locked=True)
)
_SAVE, _DELETE = buckets.update().where(_THIS), buckets.delete().where(_THIS)
_FIRST_WAITERS = (
    sa.select(*permits.c["uid", "kind", "id", "tier", "place", "share"])
    .where(permits.c.bucket == sa.bindparam("bucket"))
    .where(permits.c.state == sa.literal_column(str(PermitState.WAITING.value)))
    .order_by(*permits.c["tier", "place", "arrival"])
    .limit(sa.bindparam("most", type_=sa.Integer))
)
THIS_PERMIT = sa.and_(*(permits.c[c] == sa.bindparam(f"_{c}") for c in ("uid", "kind", "bucket")))
SET_STATE = permits.update().where(THIS_PERMIT)
_RUNS = sa.select(
    *runs.c["id", "queue", "workflow", "priority", "leased", "due_at", "sent_at"],
    *runs.c["action", "reports", "permits"],
).where(THESE_RUNS)
_LOCK_FREE_RUNS = _RUNS.with_for_update(skip_locked=True)
_UPDATE_RUN = runs.update().where(THIS_RUN)


class LockedBuckets:
    """The buckets that one transaction has locked."""

    def __init__(
        self,
        connection: sa.Connection,
        dialect: Dialect,
        namespace: str,
        timing: Timing,
        own_id: str | None = None,
    ) -> None:
        """`own_id` is that of the run whose write this is, which needs no waking."""
        self._connection, self._dialect, self._namespace = connection, dialect, namespace
        self._timing, self._own_id = timing, own_id
        self.by_id: dict[bytes, Bucket] = {}
        self.limits: dict[str, StoredLimit] = {}
        self.outdated: list[Need] = []
        self.woken: list[WakeUp] = []
        # The kind and the bucket of each permit that has been granted to the own run.
        self.own_grants: set[tuple[int, bytes]] = set()

    def lock(self, ids: Collection[bytes], needs: Mapping[bytes, Need]) -> None:
        """Lock these, and those of the needs, which are made if they are missing."""
        for id in sorted({*ids, *needs}):
            row = self._connection.execute(_LOCK, {"_id": id}).first()
            while row is None and (need := needs.get(id)):
                new = {"id": id, "namespace": self._namespace, "name": need.name, "label": need.key}
                counts = {"waiting": 0, "granted": 0, "used": 0}
                self._connection.execute(self._dialect.insert_to_lock(buckets), new | counts)
                row = self._connection.execute(_LOCK, {"_id": id}).first()
            if row is not None:
                self._add(row)
        self._read_rules(needs)

    def lock_due(self) -> None:
        due = {"_namespace": self._namespace, "now": self._timing.clock.now()}
        for row in self._connection.execute(_LOCK_DUE, due).all():
            self._add(row)
        self._read_rules({})

    @property
    def horizon(self) -> int:
        """A waiter whose start is this near is woken now, so as to be there in time."""
        return self.now + self._timing.lead

    def local(self, shared: int) -> int:
        """Converts an instant from the shared clock to this process's."""
        return after(self._local_now, shared - self.now)

    def steady_span(self, first: int, last: int) -> tuple[int, int]:
        """Converts a span from the shared clock to this process's steady one.

        Reading the shared clock took time, so the span is narrowed to what is sure to be inside it.
        """
        return first - self.now + self._read_until, last - self.now + self._read_from

    def grant(self, bucket: Bucket) -> None:
        """Give what room there is to the first waiters."""
        most = min(bucket.room(self.horizon), bucket.waiting, BATCH)
        if most <= 0:
            return
        first = self._first_waiters(bucket, most)
        rows = [{"_uid": p.uid, "_kind": p.kind, "_bucket": bucket.id} for p in first]
        self._connection.execute(
            SET_STATE, [r | {"state": PermitState.GRANTED.value} for r in rows]
        )
        for permit in first:
            bucket.move(permit.id, PermitState.WAITING, PermitState.GRANTED)
            if permit.share:
                bucket.note_round(permit.tier, permit.place)
            if permit.id == self._own_id:
                self.own_grants.add((permit.kind, bucket.id))
        others = [permit.id for permit in first if permit.id != self._own_id]
        bucket.note_unwoken([*bucket.state.unwoken, *others])

    def finish(self, deletes_unused: bool = False) -> None:
        """Serve the waiters of every bucket, and save it."""
        now, timers = self._timing.clock.now(), dict[str, int]()
        for bucket in self.by_id.values():
            self.grant(bucket)
            timers |= self._set_timer(bucket)
        granted = {id: now for bucket in self.by_id.values() for id in bucket.state.unwoken}
        missed = self._wake(timers | granted, now)
        saved, deleted = [], []
        for bucket in self.by_id.values():
            bucket.note_unwoken([id for id in bucket.state.unwoken if id in missed])
            if deletes_unused and not (any(bucket.counts) or bucket.state.starts):
                deleted.append({"_id": bucket.id})
                continue
            counts = dict(zip(("waiting", "granted", "used"), bucket.counts, strict=True))
            due_at, state = self._due_at(bucket, now), bucket.state.seal()
            saved.append({"_id": bucket.id, "due_at": due_at, "state": state, **counts})
        for statement, rows in ((_SAVE, saved), (_DELETE, deleted)):
            if rows:
                self._connection.execute(statement, rows)

    def _add(self, row: sa.Row[Any]) -> None:
        state = BucketState.read(row.state) if row.state else BucketState()
        self.by_id[row.id] = Bucket(row.id, row.name, [row.waiting, row.granted, row.used], state)

    def _read_rules(self, needs: Mapping[bytes, Need]) -> None:
        connection, clock = self._connection, self._timing.clock
        names = {bucket.name for bucket in self.by_id.values()}
        self.limits = limit_rules.read(connection, self._namespace, names) if names else {}
        if new := {n.name: n.rule for n in needs.values() if n.name not in self.limits}:
            for name, rule in sorted(new.items()):
                limit_rules.add(connection, self._dialect, self._namespace, name, rule)
            self.limits = limit_rules.read(connection, self._namespace, names)
        for id, bucket in self.by_id.items():
            limit, need = self.limits[bucket.name], needs.get(id)
            bucket.set_rule(limit.rule)
            if need and limit.declared.yields_to(need.rule.pack(), clock.now()):
                bucket.set_rule(limit.with_override(need.rule))
                self.outdated.append(need)
        self._read_from, self.now = clock.steady(), clock.now()
        if any(bucket.rule.rate for bucket in self.by_id.values()):
            self.now = clock.shared_now(lambda: self._dialect.now(connection))
        self._read_until, self._local_now = clock.steady(), clock.now()
        for bucket in self.by_id.values():
            bucket.forget_old_starts(self.now)

    def _first_waiters(self, bucket: Bucket, most: int) -> list[sa.Row[Any]]:
        return list(self._connection.execute(_FIRST_WAITERS, {"bucket": bucket.id, "most": most}))

    def _set_timer(self, bucket: Bucket) -> dict[str, int]:
        """Gives the waiter whose timer is newly to be set, with its time."""
        at = None
        if bucket.waiting and bucket.places > 0:
            at = bucket.next_start(bucket.counts[PermitState.GRANTED])
        if at is None or at <= self.horizon:
            bucket.set_timer(None, None)
        elif at - self._timing.lead != bucket.state.timer:
            at, id = at - self._timing.lead, self._first_waiters(bucket, 1)[0].id
            bucket.set_timer(at, id)
            return {} if id == self._own_id else {id: self.local(at)}
        return {}

    def _due_at(self, bucket: Bucket, now: int) -> int | None:
        if bucket.waiting and bucket.room(self.horizon) > 0:
            return now
        if bucket.state.unwoken:
            return now + _WHILE_LOCKED
        if bucket.state.timer is not None:
            return self.local(bucket.state.timer)
        if any(bucket.counts):
            return None
        last = bucket.state.starts[-1][0] + bucket.rule.per if bucket.state.starts else self.now
        return after(self.local(last), _IDLE)

    def _wake(self, times: dict[str, int], now: int) -> set[str]:
        """Make these runs due by then. Gives those whose rows are locked."""
        if not times:
            return set()
        here = {"_namespace": self._namespace}
        rows = self._connection.execute(_LOCK_FREE_RUNS, {**here, "_ids": list(times)}).all()
        news, due = [], []
        for run in (row for row in rows if row.permits & (Holding.ATTEMPT | Holding.RUN)):
            at = times[run.id]
            if run.leased:  # so its park is refused, and it asks again
                news.append({**here, "_id": run.id, "reports": run.reports + 1})
            elif run.action == LIMITED and (run.due_at is None or at < run.due_at):
                sent_at = now if self._timing.takes(at) else None
                due.append({**here, "_id": run.id, "due_at": at, "sent_at": sent_at})
                self.woken += [WakeUp.of(run, at)] if sent_at else []
        for changes in filter(None, (news, due)):
            self._connection.execute(_UPDATE_RUN, changes)
        missed = list(times.keys() - {run.id for run in rows})
        found = self._connection.execute(_RUNS, {**here, "_ids": missed}) if missed else ()
        return {run.id for run in found}


class Buckets(Queries[Database]):
    """The operations on buckets that are no part of a run's write."""

    def serve(
        self, timing: Timing, ids: Collection[bytes] | None = None
    ) -> tuple[int, list[WakeUp]]:
        """Serve these buckets, or a batch of those that are due.

        Gives their number, and the wake-ups to send.
        """

        def work(connection: sa.Connection) -> tuple[int, list[WakeUp]]:
            locked = LockedBuckets(connection, self._database.dialect, self._namespace, timing)
            locked.lock_due() if ids is None else locked.lock(ids, {})
            locked.finish(deletes_unused=ids is None)
            return len(locked.by_id), locked.woken

        with impatient():
            return self._database.transaction(work)
