"""The app of a worker that has the limited actions and the schedule."""

from tests.workers import syncing
from tests.workers.bare_app import app

__all__ = ["app", "syncing"]
