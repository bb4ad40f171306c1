"""What Django or Flask adds to a Skipper. This is the one for an app that has neither."""

import asyncio
from collections.abc import Callable
from typing import Any, TypeVar

from skipper_engine.host.action_environment import ActionEnvironment
from skipper_engine.store.database import Database

T = TypeVar("T")


class Framework(ActionEnvironment):
    def settings(self) -> dict[str, Any]:
        """Skipper's settings, from the framework's own configuration."""
        return {}

    def database(self) -> Database | None:
        """The app's database, for when Skipper is given none."""
        return None

    def test_database(self) -> Database | None:
        """The app's database, if a test runner has put one of its own in its place."""
        return None

    def test_namespace(self, database: Database) -> str | None:
        """One for a harness alone, if `database` may hold runs that aren't the test's."""
        return None

    def stamp(self) -> object:
        """Changes when `database` would give another."""
        return None

    def is_current(self) -> bool:
        """Whether the calling code runs for this app, and not for another one in the process."""
        return False

    def replaces(self, earlier: "Framework") -> bool:
        """Whether a test has built this app in place of that one."""
        return False

    async def in_thread(self, work: Callable[[], T]) -> T:
        return await asyncio.to_thread(work)
