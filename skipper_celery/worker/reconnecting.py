"""This module has a worker reconnect after broker errors that would otherwise end it or hang it."""

from typing import Any

from celery import bootsteps
from celery.concurrency import thread
from sqlalchemy.exc import IntegrityError

from skipper_celery import celery_internals


class ReconnectStep(bootsteps.StartStopStep):  # type: ignore[misc]
    """This bootstep works around one fault each with the SQL broker, Redis and RabbitMQ."""

    requires = ("celery.worker.consumer.connection:Connection",)

    def __init__(self, consumer: Any, **options: Any) -> None:
        # The embedded broker looks for a queue and then inserts it, which a new worker and the
        # first sender may both be doing.
        if consumer.conninfo.transport.driver_type == "sql":
            consumer.connection_errors += (IntegrityError,)
        if isinstance(consumer.pool, thread.TaskPool):
            celery_internals.restore_prefetch_in_the_main_thread(consumer)

    def start(self, consumer: Any) -> None:
        # After losing Redis, Celery 5.7 calls `collect()` and then `close()`. If the first couldn't
        # close the channel, the second tries again without a transport, to give back unacknowledged
        # messages, and raises AttributeError. Every armed timer is such a message.
        connection = consumer.connection
        if connection.transport.driver_type != "redis":
            return
        collect = connection.collect

        def collect_for_good(*args: Any, **kwargs: Any) -> None:
            collect(*args, **kwargs)
            celery_internals.forget_channel(connection)

        connection.collect = collect_for_good
