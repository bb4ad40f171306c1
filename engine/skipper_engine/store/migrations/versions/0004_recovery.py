"""Reruns, erasures, and the outlines of segments."""

from typing import Any

import sqlalchemy as sa
from alembic import op

from skipper_engine.store.types import Blob, Exact

revision = "0004"
down_revision = "0003"


# MySQL commits each DDL statement, so a process that died halfway has left some of these behind.
def upgrade() -> None:
    op.create_table(
        "skipper_erasures",
        sa.Column("namespace", Exact(100), primary_key=True),
        sa.Column("number", sa.BigInteger, primary_key=True, autoincrement=False),
        sa.Column("at", sa.BigInteger, nullable=False),
        sa.Column("who", Exact(), nullable=False),
        sa.Column("runs", sa.BigInteger, nullable=False),
        sa.Column("signals", sa.BigInteger, nullable=False),
        sa.Column("schedules", sa.BigInteger, nullable=False),
        mysql_engine="InnoDB",
        if_not_exists=True,
    )
    # Last, because they lock their tables until the commit. Neither rewrites any rows.
    _column("skipper_runs", sa.Column("rerun", Exact()))
    _column("skipper_segments", sa.Column("outline", Blob))


def _column(table: str, column: sa.Column[Any]) -> None:
    is_offline = op.get_context().as_sql
    present = [] if is_offline else sa.inspect(op.get_bind()).get_columns(table)
    if all(one["name"] != column.name for one in present):
        op.add_column(table, column)
