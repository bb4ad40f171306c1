"""Paused workflows, and the runs that are held for them.

Every claim and checkpoint compares `PAUSES` with what its owner last saw, so a pause costs no
statement of its own until there is one.
"""

import secrets
from typing import NamedTuple

import sqlalchemy as sa

from skipper_engine.status import Status
from skipper_engine.store.database import Database
from skipper_engine.store.rows import DELAYED, HELD, Run
from skipper_engine.store.schema import THIS_RUN, pauses, runs

_MAY_BE_LEASED = (Status.RUNNING.value, Status.COMPENSATING.value, Status.BLOCKED.value)
_MAY_BE_HELD = (Status.WAITING.value, Status.COMPENSATING.value)
_ADVANCE = runs.update().where(THIS_RUN, runs.c.leased).values(inbox=runs.c.inbox + 1)
_IS_HELD = (runs.c.action == HELD) & ~runs.c.leased
_BATCH = 500


class Paused(NamedTuple):
    workflow: str
    at: int
    who: str | None


class Pauses:
    def __init__(self, database: Database, namespace: str) -> None:
        self._database = database
        self._namespace = namespace
        self._here = pauses.c.namespace == namespace

    def all(self) -> list[Paused]:
        query = sa.select(*pauses.c[Paused._fields]).where(self._here).order_by(pauses.c.workflow)
        return self._database.statement(lambda c: [Paused(*row) for row in c.execute(query)])

    def add(self, pause: Paused) -> None:
        row = {"namespace": self._namespace, "token": secrets.randbits(30) + 1, **pause._asdict()}
        insert = self._database.dialect.insert_new(pauses)
        self._database.statement(lambda c: c.execute(insert, row))

    def holding(self, run: Run) -> str | None:
        """The paused workflow that the run belongs to. A delayed action belongs to its parent's."""
        workflow: object = run.workflow
        if run.workflow.startswith(DELAYED):
            parent = {"namespace": self._namespace, "id": run.parent_id, "uid": run.parent}
            workflow = sa.select(runs.c.workflow).filter_by(**parent).scalar_subquery()
        query = sa.select(pauses.c.workflow).where(self._here, pauses.c.workflow == workflow)
        found: str | None = self._database.statement(lambda c: c.scalar(query))
        return found

    def lift(self, workflow: str, now: int) -> int:
        """Makes the held runs due, for the sweeper to pace. Gives their number."""
        delete = pauses.delete().where(self._here, pauses.c.workflow == workflow)
        self._database.statement(lambda c: c.execute(delete))
        # An owner whose statement began before the delete may be parking its run just now.
        for id in self._ids(workflow, _MAY_BE_LEASED, runs.c.leased):
            self._execute(_ADVANCE, {"_namespace": self._namespace, "_id": id})
        held = self._ids(workflow, _MAY_BE_HELD, _IS_HELD)
        release = runs.update().where(runs.c.namespace == self._namespace, _IS_HELD)
        for start in range(0, len(held), _BATCH):
            batch = release.where(runs.c.id.in_(held[start : start + _BATCH]))
            self._execute(batch, {"due_at": now, "sent_at": None})
        return len(held)

    def _ids(
        self, workflow: str, statuses: tuple[str, ...], wanted: sa.ColumnElement[bool]
    ) -> list[str]:
        parents = runs.alias()
        parent = sa.select(parents.c.workflow).where(
            parents.c.namespace == runs.c.namespace, parents.c.id == runs.c.parent_id
        )
        is_delayed = runs.c.workflow.startswith(DELAYED) & (parent.scalar_subquery() == workflow)
        query = sa.select(runs.c.id).where(runs.c.namespace == self._namespace, wanted)
        query = query.where(runs.c.status.in_(statuses), (runs.c.workflow == workflow) | is_delayed)
        return self._database.statement(lambda c: list(c.scalars(query)))

    def _execute(self, statement: sa.Executable, values: dict[str, object]) -> None:
        self._database.statement(lambda c: c.execute(statement, values))
