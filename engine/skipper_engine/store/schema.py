"""Defines the tables as they are today. A change needs a migration; a test compares the two."""

import sqlalchemy as sa

from skipper_engine.store.types import Blob, Exact, Uid

metadata = sa.MetaData()

runs = sa.Table(
    "skipper_runs",
    metadata,
    sa.Column("namespace", Exact(100), primary_key=True),
    sa.Column("id", Exact(), primary_key=True),
    # Random. It tells a run from an earlier one with the same id, and seeds its keys.
    sa.Column("uid", Uid, nullable=False),
    sa.Column("workflow", Exact(), nullable=False),
    sa.Column("queue", Exact(), nullable=False),
    sa.Column("status", sa.String(20), nullable=False),
    # The final status, from when it is decided until undos and on_finished are through.
    sa.Column("ending", sa.String(20)),
    # The action that a retrying or blocked run is stuck at.
    sa.Column("action", Exact()),
    # For a machine that is parked between events: stands for the code that set its timers.
    sa.Column("timing", sa.BigInteger),
    sa.Column("created_at", sa.BigInteger, nullable=False),
    sa.Column("updated_at", sa.BigInteger, nullable=False),
    # When the present owner claimed it.
    sa.Column("claimed_at", sa.BigInteger),
    # When a worker may take the run: under a lease, its expiry. Null if only a sender can wake it.
    sa.Column("due_at", sa.BigInteger),
    # When a message for this due_at was last sent.
    sa.Column("sent_at", sa.BigInteger),
    sa.Column("leased", sa.Boolean, nullable=False),
    # Raised by each claim and by each write. Every write checks both.
    sa.Column("epoch", sa.BigInteger, nullable=False),
    sa.Column("revision", sa.BigInteger, nullable=False),
    # Leases lost, and claims that found the code unfit, since the run last made progress.
    sa.Column("lost", sa.Integer, nullable=False),
    sa.Column("stalls", sa.Integer, nullable=False),
    # An owner has seen the cancel or the timeout, and so has begun no action of its own accord.
    sa.Column("heeded", sa.Boolean, nullable=False),
    # The last number that a sender took, and the last that the run has used.
    sa.Column("inbox", sa.BigInteger, nullable=False),
    sa.Column("applied", sa.BigInteger, nullable=False),
    # For a child: its parent's uid and id, and the number that it took from `reports` at its end.
    sa.Column("parent", Uid),
    sa.Column("parent_id", Exact()),
    sa.Column("report", sa.BigInteger),
    # For a parent: the last number that a child took, and the number that is to wake it.
    sa.Column("reports", sa.BigInteger, nullable=False),
    sa.Column("awaited", sa.BigInteger),
    sa.Column("generation", sa.BigInteger, nullable=False),
    sa.Column("segments", sa.Integer, nullable=False),
    sa.Column("cancel", Blob),
    sa.Column("start", Blob, nullable=False),
    sa.Column("state", Blob),
    sa.Column("history", Blob),
    sa.Column("detail", Blob),
    # How many signals their senders have taken back. A write that applies any checks it.
    sa.Column("withdrawn", sa.BigInteger, nullable=False, server_default="0"),
    # A `Holding`, so that a run with no permits never has to look for any.
    sa.Column("permits", sa.SmallInteger, nullable=False, server_default="0"),
    sa.Column("priority", sa.SmallInteger),
    # The id that its rerun was given. It is set once, and stays even if that run is deleted.
    sa.Column("rerun", Exact()),
    sa.Index(
        "skipper_runs_due",
        "namespace",
        "queue",
        "due_at",
        "uid",
        postgresql_where=sa.text("due_at IS NOT NULL"),
        sqlite_where=sa.text("due_at IS NOT NULL"),
    ),
    # For lists and purges. No checkpoint changes these columns, so none has to write to it.
    # The status leads, so that no planner takes it for a way to find one run by its id.
    sa.Index("skipper_runs_listed", "status", "namespace", "created_at", "workflow"),
    sa.Index("skipper_runs_by_workflow", "workflow", "status", "namespace", "created_at"),
    sa.Index(
        "skipper_runs_timing",
        "namespace",
        "timing",
        "id",
        postgresql_where=sa.text("timing IS NOT NULL"),
        sqlite_where=sa.text("timing IS NOT NULL"),
    ),
    sa.Index(
        "skipper_runs_children",
        "parent",
        "report",
        postgresql_where=sa.text("parent IS NOT NULL"),
        sqlite_where=sa.text("parent IS NOT NULL"),
    ),
    mysql_engine="InnoDB",
)

