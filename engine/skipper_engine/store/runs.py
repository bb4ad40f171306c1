"""Reads, claims and writes the row of one run."""

from collections.abc import Callable
from functools import partial
from typing import Any

import sqlalchemy as sa

from skipper_engine.errors import RunConflict
from skipper_engine.store import agenda, audit, placeholders
from skipper_engine.store.batch_updates import COMPARED, Update
from skipper_engine.store.children import Report
from skipper_engine.store.cipher import Cipher, as_stored
from skipper_engine.store.claims import CLAIM, Claim
from skipper_engine.store.compiled import Compiled
from skipper_engine.store.database import Database, Joined
from skipper_engine.store.feeds import Feed
from skipper_engine.store.inserts import Inserts
from skipper_engine.store.lock_waits import WithinAMoment
from skipper_engine.store.mysql_chunks import Parcel
from skipper_engine.store.permits import Permits
from skipper_engine.store.queries import COLUMNS, GET, Queries
from skipper_engine.store.rows import EARLY, Columns, Output, Run, RunHeader, WakeUp, Write
from skipper_engine.store.schema import PAUSES, PROGRESS, THIS_RUN, inbox, runs, segments
from skipper_engine.store.segments import Segments
from skipper_engine.store.shared_commits import SharedCommits

_HEADER = sa.select(*(runs.c[name] for name in RunHeader._fields[:-1]), PAUSES).where(THIS_RUN)

_GET_WITH_PROGRESS = GET.add_columns(PROGRESS)

_ANY_NUMBER = 2**31 - 1
_CLAIM = CLAIM.where(THIS_RUN)
_CLAIM_AND_GET = _CLAIM.returning(*COLUMNS, PAUSES)

_OWNED = runs.update().where(
    THIS_RUN,
    runs.c.uid == sa.bindparam("_uid"),
    runs.c.epoch == sa.bindparam("_epoch"),
    WithinAMoment(),
)
_UNCHANGED = _OWNED.where(runs.c.revision == sa.bindparam("_revision"))
_WITH_NO_NEWS = runs.update().where(
    THIS_RUN,
    *(runs.c[name] == sa.bindparam(f"_{name}") for name in COMPARED),
    sa.bindparam("_pauses", type_=sa.BigInteger) == PAUSES,
    WithinAMoment(),
)
_WITH_ONLY_SIGNALS = _UNCHANGED.where(
    runs.c.cancel.is_not_distinct_from(sa.bindparam("_cancel", type_=runs.c.cancel.type)),
    runs.c.reports == sa.bindparam("_reports"),
)
_NONE_WITHDRAWN = runs.c.withdrawn == sa.bindparam("_withdrawn")
# Each is a pair, whose second is for a write that applies signals.
_WRITE, _WRITE_IF_NO_NEWS, _WRITE_IF_ONLY_SIGNALS = (
    (Compiled(runs, update.values), Compiled(runs, update.where(_NONE_WITHDRAWN).values))
    for update in (_UNCHANGED, _WITH_NO_NEWS, _WITH_ONLY_SIGNALS)
)
_RELEASE = _OWNED.where(runs.c.leased).values(leased=False, revision=runs.c.revision + 1)
_ABANDON = _RELEASE.values(lost=runs.c.lost + 1)
_RELEASE_IN_DOUBT = _RELEASE.values(lost=sa.case((runs.c.lost == 0, 1), else_=runs.c.lost))
_SET_OUTCOME = inbox.update().where(
    inbox.c.uid == sa.bindparam("_uid"), inbox.c.seq == sa.bindparam("_seq")
)


