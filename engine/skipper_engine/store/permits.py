"""Takes and gives back the permits of one run, as a part of its fenced write.

A run asks for its permits in one fixed order, and keeps those that it has while it waits for the
next. So limits can't deadlock each other, and no waiter is overtaken for ever.

A rate counts a start only once the run has all its permits and is about to begin. A permit that was
granted before an outage therefore can't add to a burst after it.
"""

from dataclasses import replace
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
# A start is counted as late by a thirtieth of the window, so the real one surely comes no later.
_SLACK, _MOST_SLACK = 30, SECOND
_LOOK_AGAIN = 600 * SECOND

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
        # By kind and bucket. A permit that is granted on arrival is stored only if it stays.
        self._states: dict[Slot, PermitState] = {}
        self._unstored: dict[Slot, dict[str, Any]] = {}

    def apply(self) -> tuple[PermitAnswer, list[WakeUp]]:
        change, request, locked = self._change, self._change.request, self._locked
        if change.heir:
            heir = {"_uid": self._run.uid, "id": change.heir[0], "uid": change.heir[1]}
            self._connection.execute(_BEQUEATH, heir)
        needs = self._lock()
        for kind, id in list(self._states):
            if kind & change.returns or (request and kind == request.kind and id not in needs):
                self._move((kind, id), None)
        answer = self._ask(request, needs) if request else PermitAnswer()
        for row in self._unstored.values():
            row["state"] = self._states[row["kind"], row["bucket"]].value
        if self._unstored:
            self._connection.execute(permits.insert(), list(self._unstored.values()))
        locked.finish()
        if request and answer.lacks:
            answer = self._in_line(request, answer.lacks)
        holding = self._save_holding(is_admitted=answer.lacks is None)
        behind = [id for id, bucket in locked.by_id.items() if bucket.state.unwoken]
        answer = replace(answer, holding=holding, outdated=locked.outdated, behind=behind)
        return answer, locked.woken

    def _lock(self) -> dict[bytes, Need]:
        change, request = self._change, self._change.request
        wanted = request.needs if request else ()
        needs = {self._bucket_of(need): need for need in wanted}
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

    def _ask(self, request: PermitRequest, needs: dict[bytes, Need]) -> PermitAnswer:
        locked = self._locked

        def order(id: bytes) -> tuple[bool, bool, int, str, bytes]:
            need = needs[id]
            # Those that may take days to get come first, so that nothing is kept meanwhile.
            is_brief = not (need.covers_runs and need.rule.concurrency)
            return is_brief, need.key is None, locked.limits[need.name].precedence, need.name, id

        ids = sorted(needs, key=order)
        for number, id in enumerate(ids):
            if not self._obtain(request, locked.by_id[id], needs[id]):
                for later in ids[number + 1 :]:
                    self._move((request.kind, later), None)
                return PermitAnswer(lacks=needs[id])
        return self._start(request, [locked.by_id[id] for id in ids])

    def _obtain(self, request: PermitRequest, bucket: Bucket, need: Need) -> bool:
        """Take a permit of the bucket, or else a place in its line. True if it has the permit."""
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
                waiting = {**row, "state": PermitState.WAITING.value}
                self._connection.execute(permits.insert(), waiting)
            self._locked.grant(bucket)
            if slot in self._locked.own_grants:
                self._states[slot] = PermitState.GRANTED
        return self._states[slot] is PermitState.GRANTED

    def _arrive(self, request: PermitRequest, bucket: Bucket, need: Need, has_room: bool) -> None:
        run, slot, share = self._run, (request.kind.value, bucket.id), None
        tier, place = -(run.priority or 0), run.created_at
        if need.share is not None:
            share, last = digest(bucket.id, need.share), None
            if bucket.waiting:
                last = self._connection.scalar(_LAST_ROUND, {"share": share, "tier": tier})
            place = bucket.next_round(tier, last)
        elif request.kind is Holding.ATTEMPT:
            place = self._locked.now
        row = {"uid": run.uid, "kind": slot[0], "bucket": bucket.id, "id": run.id}
        row |= {"tier": tier, "place": place, "arrival": bucket.arrive(), "share": share}
        self._unstored[slot] = {**row, "above": request.above}
        self._move(slot, PermitState.GRANTED if has_room else PermitState.WAITING)

    def _start(self, request: PermitRequest, buckets: list[Bucket]) -> PermitAnswer:
        """Use the granted permits. A rate counts the start, and a concurrency keeps its permit."""
        locked, counted = self._locked, dict[bytes, int]()
        begins = max(locked.now, *(bucket.next_start() or 0 for bucket in buckets), 0)
        slacks = []
        for bucket in buckets:
            if bucket.rule.rate:
                usual = min(bucket.rule.per // _SLACK, _MOST_SLACK)
                slacks.append(max(request.slack, usual if self._change.timing.lead else 0))
                counted[bucket.id] = bucket.count_start(begins + slacks[-1])
            stays = PermitState.USED if bucket.rule.concurrency else None
            self._move((request.kind.value, bucket.id), stays)
        if not slacks:
            return PermitAnswer()
        # The last third is for the action to reach its provider.
        first, last = locked.steady_span(begins, begins + min(slacks) * 2 // 3)
        return PermitAnswer(not_before=first, not_after=last, counted=counted)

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

    def _save_holding(self, is_admitted: bool) -> int:
        run, change, request = self._run, self._change, self._change.request
        touched = change.returns | (Holding.ATTEMPT if change.heir else 0)
        is_for_the_run = request is not None and request.kind is Holding.RUN
        if request:
            touched |= request.kind | (Holding.ADMITTED if is_for_the_run else 0)
        holding = run.permits & ~int(touched)
        for kind, _ in self._states:
            holding |= int(kind)
        if is_for_the_run and is_admitted:
            holding |= Holding.ADMITTED.value
        if holding != run.permits:
            key = {"_namespace": self._namespace, "_id": run.id}
            self._connection.execute(_UPDATE_RUN, {**key, "permits": holding})
        return holding

    def _in_line(self, request: PermitRequest, need: Need) -> PermitAnswer:
        """The answer for a run that has to wait, which says when it is to ask again."""
        locked = self._locked
        bucket = locked.by_id[self._bucket_of(need)]
        if (request.kind, bucket.id) in locked.own_grants:  # `finish` granted it, in a later batch
            return PermitAnswer(lacks=need, ask_at=locked.local(locked.now))
        if bucket.state.timed == self._run.id and bucket.state.timer is not None:
            return PermitAnswer(lacks=need, ask_at=locked.local(bucket.state.timer))
        if not (request.above and need.covers_runs):
            return PermitAnswer(lacks=need)
        # Others may yet close a deadlock around it, as when the limit is lowered.
        is_stuck = deadlocks.is_stuck(self._connection, self._namespace, bucket.id)
        ask_at = locked.local(locked.now + _LOOK_AGAIN)
        return PermitAnswer(lacks=need, ask_at=ask_at, is_deadlocked=is_stuck)

    def _bucket_of(self, need: Need) -> bytes:
        return digest(self._namespace, need.name, need.key)
