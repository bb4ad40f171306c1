"""Throwaway Redis and RabbitMQ servers."""

import secrets
import socket
import sys
import uuid
from contextlib import contextmanager

import amqp
import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from tests.support.servers import HOST, Server


class RedisServer(Server):
    package = "redis-server"

    @property
    def url(self):
        return f"redis://{HOST}:{self.port}/0"

    def prepare(self):
        self._program = self.find("redis-server")

    def command(self):
        return [
            self._program,
            *("--bind", HOST),
            *("--port", self.port),
            *("--save", ""),
            *("--appendonly", "yes"),  # So that only flush() loses messages, and a restart doesn't.
        ]

    def client(self):
        return redis.Redis(HOST, self.port, socket_timeout=10, retry=Retry(NoBackoff(), 0))

    def answers(self):
        try:
            with self.client() as client:
                return client.ping()
        except (redis.ConnectionError, redis.TimeoutError):
            return False

    def flush(self):
        with self.client() as client:
            client.flushall()


class SentinelServer(RedisServer):
    """It watches one Redis, which it knows as "main"."""

    def __init__(self, main):
        super().__init__()
        self._main = main

    @property
    def url(self):
        return f"sentinel://{HOST}:{self.port}/0"

    def command(self):
        (self.folder / "sentinel.conf").write_text(
            f"bind {HOST}\nport {self.port}\nsentinel monitor main {HOST} {self._main.port} 1\n"
        )
        return [self._program, "sentinel.conf", "--sentinel"]


class MotoServer(Server):
    """A stand-in for Amazon SQS."""

    package = "moto"

    @property
    def url(self):
        return f"sqs://key:secret@{HOST}:{self.port}"

    def prepare(self):
        pass

    def command(self):
        return [sys.executable, "-m", "moto.server", "--host", HOST, "--port", self.port]

    def answers(self):
        with socket.socket() as probe:
            return probe.connect_ex((HOST, self.port)) == 0


class RabbitMQServer(Server):
    package = "rabbitmq-server"

    def prepare(self):
        # What Debian puts on the PATH are wrappers for the system's own node and its folders.
        self._program = self.find("rabbitmq-server", "/usr/lib/rabbitmq/bin")
        self._ctl = self.find("rabbitmqctl", self._program.parent)
        epmd = self.find("epmd")
        self._epmd_port = self.reserve_port()
        self._node_port = self.reserve_port()

        cookie = self.folder / ".erlang.cookie"
        cookie.touch(mode=0o600)
        cookie.write_text(secrets.token_hex(16))
        (self.folder / "rabbitmq-env.conf").touch()
        (self.folder / "enabled_plugins").write_text("[].\n")
        (self.folder / "rabbitmq.conf").write_text(f"listeners.tcp.1 = {HOST}:{self.port}\n")

        # Left to itself, Erlang starts epmd as a daemon that outlives the node.
        self.spawn([epmd, "-address", HOST, "-port", self._epmd_port])

    def command(self):
        return [self._program]

    def environment(self):
        return super().environment() | {
            "ERL_EPMD_ADDRESS": HOST,
            "ERL_EPMD_PORT": str(self._epmd_port),
            "ERL_FLAGS": "-start_epmd false -kernel inet_dist_use_interface {127,0,0,1}",
            "RABBITMQ_NODENAME": f"skipper-{self.port}@localhost",
            "RABBITMQ_DIST_PORT": str(self._node_port),
            "RABBITMQ_CONF_ENV_FILE": f"{self.folder}/rabbitmq-env.conf",
            "RABBITMQ_CONFIG_FILE": f"{self.folder}/rabbitmq.conf",
            "RABBITMQ_CONFIG_FILES": f"{self.folder}/conf.d",
            "RABBITMQ_ADVANCED_CONFIG_FILE": f"{self.folder}/advanced.config",
            "RABBITMQ_ENABLED_PLUGINS_FILE": f"{self.folder}/enabled_plugins",
            "RABBITMQ_MNESIA_BASE": f"{self.folder}/data",
            "RABBITMQ_LOG_BASE": f"{self.folder}/log",
            "RABBITMQ_LOGS": "-",
            # Erlang would otherwise pin the schedulers of every node to the same cores.
            "RABBITMQ_SCHEDULER_BIND_TYPE": "u",
        }

    def answers(self):
        try:
            with amqp.Connection(f"{HOST}:{self.port}", connect_timeout=10):
                return True
        except (OSError, amqp.AMQPError):
            return False

    def ctl(self, *arguments):
        """Run rabbitmqctl against this node. Its output goes to `log()`."""
        self.run(self._ctl, *arguments)

    @contextmanager
    def fresh_vhost(self):
        # It is not deleted: that takes another second, and the node is thrown away anyway.
        name = f"test_{uuid.uuid4().hex[:12]}"
        self.ctl("add_vhost", name)
        self.ctl("set_permissions", "--vhost", name, "guest", ".*", ".*", ".*")
        yield f"amqp://guest:guest@{HOST}:{self.port}/{name}"