THIS_RUN = sa.and_(runs.c.namespace == sa.bindparam("_namespace"), runs.c.id == sa.bindparam("_id"))
THESE_RUNS = sa.and_(
    runs.c.namespace == sa.bindparam("_namespace"),
    runs.c.id.in_(sa.bindparam("_ids", expanding=True)),
)

segments = sa.Table(
    "skipper_segments",
    metadata,
    sa.Column("uid", Uid, primary_key=True),
    sa.Column("generation", sa.BigInteger, primary_key=True),
    sa.Column("number", sa.Integer, primary_key=True),
    sa.Column("history", Blob, nullable=False),
    sa.Column("outline", Blob),
    mysql_engine="InnoDB",
)

inbox = sa.Table(
    "skipper_inbox",
    metadata,
    sa.Column("uid", Uid, primary_key=True),
    sa.Column("seq", sa.BigInteger, primary_key=True),
    sa.Column("name", Exact(), nullable=False),
    sa.Column("once", Exact()),
    sa.Column("sent_at", sa.BigInteger, nullable=False),
    sa.Column("body", Blob, nullable=False),
    # Null for a signal that is unused, or whose handler returned None.
    sa.Column("outcome", Blob),
    # For a signal that came before its run: when it is dropped, if that has not started.
    sa.Column("expires_at", sa.BigInteger),
    sa.Index(
        "skipper_inbox_once",
        "uid",
        "once",
        unique=True,
        postgresql_where=sa.text("once IS NOT NULL"),
        sqlite_where=sa.text("once IS NOT NULL"),
    ),
    mysql_engine="InnoDB",
)

# A run's feed is its stream and its progress. Whoever writes to it locks this row first.
feeds = sa.Table(
    "skipper_feeds",
    metadata,
    sa.Column("uid", Uid, primary_key=True),
    # The number of the stream's last item.
    sa.Column("length", sa.BigInteger, nullable=False),
    # The latest that any of its actions has reported.
    sa.Column("progress", Blob),
    mysql_engine="InnoDB",
)

items = sa.Table(
    "skipper_items",
    metadata,
    sa.Column("uid", Uid, primary_key=True),
    sa.Column("number", sa.BigInteger, primary_key=True),
    # For workflow code: a digest of the place in the run that emitted it, which replay gets again.
    sa.Column("origin", Uid),
    # For an action: as in `attempts`.
    sa.Column("caller", Uid),
    sa.Column("attempt", sa.Integer),
    sa.Column("body", Blob, nullable=False),
    sa.Index(
        "skipper_items_origin",
        "uid",
        "origin",
        postgresql_where=sa.text("origin IS NOT NULL"),
        sqlite_where=sa.text("origin IS NOT NULL"),
    ),
    mysql_engine="InnoDB",
)

# The attempts that have written to a feed.
attempts = sa.Table(
    "skipper_attempts",
    metadata,
    sa.Column("uid", Uid, primary_key=True),
    # A digest of the call's idempotency key.
    sa.Column("caller", Uid, primary_key=True),
    # It rises also for an attempt that is repeated after a crash, which the token tells apart.
    sa.Column("attempt", sa.Integer, primary_key=True),
    sa.Column("token", Uid, nullable=False),
    # How many of its items and reports are stored, so that a write can be repeated or overtaken.
    sa.Column("emitted", sa.BigInteger, nullable=False),
    sa.Column("reported", sa.BigInteger, nullable=False),
    sa.Column("progress", Blob),
    mysql_engine="InnoDB",
)

PROGRESS = sa.select(feeds.c.progress).where(feeds.c.uid == runs.c.uid).scalar_subquery()

tags = sa.Table(
    "skipper_tags",
    metadata,
    sa.Column("namespace", Exact(100), primary_key=True),
    sa.Column("id", Exact(), primary_key=True),
    sa.Column("name", Exact(), primary_key=True),
    sa.Column("value", Exact(), nullable=False),
    sa.Index("skipper_tags_value", "namespace", "value", "name"),
    mysql_engine="InnoDB",
)

repairs = sa.Table(
    "skipper_repairs",
    metadata,
    sa.Column("uid", Uid, primary_key=True),
    # Random.
    sa.Column("number", sa.BigInteger, primary_key=True),
    sa.Column("body", Blob, nullable=False),
    mysql_engine="InnoDB",
)

# The tables whose rows belong to one run, less the permits, which an ended run has given back.
BY_UID = (segments, inbox, repairs, items, attempts, feeds)

pauses = sa.Table(
    "skipper_pauses",
    metadata,
    sa.Column("namespace", Exact(100), primary_key=True),
    sa.Column("workflow", Exact(), primary_key=True),
    sa.Column("token", sa.Integer, nullable=False),
    sa.Column("at", sa.BigInteger, nullable=False),
    sa.Column("who", Exact()),
    mysql_engine="InnoDB",
)