class Runs(Queries[Database | Joined]):
    """The operations on one run. Every write checks that its lease is still the current one."""

    def __init__(self, database: Database | Joined, namespace: str, cipher: Cipher) -> None:
        super().__init__(database, namespace, cipher)
        self._inserts = Inserts(database, namespace, cipher)
        self._segments = Segments(database, namespace, cipher)
        self.segments, self.outlines = self._segments.read, self._segments.outlines
        self.insert, self.insert_many = self._inserts.insert, self._inserts.insert_many
        self._shared: SharedCommits | None = None

    def share(self, commits: Callable[[], SharedCommits]) -> None:
        self._shared = self._shared or commits()

    def get(self, id: str, with_progress: bool = False) -> Run | None:
        query = _GET_WITH_PROGRESS if with_progress else GET
        run = self._database.statement(lambda c: self._only_run(c.execute(query, self._key(id))))
        return None if run is None or run.status == EARLY else run

    def lock(self, id: str, if_free: bool = False) -> Run | None:
        """Gives the run or the placeholder, inside `Tables.atomically`."""
        query = GET.with_for_update(skip_locked=if_free)
        return self._database.statement(lambda c: self._only_run(c.execute(query, self._key(id))))

    def lock_or_add(self, placeholder: Run) -> Run:
        return self._database.transaction(lambda c: self._inserts.lock_or_add_on(c, placeholder))

    def retire(self, ended: Run) -> bool:
        return self._database.transaction(lambda c: self._inserts.retire_on(c, ended))

    def restate(self, pending: Run, new: Run) -> None:
        """Give a locked run that has not begun the input and the time of a newer start."""
        values = {"start": new.start, "due_at": new.due_at, "sent_at": new.sent_at}
        row = self._parcel(pending.uid, values)

        def work(connection: sa.Connection) -> None:
            connection.execute(runs.update().where(THIS_RUN), self._key(pending.id) | row.values)
            row.complete(connection, runs, namespace=self._namespace, id=pending.id)

        self._database.transaction(work)

    def expire(self, placeholder: Run, now: int) -> int | None:
        """Drop a locked placeholder's old signals, and it with the last. Gives the next expiry."""

        def work(connection: sa.Connection) -> int | None:
            if (following := placeholders.drop_expired(connection, placeholder, now)) is None:
                connection.execute(runs.delete().where(THIS_RUN), self._key(placeholder.id))
            return following

        return self._database.transaction(work)

    def header(self, id: str) -> RunHeader | None:
        row = self._database.statement(lambda c: c.execute(_HEADER, self._key(id)).first())
        return self._decrypted(row.uid, RunHeader._make(row)) if row else None

    def repairs(self, run: Run) -> list[bytes]:
        return self._database.statement(partial(audit.read, self._cipher, run.uid))

    def claim(self, id: str, now: int, until: int, most_lost: int | None = None) -> Run | None:
        """Lease the run if it is due. Of any number of racing claims, one wins.

        A run is passed over if it has lost more leases in a row than `most_lost`.
        """
        claim = Claim(id, now, until, _ANY_NUMBER if most_lost is None else most_lost)
        if self._shared and (run := self._shared.claims.ask(claim)):
            return run
        key = self._key(id)
        values = key | claim.terms
        if self._database.expects_held_rows:
            self.refuse_if_held(id)

        def with_returning(connection: sa.Connection) -> Run | None:
            return self._only_run(connection.execute(_CLAIM_AND_GET, values))

        def in_two_steps(connection: sa.Connection) -> Run | None:
            claimed = connection.execute(_CLAIM, values).rowcount
            return self._only_run(connection.execute(GET, key)) if claimed else None

        if self._database.dialect.has_update_returning:
            return self._database.statement(with_returning)
        return self._database.transaction(in_two_steps)

    def write(self, run: Run, write: Write, *, if_no_news: bool, but_signals: bool = False) -> bool:
        """Commit, unless anyone claimed or wrote the run since `run` was read.

        With `if_no_news`, also unless anyone sent it something, or something `but_signals`.
        """
        if write.report and self._database.expects_held_rows:
            self.refuse_if_held(run.parent_id)
        conditional = _WRITE_IF_ONLY_SIGNALS if but_signals else _WRITE_IF_NO_NEWS
        row = self._row(run, write)
        if self._shared and if_no_news and not (but_signals or row.held_back):
            update = Update.of(run, write, row.values)
            if update and self._shared.updates.ask(update):
                return True
        work = partial(self._write, run, write, row, conditional if if_no_news else _WRITE)
        if row.held_back or write.touches_other_rows:
            return self._database.transaction(work)
        return self._database.statement(work)

    def abandon(self, run: Run, columns: Columns) -> bool:
        """Give up a lease as lost, whatever became of the last write under it."""
        values = self._fence(run) | self._cipher.encrypted(run.uid, {**columns})
        return self._database.statement(lambda c: c.execute(_ABANDON, values).rowcount == 1)

    def write_with_an_action(self, run: Run, write: Write) -> bool:
        """Writes in a transactional action's transaction, without waiting long for a held row."""

        def work(connection: sa.Connection) -> bool:
            with self._database.dialect.impatiently(connection):
                return self._write(run, write, self._row(run, write), _WRITE, connection)

        return self._database.statement(work)

    def release(self, run: Run, columns: Columns, is_in_doubt: bool) -> None:
        """Give up a lease that is not to count as lost. In doubt, an action may have been made."""
        update = _RELEASE_IN_DOUBT if is_in_doubt else _RELEASE
        values = self._fence(run) | self._cipher.encrypted(run.uid, {**columns})
        self._database.statement(lambda c: c.execute(update, values))

    def _row(self, run: Run, write: Write) -> Parcel:
        values = {**write.columns, "revision": run.revision + 1}
        if write.heeds and run.cancel:
            values["heeded"] = True
        return self._parcel(run.uid, values)

    def _write(
        self,
        run: Run,
        write: Write,
        row: Parcel,
        updates: tuple[Compiled, Compiled],
        connection: sa.Connection,
    ) -> bool:
        values = {**row.values}
        report = Report(connection, self._namespace, run, write.report) if write.report else None
        if report:
            values["report"] = report.number
        if write.segments:
            values["segments"] = run.segments + len(write.segments)
        if not updates[write.withdrawn is not None].execute(
            connection,
            values,
            **self._fence(run),
            _revision=run.revision,
            _inbox=run.inbox,
            _reports=run.reports,
            _pauses=run.pauses,
            _cancel=as_stored(run.cancel),
            _withdrawn=write.withdrawn,
        ):
            return False
        row.complete(connection, runs, namespace=self._namespace, id=run.id)
        self._segments.add_on(connection, run, write.segments, run.segments)
        if write.outcomes:
            encrypt = partial(self._cipher.encrypt, run.uid, "outcome")
            outcomes = write.outcomes.items()
            rows = [{"_uid": run.uid, "_seq": seq, "outcome": encrypt(o)} for seq, o in outcomes]
            connection.execute(_SET_OUTCOME, rows)
        audit.add(connection, self._cipher, write.signed)
        for ended in write.retired:
            self._inserts.retire_on(connection, ended)
        for new, labels in write.new_runs:
            if self._inserts.insert_on(connection, new, labels):
                raise RunConflict(f"Run {new.id!r} was started elsewhere at the same moment.")
        woken: list[WakeUp] = []
        if report and (parent := report.deliver(write.columns["updated_at"])):
            woken.append(parent)
        if write.awaited_by:
            agenda.hurry(
                connection, self._namespace, *write.awaited_by, write.columns["updated_at"]
            )
        if write.forget:
            last, sent_before = write.forget
            connection.execute(segments.delete().where(segments.c.uid == run.uid))
            connection.execute(
                inbox.delete()
                .where(inbox.c.uid == run.uid, inbox.c.seq <= last, inbox.c.once.is_(None))
                .where(inbox.c.sent_at < sent_before)
            )
        if write.feed:
            uid = next((one.uid for one in write.feed if isinstance(one, Output)), run.uid)
            Feed(connection, self._database.dialect, self._cipher, uid).append(write.feed)
        if write.permits:  # last, so that a limit is locked only for a moment
            own = Permits(connection, self._database.dialect, self._namespace, run, write.permits)
            answer, waiters = own.apply()
            write.note_effects([*woken, *waiters], answer)
        elif report:
            write.note_effects(woken, None)
        return True

    def _fence(self, run: Run) -> dict[str, Any]:
        return {**self._key(run.id), "_uid": run.uid, "_epoch": run.epoch}
