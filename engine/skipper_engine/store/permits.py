"""Takes and gives back the permits of one run, as a part of its fenced write.

A run asks for its permits in one fixed order, and keeps those that it has while it waits for the
next. So limits can't deadlock each other, and no waiter is overtaken for ever.

A rate counts a start only once the run has all its permits and is about to begin. A permit that was
granted before an outage therefore can't add to a burst after it.
"""

from typing import Any

import sqlalchemy as sa

from skipper_engine.clock import SECOND
from skipper_engine.store import deadlocks
from skipper_engine.store.bucket import Bucket, PermitState, digest
from skipper_engine.store.buckets import SET_STATE, THIS_PERMIT, LockedBuckets
from skipper_engine.store.dialects import Dialect
from skipper_engine.store.permit_requests import (
    Holding,
    Need,
    PermitAnswer,
    PermitChange,
    PermitRequest,
)
from skipper_engine.store.rows import Run, WakeUp
from skipper_engine.store.schema import THIS_RUN, permits, runs

_OWN = sa.select(*permits.c["kind", "bucket", "state"]).where(permits.c.uid == sa.bindparam("uid"))
_DELETE = permits.delete().where(THIS_PERMIT)
_BEQUEATH = permits.update().where(
    permits.c.uid == sa.bindparam("_uid"), permits.c.kind == Holding.ATTEMPT.value
)
_LAST_ROUND = sa.select(sa.func.max(permits.c.place)).where(
    permits.c.share == sa.bindparam("share"), permits.c.tier == sa.bindparam("tier")
)
_UPDATE_RUN = runs.update().where(THIS_RUN)
# A start is counted as this part of a window late, so that it surely falls before that instant.
_SLACK, _MOST_SLACK = 30, SECOND

Slot = tuple[int, bytes]


