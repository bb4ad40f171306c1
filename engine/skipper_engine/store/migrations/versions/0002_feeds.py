"""Streams, progress, and signals that can be withdrawn."""

from typing import Any

import sqlalchemy as sa
from alembic import op

from skipper_engine.store.types import Blob, Uid

revision = "0002"
down_revision = "0001"


# MySQL commits each DDL statement, so a process that died halfway has left some of these behind.
def upgrade() -> None:
    inspector = None if op.get_context().as_sql else sa.inspect(op.get_bind())
    _table(
        "skipper_feeds",
        sa.Column("uid", Uid, primary_key=True),
        sa.Column("length", sa.BigInteger, nullable=False),
        sa.Column("progress", Blob),
    )
    _table(
        "skipper_items",
        sa.Column("uid", Uid, primary_key=True),
        sa.Column("number", sa.BigInteger, primary_key=True),
        sa.Column("origin", Uid),
        sa.Column("caller", Uid),
        sa.Column("attempt", sa.Integer),
        sa.Column("body", Blob, nullable=False),
    )
    _table(
        "skipper_attempts",
        sa.Column("uid", Uid, primary_key=True),
        sa.Column("caller", Uid, primary_key=True),
        sa.Column("attempt", sa.Integer, primary_key=True),
        sa.Column("token", Uid, nullable=False),
        sa.Column("emitted", sa.BigInteger, nullable=False),
        sa.Column("reported", sa.BigInteger, nullable=False),
        sa.Column("progress", Blob),
    )
    if not (inspector and inspector.has_index("skipper_items", "skipper_items_origin")):
        where = sa.text("origin IS NOT NULL")
        op.create_index(
            "skipper_items_origin",
            "skipper_items",
            ["uid", "origin"],
            postgresql_where=where,
            sqlite_where=where,
        )
    # Last, because it locks the runs until the commit. With a default, it rewrites no rows.
    columns = inspector.get_columns("skipper_runs") if inspector else []
    if not any(column["name"] == "withdrawn" for column in columns):
        withdrawn = sa.Column("withdrawn", sa.BigInteger, nullable=False, server_default="0")
        op.add_column("skipper_runs", withdrawn)


def _table(name: str, *columns: sa.Column[Any]) -> None:
    op.create_table(name, *columns, mysql_engine="InnoDB", if_not_exists=True)
