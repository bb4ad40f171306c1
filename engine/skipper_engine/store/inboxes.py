"""Sends signals and cancels to a run. Senders take the run's row lock, which gives their order."""

from collections.abc import Callable, Collection
from functools import cache
from typing import Any

import sqlalchemy as sa

from skipper_engine import limits
from skipper_engine.errors import ConfigurationError, LimitExceeded, RunFinished, RunNotFound
from skipper_engine.status import FINAL, Status
from skipper_engine.store import audit, placeholders
from skipper_engine.store.compiled import Compiled
from skipper_engine.store.database import Database, Joined, T, Work
from skipper_engine.store.dialects import Dialect
from skipper_engine.store.queries import Queries, head_of
from skipper_engine.store.rows import (
    EARLY,
    EARLY_WORKFLOW,
    Delivery,
    InboxMessage,
    WakeUp,
    rerun_ids,
    rerun_uid,
)
from skipper_engine.store.schema import THIS_RUN, inbox, runs

_LOCK = (
    sa.select(*runs.c["id", "uid", "workflow", "queue", "status", "ending", "cancel"])
    .add_columns(*runs.c["leased", "due_at", "sent_at", "inbox", "applied", "stalls", "priority"])
    .add_columns(sa.case((runs.c.status == EARLY, runs.c.start)).label("start"), runs.c.rerun)
    .add_columns(head_of(runs.c.start).label("first_head"), head_of(runs.c.history).label("head"))
    .where(THIS_RUN)
    .with_for_update()
)
_UPDATE = runs.update().where(THIS_RUN)
_ADVANCE = Compiled(runs, _UPDATE.values)
_TOUCH = _UPDATE.values(inbox=runs.c.inbox)
_THIS_INBOX = inbox.c.uid == sa.bindparam("uid")
_ONCE = sa.select(inbox.c.seq).where(_THIS_INBOX, inbox.c.once == sa.bindparam("once"))
_ONCE_LATEST = _ONCE.with_for_update(read=True)  # a caller's snapshot may be older than the key
_WITHDRAW = inbox.update().where(
    inbox.c.uid == sa.bindparam("_uid"),
    inbox.c.seq == sa.bindparam("_seq"),
    inbox.c.outcome.is_(None),
)
_COUNT_WITHDRAWAL = _UPDATE.values(withdrawn=runs.c.withdrawn + 1)
_ANSWERED = sa.select(inbox.c.seq).where(
    _THIS_INBOX, inbox.c.seq > sa.bindparam("after"), inbox.c.outcome.is_not(None)
)
_TIMES = (
    sa.select(*inbox.c["seq", "sent_at"])
    .where(_THIS_INBOX, inbox.c.seq > sa.bindparam("after"))
    .order_by(inbox.c.seq)
)
_READ = (
    sa.select(*(inbox.c[name] for name in InboxMessage._fields))
    .where(_THIS_INBOX, inbox.c.seq > sa.bindparam("after"))
    .order_by(inbox.c.seq)
    .limit(sa.bindparam("most", type_=sa.Integer))
)


@cache
def _insert(dialect: Dialect) -> Compiled:
    return Compiled(inbox, dialect.insert_new(inbox).values)


