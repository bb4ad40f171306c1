"""The base of the store's groups of operations, such as `Runs` and `Schedule`."""

from collections.abc import Mapping, Sequence
from typing import Any, Generic, TypeVar

import sqlalchemy as sa

from skipper_engine.store.database import Database, Joined

D = TypeVar("D", bound=Database | Joined)


class Queries(Generic[D]):
    """A group of operations on one namespace. `D` says whether an app's transaction will do."""

    def __init__(self, database: D, namespace: str) -> None:
        self._database = database
        self._namespace = namespace

    def _all(self, query: sa.Executable, values: Mapping[str, Any] | None = None) -> Sequence[Any]:
        return self._database.statement(lambda c: c.execute(query, values).all())

    def _key(self, id: str | None) -> dict[str, Any]:
        """Gives the parameters of `THIS_RUN`."""
        return {"_namespace": self._namespace, "_id": id}

    def _here(self, table: sa.Table) -> sa.ColumnElement[bool]:
        """Gives the condition for the table's rows in this namespace."""
        return table.c.namespace == self._namespace
