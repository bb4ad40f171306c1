"""Links parents to their children, which are delayed actions and child workflows.

A child that ends takes the next number from its parent's `reports` counter, in the commit that
ends it. Whoever locks both rows locks the parent first.
"""

from collections.abc import Collection
from typing import Any

import sqlalchemy as sa

from skipper_engine.status import FINAL, Status
from skipper_engine.store.database import Database
from skipper_engine.store.queries import Queries
from skipper_engine.store.rows import DELAYED, Child, ChildReport, Run, WakeUp
from skipper_engine.store.schema import THIS_RUN, runs

# What a child that waits for a person has in place of a number.
_STUCK = -1
_PAGE = 200

_UPDATE = runs.update().where(THIS_RUN)
_LOCK = (
    sa.select(*runs.c["id", "uid", "workflow", "queue", "status", "leased", "due_at", "sent_at"])
    .add_columns(*runs.c["reports", "awaited", "priority"])
    .where(THIS_RUN)
    .with_for_update()
)
_CHILDREN = sa.select(*(runs.c[name] for name in Child._fields)).where(
    runs.c.parent == sa.bindparam("parent")
)
_ENDED = _CHILDREN.where(runs.c.report > sa.bindparam("after")).order_by(runs.c.report).limit(_PAGE)
_OPEN = _CHILDREN.where(runs.c.report.is_(None) | (runs.c.report == _STUCK))
_ONE_OPEN = _OPEN.where(THIS_RUN)
_WAITING_FOR_A_PERSON = _CHILDREN.where(
    runs.c.report == _STUCK, runs.c.status == Status.BLOCKED.value, runs.c.due_at.is_(None)
)
_RELEASE = runs.update().where(
    runs.c.parent == sa.bindparam("_parent"),
    runs.c.report.is_(None),
    runs.c.status == Status.PENDING.value,
    runs.c.epoch == 0,
    runs.c.due_at.is_(None),
)
# No worker has ever begun it, unless only to find that it doesn't know the action.
_DROP = _UPDATE.where(
    runs.c.status == Status.PENDING.value,
    ~runs.c.leased,
    runs.c.history.is_(None),
    runs.c.lost == 0,
).values(status=Status.CANCELLED.value, due_at=None, detail=None, revision=runs.c.revision + 1)


class Children(Queries[Database]):
    """The queries by which a parent follows its children."""

    def reports(self, parent: Run, after: int) -> list[Child]:
        """Gives a page of the children that have ended since report `after`, in that order."""
        return self._children(_ENDED, {"parent": parent.uid, "after": after})

    def open(self, parent: Run | Child, only: str | None = None) -> list[Child]:
        here = {"parent": parent.uid, **self._key(only)}
        return self._children(_OPEN if only is None else _ONE_OPEN, here)

    def has_blocked(self, children: Collection[Child]) -> bool:
        """Whether any of these is blocked, or any open run below them."""
        return any(child.status == Status.BLOCKED for child in children) or any(
            self.has_blocked(self.open(child))
            for child in children
            if not child.workflow.startswith(DELAYED)
        )

    def stuck(self, parent: Run) -> list[Child]:
        return self._children(_WAITING_FOR_A_PERSON, {"parent": parent.uid})

    def release(self, parent: Run, now: int) -> None:
        """Make the children due that were stored with no time. The sweeper sends them."""
        values = {"_parent": parent.uid, "due_at": now}
        self._database.statement(lambda c: c.execute(_RELEASE, values))

    def drop(self, parent: Run, children: Collection[Child], now: int) -> set[str]:
        """End the delayed actions among these that are still queued. That needs no worker."""
        queued = [c.id for c in children if c.workflow.startswith(DELAYED)]

        def work(connection: sa.Connection) -> set[str]:
            key = self._key(parent.id)
            reports, dropped = connection.execute(_LOCK, key).one().reports, set[str]()
            for id in queued:
                values = {**key, "_id": id, "report": reports + len(dropped) + 1, "updated_at": now}
                if connection.execute(_DROP, values).rowcount:
                    dropped.add(id)
            connection.execute(_UPDATE, {**key, "reports": reports + len(dropped)})
            return dropped

        return self._database.transaction(work) if queued else set()

    def _children(self, query: sa.Executable, values: dict[str, Any]) -> list[Child]:
        return [self._decrypted(row.uid, Child(*row)) for row in self._all(query, values)]


class Report:
    """A child's report to its parent, made as a part of the child's own write."""

    def __init__(
        self, connection: sa.Connection, namespace: str, child: Run, kind: ChildReport
    ) -> None:
        self._connection = connection
        self._kind = kind
        self._key = {"_namespace": namespace, "_id": child.parent_id}
        found = connection.execute(_LOCK, self._key).first()
        listens = found is not None and found.uid == child.parent and found.status not in FINAL
        self._parent = found if listens else None

    @property
    def number(self) -> int | None:
        """The value for the child's `report` column."""
        if self._parent is None or self._kind is ChildReport.REPAIRED:
            return None
        return _STUCK if self._kind is ChildReport.STUCK else int(self._parent.reports + 1)

    def deliver(self, now: int) -> WakeUp | None:
        """Counts the report. A parent is woken by the last that it needs, or by any bad one."""
        parent = self._parent
        if parent is None:
            return None
        columns = {"reports": parent.reports + 1}
        due_at = now if parent.due_at is None else min(parent.due_at, now)
        wakes = (
            not parent.leased
            and parent.awaited is not None
            and (self._kind is not ChildReport.COMPLETED or columns["reports"] >= parent.awaited)
            and (due_at != parent.due_at or parent.sent_at is None)
        )
        if wakes:
            columns |= {"due_at": due_at, "sent_at": now}
        self._connection.execute(_UPDATE, self._key | columns)
        return WakeUp.of(parent, due_at) if wakes else None
