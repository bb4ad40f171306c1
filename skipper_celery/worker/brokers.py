"""This module knows on which brokers a timer can be an ETA task, which a worker holds until due."""

from typing import Any

from celery import Celery

from skipper_celery import celery_internals
from skipper_engine.clock import SECOND

# RabbitMQ's own delays start at a second, and some time passes before Celery measures this one.
_SHORTEST_NATIVE_DELAY = SECOND + SECOND // 4


def takes_an_eta(app: Celery, connection: Any, queue: str, delay: int) -> bool:
    """Whether such a message can wait without holding up the app's other tasks."""
    driver = connection.transport.driver_type
    if driver == "sqs":
        return not queue.endswith(".fifo")  # a held message stops all the others of its group
    if driver != "amqp":
        return True
    exchange = app.amqp.queues[queue].exchange
    if celery_internals.uses_quorum_queues(app):
        return exchange.type != "direct" and delay >= _SHORTEST_NATIVE_DELAY
    # From RabbitMQ 4 on a worker can't raise its prefetch, so each held message uses some of it.
    return not connection.qos_semantics_matches_spec
