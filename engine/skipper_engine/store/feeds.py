"""Writes and reads a run's feed: the items of its stream, and its actions' progress.

Items are numbered under the lock of the feed's row, so no reader sees one before an earlier one.
That lock is taken last, after any on a run.
"""

from collections.abc import Collection, Mapping, Sequence
from itertools import groupby
from typing import Any

import sqlalchemy as sa

from skipper_engine.batching import batches
from skipper_engine.store.cipher import Cipher
from skipper_engine.store.database import Database
from skipper_engine.store.dialects import Dialect
from skipper_engine.store.queries import Queries
from skipper_engine.store.rows import Emitted, Item, Output, Pulse, Run
from skipper_engine.store.schema import THESE_RUNS, THIS_RUN, attempts, feeds, items, runs

_AT_ONCE = 500
# SQLite refuses an expression of a thousand parts.
_RANGES_AT_ONCE = 100

_THIS_FEED = feeds.c.uid == sa.bindparam("_uid")
_LOCK = sa.select(feeds.c.length).where(_THIS_FEED).with_for_update()
_UPDATE = feeds.update().where(_THIS_FEED)
_THIS_CALLER = sa.and_(
    attempts.c.uid == sa.bindparam("_uid"), attempts.c.caller == sa.bindparam("_caller")
)
_ATTEMPTS = sa.select(*attempts.c["attempt", "token", "emitted", "reported"]).where(_THIS_CALLER)
_UPDATE_ATTEMPT = attempts.update().where(
    _THIS_CALLER, attempts.c.attempt == sa.bindparam("_attempt")
)
_LAST_PROGRESS = (
    sa.select(attempts.c.progress)
    .where(_THIS_CALLER, attempts.c.progress.is_not(None))
    .order_by(attempts.c.attempt.desc())
    .limit(1)
)
_ORIGINS = sa.select(items.c.origin).where(
    items.c.uid == sa.bindparam("_uid"), items.c.origin.in_(sa.bindparam("origins", expanding=True))
)
_OWNED = sa.select(runs.c.cancel).where(
    THIS_RUN, runs.c.uid == sa.bindparam("_uid"), runs.c.epoch == sa.bindparam("_epoch")
)
_LENGTH = sa.select(feeds.c.length).where(feeds.c.uid == runs.c.uid).scalar_subquery()
_PULSES = sa.select(*runs.c[Pulse._fields[:-1]], sa.func.coalesce(_LENGTH, 0)).where(THESE_RUNS)


class Feeds(Queries[Database]):
    """The operations of an action that is under way, and of those who follow a run."""

    def report(self, run: Run, output: Output | None) -> tuple[bool, bytes | None]:
        """Store the output unless the lease is lost. Gives whether it is held, and any cancel."""
        fence = {**self._key(run.id), "_uid": run.uid, "_epoch": run.epoch}

        def work(connection: sa.Connection) -> tuple[bool, bytes | None]:
            # Locked first, so that a new owner's items can only come after these.
            dialect, cipher = self._database.dialect, self._cipher
            feed = Feed(connection, dialect, cipher, output.uid) if output else None
            owned = connection.execute(_OWNED, fence).first()
            if owned and feed and output:
                feed.append([output])
            cancel: bytes | None = owned.cancel if owned else None
            return owned is not None, cipher.decrypt(run.uid, "cancel", cancel)

        return self._database.transaction(work) if output else self._database.statement(work)

    def last_progress(self, uid: bytes, caller: bytes) -> bytes | None:
        found = self._all(_LAST_PROGRESS, {"_uid": uid, "_caller": caller})
        return next((self._cipher.decrypt(uid, "progress", one) for (one,) in found), None)

    def pulses(self, ids: Collection[str]) -> dict[str, Pulse]:
        wanted = map(self._keys, batches([*ids], _AT_ONCE))
        return {row.id: Pulse._make(row) for batch in wanted for row in self._all(_PULSES, batch)}

    def items(self, wanted: Mapping[bytes, range]) -> dict[bytes, list[Item]]:
        """Gives the items with those numbers, by the uids of their runs."""
        found: dict[bytes, list[Item]] = {uid: [] for uid in wanted}
        query = sa.select(items.c.uid, *items.c[Item._fields]).order_by(*items.c["uid", "number"])
        for some in batches([*wanted.items()], _RANGES_AT_ONCE):
            ranges = ((items.c.uid == u) & items.c.number.between(n[0], n[-1]) for u, n in some)
            for uid, *item in self._all(query.where(sa.or_(*ranges))):
                found[uid].append(self._decrypted(uid, Item(*item)))
        return found


class Feed:
    """One run's feed, locked for the rest of a transaction."""

    def __init__(
        self, connection: sa.Connection, dialect: Dialect, cipher: Cipher, uid: bytes
    ) -> None:
        self._connection, self._cipher, self._uid = connection, cipher, uid
        length = connection.scalar(_LOCK, {"_uid": uid})
        if length is None:
            connection.execute(dialect.insert_new(feeds), {"uid": uid, "length": 0})
            length = connection.execute(_LOCK, {"_uid": uid}).scalar_one()
        self._length: int = length
        self._changes: dict[str, Any] = {}

    def append(self, entries: Sequence[Emitted | Output]) -> None:
        for _, group in groupby(entries, type):
            alike = list(group)
            for some in batches([one for one in alike if isinstance(one, Emitted)], _AT_ONCE):
                self._add_emitted(some)
            for output in (one for one in alike if isinstance(one, Output)):
                self._add_output(output)
        if self._changes:
            self._connection.execute(_UPDATE, {"_uid": self._uid, **self._changes})

    def _add_emitted(self, emitted: Sequence[Emitted]) -> None:
        origins = [one.origin for one in emitted]
        known = set(self._connection.scalars(_ORIGINS, {"_uid": self._uid, "origins": origins}))
        self._insert([one._asdict() for one in emitted if one.origin not in known])

    def _add_output(self, output: Output) -> None:
        key = {"_uid": self._uid, "_caller": output.caller}
        earlier = self._connection.execute(_ATTEMPTS, key).all()
        own = next((row for row in earlier if row.token == output.token), None)
        attempt = own.attempt if own else max([output.attempt, *(r.attempt + 1 for r in earlier)])
        emitted, reported = (own.emitted, own.reported) if own else (0, 0)
        values: dict[str, Any] = {"emitted": max(emitted, output.emitted), "reported": reported}
        if output.reported > reported:
            progress = self._cipher.encrypt(self._uid, "progress", output.progress)
            values |= {"reported": output.reported, "progress": progress}
            self._changes["progress"] = progress
        source = {"caller": output.caller, "attempt": attempt}
        if own:
            self._connection.execute(_UPDATE_ATTEMPT, {**key, "_attempt": attempt, **values})
        else:
            row = {"uid": self._uid, "token": output.token, **source, **values}
            self._connection.execute(attempts.insert(), row)
        if (new := output.emitted - emitted) > 0:
            self._insert([{**source, "body": body} for body in output.bodies[-new:]])

    def _insert(self, rows: list[dict[str, Any]]) -> None:
        if rows:
            encrypted = (self._cipher.encrypted(self._uid, row) for row in rows)
            numbered = enumerate(encrypted, self._length + 1)
            rows = [{**row, "uid": self._uid, "number": number} for number, row in numbered]
            self._connection.execute(items.insert(), rows)
            self._length = self._changes["length"] = self._length + len(rows)
