"""The app of a worker that has the long actions."""

from tests.workers import exporting
from tests.workers.bare_app import app

__all__ = ["app", "exporting"]
