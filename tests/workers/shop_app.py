"""The app of a worker that knows the shop's workflows."""

from tests.workers import fanning, hazards, payments, shop
from tests.workers.bare_app import app

__all__ = ["app", "fanning", "hazards", "payments", "shop"]
