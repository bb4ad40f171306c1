"""The Celery app, which the site and the worker share."""

from celery import Celery

import skipper_celery as sk

celery = Celery("agent", broker="sqla+sqlite:///broker.db", include=["agent.workflows"])
# The lease is short, so that nobody has to wait long for a killed worker's successor.
skipper = sk.Skipper(celery, database_url="sqlite:///agent.db", lease=3, sweep_interval=0.5)
