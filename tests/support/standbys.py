"""A throwaway synchronous standby of a throwaway PostgreSQL."""

from tests.support import eventually
from tests.support.databases import PostgreSQLServer
from tests.support.servers import HOST


class PostgreSQLStandby(PostgreSQLServer):
    def __init__(self, primary):
        super().__init__()
        self._primary = primary

    def prepare(self):
        self._postgres = self._primary._postgres
        self.run(
            self.find("pg_basebackup", self._postgres.parent),
            *("--host", HOST, "--port", self._primary.port, "--username", "postgres"),
            *("--pgdata=data", "--write-recovery-conf", "--checkpoint=fast", "--no-sync"),
        )

    def synchronise(self):
        """From its return on, the primary acknowledges no commit that the standby doesn't have."""
        primary = self._primary
        primary.configure("synchronous_standby_names", "*")
        is_synchronous = "SELECT 1 FROM pg_stat_replication WHERE sync_state = 'sync'"
        eventually(lambda: primary.execute(is_synchronous), 60)
        # This commit waits for all that came before it.
        primary.execute("COMMENT ON DATABASE postgres IS 'It has a standby.'")

    def promote(self):
        assert self.execute("SELECT pg_promote()") == [(True,)]
