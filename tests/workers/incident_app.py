"""The app of a worker that knows the workflows of the incident."""

from tests.workers import incident
from tests.workers.bare_app import app

__all__ = ["app", "incident"]
