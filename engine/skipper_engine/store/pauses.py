"""Records which workflows are paused, and frees their runs when they are resumed.

Every claim and checkpoint compares `PAUSES` with what its owner last saw, so a pause costs no
statement of its own until there is one.
"""

import secrets
from typing import NamedTuple

import sqlalchemy as sa

from skipper_engine.batching import batches
from skipper_engine.status import Status
from skipper_engine.store.database import Database
from skipper_engine.store.queries import Queries
from skipper_engine.store.rows import DELAYED, HELD, Run
from skipper_engine.store.schema import THIS_RUN, pauses, runs

_MAY_BE_LEASED = (Status.RUNNING.value, Status.COMPENSATING.value, Status.BLOCKED.value)
_MAY_BE_HELD = (Status.WAITING.value, Status.COMPENSATING.value)
_ADVANCE = runs.update().where(THIS_RUN, runs.c.leased).values(inbox=runs.c.inbox + 1)
_IS_HELD = (runs.c.action == HELD) & ~runs.c.leased
_BATCH = 500


class Paused(NamedTuple):
    """One row of `skipper_pauses`."""

    workflow: str
    at: int
    who: str | None


class Pauses(Queries[Database]):
    """The operations on the table of paused workflows."""

    def all(self) -> list[Paused]:
        query = sa.select(*pauses.c[Paused._fields]).where(self._here(pauses))
        return [Paused(*row) for row in self._all(query.order_by(pauses.c.workflow))]

    def add(self, pause: Paused) -> None:
        row = {"namespace": self._namespace, "token": secrets.randbits(30) + 1, **pause._asdict()}
        self._execute(self._database.dialect.insert_new(pauses), row)

    def holding(self, run: Run) -> str | None:
        """Gives the run's workflow if that is paused. A delayed action goes by its parent's."""
        workflow: object = run.workflow
        if run.workflow.startswith(DELAYED):
            parent = {"namespace": self._namespace, "id": run.parent_id, "uid": run.parent}
            workflow = sa.select(runs.c.workflow).filter_by(**parent).scalar_subquery()
        query = sa.select(pauses.c.workflow).where(self._here(pauses)).filter_by(workflow=workflow)
        return next((name for (name,) in self._all(query)), None)

    def lift(self, workflow: str, now: int) -> int:
        """Makes the held runs due, for the sweeper to pace. Gives their number."""
        self._execute(pauses.delete().where(self._here(pauses), pauses.c.workflow == workflow), {})
        # An owner whose statement began before the delete may be parking its run just now.
        for id in self._ids(workflow, _MAY_BE_LEASED, runs.c.leased):
            self._execute(_ADVANCE, self._key(id))
        held = self._ids(workflow, _MAY_BE_HELD, _IS_HELD)
        release = runs.update().where(self._here(runs), _IS_HELD)
        for batch in batches(held, _BATCH):
            self._execute(release.where(runs.c.id.in_(batch)), {"due_at": now, "sent_at": None})
        return len(held)

    def _ids(
        self, workflow: str, statuses: tuple[str, ...], wanted: sa.ColumnElement[bool]
    ) -> list[str]:
        parents = runs.alias()
        parent = sa.select(parents.c.workflow).where(
            parents.c.namespace == runs.c.namespace, parents.c.id == runs.c.parent_id
        )
        is_delayed = runs.c.workflow.startswith(DELAYED) & (parent.scalar_subquery() == workflow)
        query = sa.select(runs.c.id).where(self._here(runs), wanted)
        query = query.where(runs.c.status.in_(statuses), (runs.c.workflow == workflow) | is_delayed)
        return [id for (id,) in self._all(query)]

    def _execute(self, statement: sa.Executable, values: dict[str, object]) -> None:
        self._database.statement(lambda c: c.execute(statement, values))
