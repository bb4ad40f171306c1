"""Limits, priorities, schedules, debounced starts and early signals."""

from typing import Any

import sqlalchemy as sa
from alembic import op

from skipper_engine.store.types import Blob, Exact, Uid

revision = "0003"
down_revision = "0002"


# MySQL commits each DDL statement, so a process that died halfway has left some of these behind.
def upgrade() -> None:
    _table(
        "skipper_limits",
        sa.Column("namespace", Exact(100), primary_key=True),
        sa.Column("name", Exact(), primary_key=True),
        sa.Column("precedence", sa.BigInteger, nullable=False),
        sa.Column("declared", Blob, nullable=False),
        sa.Column("override", Blob),
    )
    _table(
        "skipper_buckets",
        sa.Column("id", Uid, primary_key=True),
        sa.Column("namespace", Exact(100), nullable=False),
        sa.Column("name", Exact(), nullable=False),
        sa.Column("label", Exact()),
        sa.Column("waiting", sa.Integer, nullable=False),
        sa.Column("granted", sa.Integer, nullable=False),
        sa.Column("used", sa.Integer, nullable=False),
        sa.Column("due_at", sa.BigInteger),
        sa.Column("state", Blob),
    )
    _index("buckets", "due", "namespace", "due_at")
    _index("buckets", "name", "namespace", "name")
    _table(
        "skipper_permits",
        sa.Column("uid", Uid, primary_key=True),
        sa.Column("kind", sa.SmallInteger, primary_key=True, autoincrement=False),
        sa.Column("bucket", Uid, primary_key=True),
        sa.Column("id", Exact(), nullable=False),
        sa.Column("state", sa.SmallInteger, nullable=False),
        sa.Column("tier", sa.SmallInteger, nullable=False),
        sa.Column("place", sa.BigInteger, nullable=False),
        sa.Column("arrival", sa.BigInteger, nullable=False),
        sa.Column("share", Uid),
        sa.Column("above", Uid),
    )
    _index("permits", "line", "bucket", "state", "tier", "place", "arrival")
    _index("permits", "share", "share", "tier", "place")
    _index("permits", "above", "above", "state")
    _table(
        "skipper_agenda",
        sa.Column("namespace", Exact(100), primary_key=True),
        sa.Column("kind", sa.String(20), primary_key=True),
        sa.Column("id", Exact(), primary_key=True),
        sa.Column("workflow", Exact(), nullable=False),
        sa.Column("queue", Exact(), nullable=False),
        sa.Column("due_at", sa.BigInteger),
        sa.Column("body", Blob),
    )
    _index("agenda", "due", "namespace", "queue", "due_at")
    # Last, because they lock their tables until the commit. None of them rewrites any rows.
    _column("runs", sa.Column("permits", sa.SmallInteger, nullable=False, server_default="0"))
    _column("runs", sa.Column("priority", sa.SmallInteger))
    _column("inbox", sa.Column("expires_at", sa.BigInteger))


def _inspector() -> sa.Inspector | None:
    return None if op.get_context().as_sql else sa.inspect(op.get_bind())


def _table(name: str, *columns: sa.Column[Any]) -> None:
    op.create_table(name, *columns, mysql_engine="InnoDB", if_not_exists=True)


def _index(table: str, name: str, *columns: str) -> None:
    table, name, inspector = f"skipper_{table}", f"skipper_{table}_{name}", _inspector()
    if not (inspector and inspector.has_index(table, name)):
        op.create_index(name, table, columns)


def _column(table: str, column: sa.Column[Any]) -> None:
    table, inspector = f"skipper_{table}", _inspector()
    if not (inspector and any(c["name"] == column.name for c in inspector.get_columns(table))):
        op.add_column(table, column)
