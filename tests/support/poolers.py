"""A throwaway PgBouncer in transaction mode, in front of a throwaway PostgreSQL."""

import signal
import socket

from tests.support.databases import POSTGRESQL_SCHEME
from tests.support.servers import HOST, Server


class PgBouncerServer(Server):
    package = "pgbouncer"
    account = "postgres"  # It refuses to run as root.

    def __init__(self, postgresql):
        super().__init__()
        self._postgresql = postgresql

    def prepare(self):
        self._program = self.find("pgbouncer")
        self._write_settings()

    def point_at(self, postgresql):
        self._postgresql = postgresql
        self._write_settings()
        self.process.send(signal.SIGHUP)

    def _write_settings(self):
        lines = [
            "[databases]",
            f"* = host={HOST} port={self._postgresql.port} user=postgres",
            "[pgbouncer]",
            f"listen_addr = {HOST}",
            f"listen_port = {self.port}",
            "unix_socket_dir =",
            "auth_type = any",
            "pool_mode = transaction",
            "max_client_conn = 300",
            # Fewer than the clients, and in turn, so that state left on a connection would show.
            "default_pool_size = 8",
            "server_round_robin = 1",
            "server_login_retry = 1",  # The default makes each database restart last 15 s.
        ]
        (self.folder / "pgbouncer.ini").write_text("\n".join(lines) + "\n")

    def command(self):
        return [self._program, "pgbouncer.ini"]

    def answers(self):
        with socket.socket() as probe:
            return probe.connect_ex((HOST, self.port)) == 0

    def url(self, database):
        return f"{POSTGRESQL_SCHEME}://postgres@{HOST}:{self.port}/{database}"
