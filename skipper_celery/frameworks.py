"""A framework is what Django or Flask adds to a Skipper: settings, a database and a context."""

import asyncio
from collections.abc import Callable
from typing import Any, TypeVar

from skipper_engine.host import ActionEnvironment
from skipper_engine.store import Database

T = TypeVar("T")


class Framework(ActionEnvironment):
    """This base class adds nothing, and serves an app that has neither Django nor Flask."""

    def settings(self) -> dict[str, Any]:
        """Return Skipper's settings from the framework's own configuration."""
        return {}

    def database(self) -> Database | None:
        """Return the app's database, which Skipper uses if it is given none."""
        return None

    def test_database(self) -> Database | None:
        """Return the app's database, if a test runner has put its own in that place."""
        return None

    def test_namespace(self, database: Database) -> str | None:
        """Return a namespace for one harness, if `database` may hold other runs too."""
        return None

    def stamp(self) -> object:
        """Return a value that changes whenever `database` would return another database."""
        return None

    def is_current(self) -> bool:
        """Whether the calling code runs for this app, and not for another one in the process."""
        return False

    def replaces(self, earlier: "Framework") -> bool:
        """Whether a test has built this app in place of the `earlier` one."""
        return False

    async def in_thread(self, work: Callable[[], T]) -> T:
        return await asyncio.to_thread(work)
