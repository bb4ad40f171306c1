"""Keeps the signals that come before their run.

They are in the inbox of a placeholder, which is a row with the run's id. So the start meets it as
it would meet any duplicate, and a start that has no early signals pays nothing for them.
"""

from typing import Any

import sqlalchemy as sa

from skipper_engine.history.documents import Start
from skipper_engine.logs import log
from skipper_engine.store.rows import EVENT_MARK, Run
from skipper_engine.store.schema import inbox


def awaited_workflow(start: bytes) -> str:
    """The workflow that a placeholder with this start keeps signals for."""
    return Start.read(start).caller or ""


def drop_expired(connection: sa.Connection, placeholder: Run, now: int | None) -> int | None:
    """Delete the signals that have expired, or all with no time. Gives when the next one will."""
    its_own = inbox.c.uid == placeholder.uid
    query = sa.select(*inbox.c["seq", "name", "once", "expires_at"]).where(its_own)
    found: list[Any] = list(connection.execute(query.order_by(inbox.c.seq).with_for_update()))
    expired = [row for row in found if now is None or row.expires_at <= now]
    why = "another workflow has taken its id" if now is None else "that was not started in time"
    for row in expired:
        connection.execute(inbox.delete().where(its_own, inbox.c.seq == row.seq))
        name = row.name.removeprefix(EVENT_MARK) + (f" (once={row.once!r})" if row.once else "")
        log.warning("The early signal %s for run %r is dropped: %s.", name, placeholder.id, why)
    left = (row.expires_at for row in found if now is not None and row.expires_at > now)
    return min(left, default=None)
