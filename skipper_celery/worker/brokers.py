"""This module knows how brokers differ: in holding an ETA task, and in their priorities."""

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


def priority(app: Celery, usual: int | None, raised_by: int) -> int:
    """Return the priority of a message that is to go that much sooner than the usual ones."""
    if _is_redis(app.conf.broker_write_url, app.conf.broker_transport):  # there 0 goes first
        return min(max((usual or 0) - raised_by, 0), 9)
    return min(max((usual or 0) + raised_by, 0), 255)


def _is_redis(url: str | list[str] | None, transport: str | None) -> bool:
    first = url[0] if isinstance(url, list | tuple) else url
    return str(transport or first).startswith(("redis", "sentinel"))
