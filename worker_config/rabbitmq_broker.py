"""RabbitMQ as the broker, with classic queues."""

import os

broker_url = os.environ["CELERY_BROKER_URL"]  # amqp://shop:secret@localhost:5672/shop
skipper_database_url = os.environ["SKIPPER_DATABASE_URL"]  # postgresql+psycopg:///shop

# Outlast an outage of any length. By default a worker exits after 100 attempts to reconnect.
broker_connection_max_retries = None

# Celery's default. Quorum queues work too, but a lost wake-up is sent again, so runs don't need
# a replicated queue.
task_default_queue_type = "classic"

# The default too. A timer stays unacknowledged for up to this many seconds, and a worker exits if
# that passes the server's consumer_timeout (30 minutes unless changed). Keep it far below.
# `skipper doctor` checks it against that default, as it can't see the server's own setting.
skipper_horizon = 30