# Zero while nothing is paused. The tokens are random, so each pause and each resume changes it.
PAUSES = (
    sa.select(sa.cast(sa.func.coalesce(sa.func.sum(pauses.c.token), sa.text("0")), sa.BigInteger))
    .where(pauses.c.namespace == sa.bindparam("_namespace"))
    .scalar_subquery()
)

queues = sa.Table(
    "skipper_queues",
    metadata,
    sa.Column("namespace", Exact(100), primary_key=True),
    sa.Column("name", Exact(), primary_key=True),
    # By when a sweeper has promised to say again that it is alive.
    sa.Column("until", sa.BigInteger, nullable=False),
    mysql_engine="InnoDB",
)

limits = sa.Table(
    "skipper_limits",
    metadata,
    sa.Column("namespace", Exact(100), primary_key=True),
    sa.Column("name", Exact(), primary_key=True),
    # Permits are taken in this order. It never changes, so that no deploy can cause a deadlock.
    sa.Column("precedence", sa.BigInteger, nullable=False),
    # What the code says, and what an operator has put in its place.
    sa.Column("declared", Blob, nullable=False),
    sa.Column("override", Blob),
    mysql_engine="InnoDB",
)

# A bucket is a limit for one key. Whoever changes its permits locks this row first.
buckets = sa.Table(
    "skipper_buckets",
    metadata,
    # A digest of the next three.
    sa.Column("id", Uid, primary_key=True),
    sa.Column("namespace", Exact(100), nullable=False),
    sa.Column("name", Exact(), nullable=False),
    sa.Column("label", Exact()),
    # How many of its permits are in each state.
    sa.Column("waiting", sa.Integer, nullable=False),
    sa.Column("granted", sa.Integer, nullable=False),
    sa.Column("used", sa.Integer, nullable=False),
    # When a sweeper is to look at it, if no run has by then.
    sa.Column("due_at", sa.BigInteger),
    sa.Column("state", Blob),
    sa.Index("skipper_buckets_due", "namespace", "due_at"),
    sa.Index("skipper_buckets_name", "namespace", "name"),
    mysql_engine="InnoDB",
)

permits = sa.Table(
    "skipper_permits",
    metadata,
    sa.Column("uid", Uid, primary_key=True),
    # Whether it is for an attempt or for the whole run, as a `Holding`.
    sa.Column("kind", sa.SmallInteger, primary_key=True, autoincrement=False),
    sa.Column("bucket", Uid, primary_key=True),
    sa.Column("id", Exact(), nullable=False),
    sa.Column("state", sa.SmallInteger, nullable=False),
    # The order of the waiters: minus the priority; a time, or a round of the shares; the arrival.
    sa.Column("tier", sa.SmallInteger, nullable=False),
    sa.Column("place", sa.BigInteger, nullable=False),
    sa.Column("arrival", sa.BigInteger, nullable=False),
    # A digest of its share.
    sa.Column("share", Uid),
    # The nearest run above it that holds permits, and so may be waiting for it.
    sa.Column("above", Uid),
    sa.Index("skipper_permits_line", "bucket", "state", "tier", "place", "arrival"),
    sa.Index("skipper_permits_share", "share", "tier", "place"),
    sa.Index("skipper_permits_above", "above", "state"),
    mysql_engine="InnoDB",
)

# What is to happen at a time and is not a run yet: a schedule's next tick, a debounced start that
# waits for a run to end, or the expiry of early signals.
agenda = sa.Table(
    "skipper_agenda",
    metadata,
    sa.Column("namespace", Exact(100), primary_key=True),
    sa.Column("kind", sa.String(20), primary_key=True),
    sa.Column("id", Exact(), primary_key=True),
    sa.Column("workflow", Exact(), nullable=False),
    sa.Column("queue", Exact(), nullable=False),
    sa.Column("due_at", sa.BigInteger),
    sa.Column("body", Blob),
    sa.Index("skipper_agenda_due", "namespace", "queue", "due_at"),
    mysql_engine="InnoDB",
)

# It says nothing of which runs were erased, because their ids and tags are personal data too.
erasures = sa.Table(
    "skipper_erasures",
    metadata,
    sa.Column("namespace", Exact(100), primary_key=True),
    # Random.
    sa.Column("number", sa.BigInteger, primary_key=True, autoincrement=False),
    sa.Column("at", sa.BigInteger, nullable=False),
    sa.Column("who", Exact(), nullable=False),
    # How many runs it has deleted, and how many early signals and schedules.
    sa.Column("runs", sa.BigInteger, nullable=False),
    sa.Column("signals", sa.BigInteger, nullable=False),
    sa.Column("schedules", sa.BigInteger, nullable=False),
    mysql_engine="InnoDB",
)
