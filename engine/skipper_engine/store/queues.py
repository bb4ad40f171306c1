"""Records which queues have a live worker, as sweepers report it. Not every broker can be asked."""

from collections.abc import Sequence

import sqlalchemy as sa

from skipper_engine.store.database import Database
from skipper_engine.store.lock_waits import impatient
from skipper_engine.store.queries import Queries
from skipper_engine.store.schema import queues


class Queues(Queries[Database]):
    """The operations on the table of queues that are being swept."""

    def mark_swept(self, names: Sequence[str], until: int) -> None:
        """Records a promise to sweep these queues again by `until`."""
        extend = queues.update().where(self._here(queues), queues.c.name.in_(names))
        rows = [{"namespace": self._namespace, "name": name, "until": until} for name in names]

        def work(connection: sa.Connection) -> None:
            if connection.execute(extend.values(until=until)).rowcount < len(names):
                connection.execute(self._database.dialect.insert_new(queues), rows)

        with impatient():
            self._database.statement(work)

    def swept(self, now: int) -> set[str]:
        query = sa.select(queues.c.name).where(self._here(queues), queues.c.until > now)
        return {name for (name,) in self._all(query)}
