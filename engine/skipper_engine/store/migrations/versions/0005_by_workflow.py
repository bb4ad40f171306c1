"""An index for the lists of one workflow's runs."""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"

_NAME = "skipper_runs_by_workflow"


# MySQL commits each DDL statement, so a process that died halfway may have left it behind.
def upgrade() -> None:
    is_offline = op.get_context().as_sql
    present = [] if is_offline else sa.inspect(op.get_bind()).get_indexes("skipper_runs")
    if all(index["name"] != _NAME for index in present):
        op.create_index(_NAME, "skipper_runs", ["workflow", "status", "namespace", "created_at"])
