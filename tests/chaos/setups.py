"""The databases and brokers that a trial can run on."""

import sqlalchemy as sa

from tests.support.brokers import RabbitMQServer, RedisServer
from tests.support.databases import MariaDBServer, PostgreSQLServer
from tests.support.poolers import PgBouncerServer
from tests.support.proxy import Proxy
from tests.support.servers import HOST
from tests.support.standbys import PostgreSQLStandby

SETUPS = {
    "postgresql": "PostgreSQL and Redis",
    "pgbouncer": "PostgreSQL behind transaction-mode PgBouncer, and Redis",
    "mariadb": "MariaDB and RabbitMQ",
}
DATABASE = "chaos"


class Servers:
    """Skipper reaches the database through `line`, and then through the pooler if there is one."""

    def __init__(self, setup, stack):
        self._stack = stack
        if setup == "mariadb":
            self.database = stack.enter_context(MariaDBServer())
            self.broker = stack.enter_context(RabbitMQServer())
            self.profile = "rabbitmq"
            self.broker_url = f"amqp://guest:guest@{HOST}:{self.broker.port}//"
        else:
            self.database = stack.enter_context(PostgreSQLServer())
            self.broker = stack.enter_context(RedisServer())
            self.profile, self.broker_url = "redis", self.broker.url
        self.database.execute(f"CREATE DATABASE {DATABASE}")
        self._pooler = None
        if setup == "pgbouncer":
            self._pooler = stack.enter_context(PgBouncerServer(self.database))
            url = self._pooler.url(DATABASE)
        else:
            url = self.database.as_an_ordinary_user(self.database.url(DATABASE))
        self.line = stack.enter_context(Proxy(sa.make_url(url).port))
        self.database_url = self.line.url(url)

    def direct_engine(self):
        """As Skipper's user, but past the line and the pooler, to whichever server is primary."""
        engine = sa.create_engine(self.database_url, pool_pre_ping=True)
        sa.event.listen(engine, "do_connect", lambda *given: self._aim(given[-1]))
        self._stack.callback(engine.dispose)
        return engine

    def fail_over(self, pause):
        """Give the primary a standby, kill it, and promote the standby."""
        standby = self._stack.enter_context(PostgreSQLStandby(self.database))
        standby.synchronise()
        pause()
        self.database.kill()
        # Its clients get the standby first, while that can still only read.
        self.database = standby
        if self._pooler:
            self._pooler.point_at(standby)
        else:
            self.line.target = standby.port
        pause()
        standby.promote()

    def _aim(self, parameters):
        parameters["port"] = self.database.port