class Permits:
    """One run's permits during one write. The run's row is locked already."""

    def __init__(
        self,
        connection: sa.Connection,
        dialect: Dialect,
        namespace: str,
        run: Run,
        change: PermitChange,
    ) -> None:
        self._connection, self._namespace = connection, namespace
        self._run, self._change = run, change
        self._locked = LockedBuckets(connection, dialect, namespace, change.timing, run.id)
        self._answer = PermitAnswer()
        # By kind and bucket. A permit that is granted on arrival is stored only if it stays.
        self._states: dict[Slot, PermitState] = {}
        self._unstored: dict[Slot, dict[str, Any]] = {}

    def apply(self) -> tuple[PermitAnswer, list[WakeUp]]:
        change, request, answer = self._change, self._change.request, self._answer
        if change.heir:
            heir = {"_uid": self._run.uid, "id": change.heir[0], "uid": change.heir[1]}
            self._connection.execute(_BEQUEATH, heir)
        needs = self._lock()
        for kind, id in list(self._states):
            if kind & change.returns or (request and kind == request.kind and id not in needs):
                self._move((kind, id), None)
        if request:
            self._ask(request, needs)
        for row in self._unstored.values():
            row["state"] = self._states[row["kind"], row["bucket"]].value
        if self._unstored:
            self._connection.execute(permits.insert(), list(self._unstored.values()))
        self._locked.finish()
        self._conclude(needs)
        return answer, self._locked.woken

    def _lock(self) -> dict[bytes, Need]:
        change, request = self._change, self._change.request
        wanted = request.needs if request else ()
        needs = {digest(self._namespace, need.name, need.key): need for need in wanted}
        kinds = change.returns | (request.kind if request else 0)
        ids = [id for kind, id in self._read_own(kinds) if kind & kinds]
        self._locked.lock(ids, needs)
        if ids:  # others may have granted some before the lock
            self._states = {s: v for s, v in self._read_own(kinds).items() if s[0] & kinds}
        return needs

    def _read_own(self, kinds: int) -> dict[Slot, PermitState]:
        if not self._run.permits & kinds:
            return {}
        rows = self._connection.execute(_OWN, {"uid": self._run.uid})
        return {(kind, id): PermitState(state) for kind, id, state in rows}

    def _ask(self, request: PermitRequest, needs: dict[bytes, Need]) -> None:
        locked = self._locked

        def order(id: bytes) -> tuple[bool, int, str]:
            need = needs[id]
            return need.key is None, locked.limits[need.name].precedence, need.name

        ids = sorted(needs, key=order)
        for number, id in enumerate(ids):
            if not self._obtain(request, locked.by_id[id], needs[id]):
                self._answer.lacks = needs[id]
                for later in ids[number + 1 :]:
                    self._move((request.kind, later), None)
                return
        self._start(request, [locked.by_id[id] for id in ids])

    def _obtain(self, request: PermitRequest, bucket: Bucket, need: Need) -> bool:
        slot, horizon = (request.kind.value, bucket.id), self._locked.horizon
        is_repeated = bucket.uncount_start(request.unused.get(bucket.id, -1))
        if self._states.get(slot) is PermitState.USED:  # as after a crash: the start counts anew
            self._move(slot, PermitState.GRANTED)
            if bucket.room(horizon) < 0:
                self._move(slot, PermitState.WAITING)
        elif slot not in self._states:
            has_room = (is_repeated or not bucket.waiting) and bucket.room(horizon) > 0
            self._arrive(request, bucket, need, has_room)
        if self._states[slot] is PermitState.GRANTED and (bucket.next_start() or 0) > horizon:
            self._move(slot, PermitState.WAITING)  # the rate was lowered since
        if self._states[slot] is PermitState.WAITING:
            if row := self._unstored.pop(slot, None):
                self._connection.execute(permits.insert(), {**row, "state": 0})
            self._locked.grant(bucket)
            if slot in self._locked.own_grants:
                self._states[slot] = PermitState.GRANTED
        return self._states[slot] is PermitState.GRANTED

    def _arrive(self, request: PermitRequest, bucket: Bucket, need: Need, has_room: bool) -> None:
        run, slot, share = self._run, (request.kind.value, bucket.id), None
        tier, place = -(run.priority or 0), run.created_at if request.kind is Holding.RUN else 0
        if need.share is not None:
            share, last = digest(bucket.id, need.share), None
            if bucket.waiting:
                last = self._connection.scalar(_LAST_ROUND, {"share": share, "tier": tier})
            place = bucket.next_round(tier, last)
        elif request.kind is Holding.ATTEMPT:
            place = bucket.next_round(tier, None)
        row = {"uid": run.uid, "kind": slot[0], "bucket": bucket.id, "id": run.id}
        row |= {"tier": tier, "place": place, "arrival": bucket.arrive(), "share": share}
        self._unstored[slot] = {**row, "above": request.above}
        self._move(slot, PermitState.GRANTED if has_room else PermitState.WAITING)

    def _start(self, request: PermitRequest, buckets: list[Bucket]) -> None:
        locked, answer = self._locked, self._answer
        begins = max(locked.now, *(bucket.next_start() or 0 for bucket in buckets), 0)
        slacks = []
        for bucket in buckets:
            if bucket.rule.rate:
                usual = min(bucket.rule.per // _SLACK, _MOST_SLACK)
                slacks.append(max(request.slack, usual if self._change.timing.lead else 0))
                answer.counted[bucket.id] = bucket.count_start(begins + slacks[-1])
            stays = PermitState.USED if bucket.rule.concurrency else None
            self._move((request.kind.value, bucket.id), stays)
        if slacks:
            answer.not_before = locked.latest_local(begins)
            # The last third is for the action to reach its provider.
            answer.not_after = locked.earliest_local(begins + min(slacks) * 2 // 3)

    def _move(self, slot: Slot, new: PermitState | None) -> None:
        old = self._states.pop(slot, None)
        if old is None and new is None:
            return
        self._locked.by_id[slot[1]].move(self._run.id, old, new)
        key = {"_uid": self._run.uid, "_kind": int(slot[0]), "_bucket": slot[1]}
        if new is not None:
            self._states[slot] = new
            if slot not in self._unstored:
                self._connection.execute(SET_STATE, {**key, "state": new.value})
        elif not self._unstored.pop(slot, None):
            self._connection.execute(_DELETE, key)

    def _conclude(self, needs: dict[bytes, Need]) -> None:
        run, change, answer, locked = self._run, self._change, self._answer, self._locked
        request = change.request
        touched = change.returns | (request.kind if request else 0)
        touched |= Holding.ATTEMPT if change.heir else 0
        answer.holding = run.permits & ~int(touched)
        for kind, _ in self._states:
            answer.holding |= int(kind)
        if request and request.kind is Holding.RUN and not answer.lacks:
            answer.holding |= Holding.ADMITTED.value
        if answer.holding != run.permits:
            key = {"_namespace": self._namespace, "_id": run.id}
            self._connection.execute(_UPDATE_RUN, {**key, "permits": answer.holding})
        answer.outdated = locked.outdated
        answer.behind = [id for id, bucket in locked.by_id.items() if bucket.state.unwoken]
        if request and answer.lacks:
            bucket = next(locked.by_id[id] for id, need in needs.items() if need is answer.lacks)
            if (request.kind, bucket.id) in locked.own_grants:  # it was more than a batch back
                answer.ask_at = locked.latest_local(locked.now)
            elif bucket.state.timed == run.id and bucket.state.timer is not None:
                answer.ask_at = locked.latest_local(bucket.state.timer)
            elif request.above and bucket.places <= 0:
                answer.is_deadlocked = deadlocks.is_stuck(self._connection, self._namespace, bucket)