class Inboxes(Queries[Database | Joined]):
    """The operations on the runs' inboxes, where signals and events wait to be applied."""

    def read(
        self, uid: bytes, after: int, most: int, names: Collection[str] | None = None
    ) -> list[InboxMessage]:
        query = _READ if names is None else _READ.where(inbox.c.name.in_(names))
        values = {"uid": uid, "after": after, "most": most}
        return [self._decrypted(uid, InboxMessage(*row)) for row in self._all(query, values)]

    def times(self, uid: bytes, after: int) -> dict[int, int]:
        """Gives when each later signal was sent, by its number, in their order."""
        return dict(self._all(_TIMES, {"uid": uid, "after": after}))

    def signal(
        self,
        id: str,
        workflow: str,
        name: str,
        body: bytes,
        once: str | None,
        now: int,
        interjects: bool = False,
        expires_at: int | None = None,
    ) -> Delivery:
        """Add a signal. For a `once` key seen before, give that first delivery instead.

        One that `interjects` also wakes a run that is backing off. One that has `expires_at` may
        also go to a placeholder. A run that has been rerun passes it on to its rerun.
        """

        def work(connection: sa.Connection) -> Delivery:
            named = self._lock(connection, id, workflow, expires_at is not None)
            run = self._last_rerun(connection, named)  # which has its `once` keys too
            key = {"uid": run.uid, "once": once}
            # Read first: on MySQL, an insert that meets its duplicate locks other runs' keys too.
            if once and (first := connection.scalar(_ONCE, key)):
                return Delivery(run.id, run.uid, first, None)
            refusal = _refusal(run)
            message = {"uid": run.uid, "seq": run.inbox + 1, "name": name, "once": once}
            if not refusal:
                row = {**message, "sent_at": now, "body": self._encrypt(run, "body", body)}
                row |= {"expires_at": expires_at} if run.status == EARLY else {}
                if _insert(self._database.dialect).execute(connection, row):
                    wakes = run.status in (Status.WAITING, interjects and Status.RETRYING)
                    wake_up = self._advance(connection, run, now, wakes)
                    sent = InboxMessage(run.inbox + 1, name, now, body, None)
                    return Delivery(run.id, run.uid, sent.seq, wake_up, sent.mark)
            first = once and connection.scalar(_ONCE_LATEST, key)
            if not first:
                raise refusal or RunNotFound(f"The inbox of run {id!r} is damaged.")
            return Delivery(run.id, run.uid, first, None)

        return self._transaction(id, work)

    def withdraw(self, id: str, uid: bytes, seq: int, outcome: bytes, now: int) -> bool:
        """Give a signal that outcome, unless the run has ended or has saved that it took it."""

        def work(connection: sa.Connection) -> bool:
            run = self._lock(connection, id, None, may_be_early=True)
            if run.uid != uid or run.status in FINAL or seq <= run.applied:
                return False
            # Its key is free again, or sending it once more would do nothing.
            stored = self._encrypt(run, "outcome", outcome)
            values = {"_uid": uid, "_seq": seq, "outcome": stored, "once": None}
            if is_withdrawn := connection.execute(_WITHDRAW, values).rowcount == 1:
                # A run that backs off may be blocked by this very signal.
                due = {"due_at": now, "sent_at": None} if run.stalls and not run.leased else {}
                connection.execute(_COUNT_WITHDRAWAL, self._key(id) | due)
            return is_withdrawn

        return self._transaction(id, work)

    def answered(self, uid: bytes, after: int) -> list[int]:
        """Gives the numbers of the later signals that have an outcome."""
        return [seq for (seq,) in self._all(_ANSWERED, {"uid": uid, "after": after})]

    def cancel(
        self,
        id: str,
        workflow: str | None,
        revise: Callable[[int, bytes | None, str | None], bytes | None],
        now: int,
        signed: bytes | None = None,
    ) -> WakeUp | None:
        """Store the request that `revise` makes of its number, an earlier one and the ending."""

        def work(connection: sa.Connection) -> WakeUp | None:
            run = self._last_rerun(connection, self._lock(connection, id, workflow))
            if run.status in FINAL:
                raise RunFinished(f"Run {run.id!r} has already ended as {run.status}.")
            earlier = self._cipher.decrypt(run.uid, "cancel", run.cancel)
            if not (notice := revise(run.inbox + 1, earlier, run.ending)):
                return None
            stored = self._encrypt(run, "cancel", notice)
            if signed:
                audit.add(connection, self._cipher, {run.uid: signed})
            return self._advance(connection, run, now, wakes=True, cancel=stored)

        return self._transaction(id, work)

    def _transaction(self, id: str, work: Work[T]) -> T:
        if self._database.expects_held_rows:
            self.refuse_if_held(id)
        return self._database.transaction(work)

    def _lock(
        self, connection: sa.Connection, id: str, workflow: str | None, may_be_early: bool = False
    ) -> sa.Row[Any]:
        key = self._key(id)
        if self._database.in_callers_hands and not self._database.dialect.has_row_locks:
            connection.execute(_TOUCH, key)  # the caller may not hold the write lock yet
        run = connection.execute(_LOCK, key).first()
        if run is None or (run.status == EARLY and not may_be_early):
            raise not_found(id, workflow, None)
        found = run.workflow
        if run.status == EARLY:
            found = placeholders.awaited_workflow(self._cipher.decrypt(run.uid, "start", run.start))
        if workflow not in (None, found):
            raise not_found(id, workflow, found)
        return run

    def _last_rerun(self, connection: sa.Connection, run: sa.Row[Any]) -> sa.Row[Any]:
        """Locks the run's reruns, and gives the last of them, or else the run itself."""
        for id in rerun_ids(run.uid, run.rerun):
            found = connection.execute(_LOCK, self._key(id)).first()
            if found and found.uid == rerun_uid(run.uid):
                return self._last_rerun(connection, found)
        return run

    def _encrypt(self, run: sa.Row[Any], column: str, plain: bytes) -> bytes:
        """Refuses to write in plain text, or with a key that the run's workers may not have."""
        if not (self._cipher.opens(run.first_head) and self._cipher.opens(run.head)):
            raise ConfigurationError(
                f"Run {run.id!r} is encrypted with a key that this process lacks, so nothing was "
                "sent. Give its Skipper the same encryption_keys as the others have."
            )
        return self._cipher.encrypt(run.uid, column, plain)

    def _advance(
        self, connection: sa.Connection, run: sa.Row[Any], now: int, wakes: bool, **columns: Any
    ) -> WakeUp | None:
        """Raises the inbox counter. An owner sees that at its next write, and needs no wake-up."""
        due_at = now if run.due_at is None else min(run.due_at, now)
        wakes = wakes and not run.leased and (due_at != run.due_at or run.sent_at is None)
        if wakes:
            columns |= {"due_at": due_at, "sent_at": now}
        columns["inbox"] = run.inbox + 1
        _ADVANCE.execute(connection, columns, _namespace=self._namespace, _id=run.id)
        return WakeUp.of(run, due_at) if wakes else None


def _refusal(run: sa.Row[Any]) -> Exception | None:
    if run.status in FINAL:
        return RunFinished(f"Run {run.id!r} has already ended as {run.status}.")
    if run.inbox - run.applied >= limits.UNAPPLIED_SIGNALS:
        return LimitExceeded(
            f"Run {run.id!r} has {limits.UNAPPLIED_SIGNALS:,} signals that it has not applied, "
            "which is the limit. Send this one again once it has caught up."
        )
    return None


def not_found(id: str, wanted: str | None, found: str | None) -> RunNotFound:
    if found and found != EARLY_WORKFLOW:
        return RunNotFound(f"Run {id!r} is a {found}, not a {wanted}.")
    return RunNotFound(f"There is no run with the id {id!r}. Was it started, and committed?")
