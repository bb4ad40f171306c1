"""Throwaway PostgreSQL and MariaDB servers. Both keep their durable commit defaults."""

import os
import signal
import uuid
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path

import sqlalchemy as sa

from tests.support.servers import HOST, Server
from tests.support.waiting import eventually

DATABASES = ("sqlite", "postgresql", "mariadb")
DRIVERS = {"postgresql": ("psycopg", "psycopg2"), "mariadb": ("pymysql", "mysqldb")}
# With this variable, every test uses the second driver of each pair.
_CHOSEN = int(os.environ.get("SKIPPER_TESTS_OTHER_DRIVERS", 0))
POSTGRESQL_SCHEME = f"postgresql+{DRIVERS['postgresql'][_CHOSEN]}"
MYSQL_SCHEME = f"mysql+{DRIVERS['mariadb'][_CHOSEN]}"


def with_driver(url, driver):
    url = sa.make_url(url)
    return url.set(drivername=f"{url.get_backend_name()}+{driver}").render_as_string(False)


class DatabaseServer(Server):
    admin_database = None
    ordinary_user = ()

    def url(self, database):
        raise NotImplementedError

    def disconnect(self, database, through=None):
        """End every connection to `database`, as a failover does."""
        raise NotImplementedError

    def as_an_ordinary_user(self, url):
        """The URL with a new user, named for the database, to whom the server's limits apply."""
        name = sa.make_url(url).database
        for statement in self.ordinary_user:
            self.execute(statement.format(name))
        return sa.make_url(url).set(username=name).render_as_string()

    def set_read_only(self, is_on):
        """For the sessions that are open, and for new ones."""
        raise NotImplementedError

    def begin_sessions_read_only(self, database, is_on):
        """For new sessions only, which stay as they began."""
        raise NotImplementedError

    def refuse_connections(self, user, is_on):
        raise NotImplementedError

    @contextmanager
    def fresh_database(self):
        name = f"test_{uuid.uuid4().hex[:12]}"
        self.execute(f"CREATE DATABASE {name}")
        try:
            yield self.url(name)
        finally:
            self.start()
            self.drop(name)

    def drop(self, database):
        # A transaction that the test left open would block the drop.
        self.disconnect(database)
        self.execute(f"DROP DATABASE {database}")

    def execute(self, statement, through=None, **parameters):
        """Run one statement as the superuser, outside any test's database, and return its rows."""
        engine = sa.create_engine(
            self.url(self.admin_database),
            poolclass=sa.NullPool,
            isolation_level="AUTOCOMMIT",
            connect_args={"connect_timeout": 10},
        )
        with nullcontext(through) if through else engine.connect() as connection:
            result = connection.execute(sa.text(statement), parameters)
            return result.all() if result.returns_rows else []

    def answers(self):
        try:
            return self.execute("SELECT 1")
        except sa.exc.OperationalError:
            return False


class PostgreSQLServer(DatabaseServer):
    package = "postgresql"
    account = "postgres"
    admin_database = "postgres"
    ordinary_user = ("CREATE ROLE {0} LOGIN", "ALTER DATABASE {0} OWNER TO {0}")
    stop_signal = signal.SIGINT  # SIGTERM would wait for every client to leave.

    def prepare(self):
        # Debian keeps these programs off the PATH.
        installed = sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True)
        initdb = self.find("initdb", *installed)
        self._postgres = self.find("postgres", initdb.parent)
        self.run(
            initdb,
            "--pgdata=data",
            "--username=postgres",
            "--auth=trust",
            "--encoding=UTF8",
            "--no-locale",
            "--no-sync",  # Only for these first files.
        )

    def command(self):
        return [
            self._postgres,
            *("-D", "data"),
            f"--listen_addresses={HOST}",
            f"--port={self.port}",
            "--unix_socket_directories=",
            "--max_connections=300",
            "--dynamic_shared_memory_type=mmap",  # In our folder, so a kill leaves none behind.
        ]

    def url(self, database):
        return f"{POSTGRESQL_SCHEME}://postgres@{HOST}:{self.port}/{database}"

    def disconnect(self, database, through=None):
        self.execute(
            "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = :name",
            through,
            name=database,
        )

    def configure(self, name, value):
        self.execute(f"ALTER SYSTEM SET {name} = '{value}'")
        self.execute("SELECT pg_reload_conf()")
        eventually(lambda: self.execute(f"SHOW {name}") == [(value,)])

    def set_read_only(self, is_on):
        self.configure("default_transaction_read_only", "on" if is_on else "off")

    def begin_sessions_read_only(self, database, is_on):
        self.execute(f"ALTER DATABASE {database} SET default_transaction_read_only = {is_on}")

    def refuse_connections(self, user, is_on):
        self.execute(f"ALTER ROLE {user} CONNECTION LIMIT {0 if is_on else -1}")

    def drop(self, database):
        self.execute(f"DROP DATABASE {database} WITH (FORCE)")

    def discard(self):
        # An immediate shutdown still releases the System V shared memory, unlike SIGKILL.
        self.process.stop(signal.SIGQUIT, timeout=10)


class MariaDBServer(DatabaseServer):
    package = "mariadb-server"
    account = "mysql"
    admin_database = "mysql"
    ordinary_user = ("CREATE USER {0}@localhost", "GRANT ALL ON {0}.* TO {0}@localhost")

    def prepare(self):
        self._mariadbd = self.find("mariadbd")
        self.run(
            self.find("mariadb-install-db"),
            *self._storage_options(),
            "--auth-root-authentication-method=normal",
            "--skip-test-db",
        )

    def command(self):
        return [
            self._mariadbd,
            *self._storage_options(),
            f"--bind-address={HOST}",
            f"--port={self.port}",
            f"--socket={self.folder}/socket",
            "--max-connections=300",
            # Debian's defaults. This collation ignores case, accents and trailing spaces.
            "--character-set-server=utf8mb4",
            "--collation-server=utf8mb4_general_ci",
        ]

    def url(self, database):
        return f"{MYSQL_SCHEME}://root@{HOST}:{self.port}/{database}"

    def disconnect(self, database, through=None):
        query = "SELECT id FROM information_schema.processlist WHERE db = :name"
        for (connection_id,) in self.execute(query, through, name=database):
            with suppress(sa.exc.OperationalError):  # It may have left since.
                self.execute(f"KILL {connection_id}", through)

    def set_read_only(self, is_on):
        self.execute(f"SET GLOBAL read_only = {is_on}")

    def begin_sessions_read_only(self, database, is_on):
        self.execute(f"SET GLOBAL tx_read_only = {is_on}")

    def refuse_connections(self, user, is_on):
        self.execute(f"ALTER USER {user}@localhost WITH MAX_USER_CONNECTIONS {-1 if is_on else 0}")

    def _storage_options(self):
        return [
            "--no-defaults",
            f"--datadir={self.folder}/data",
            f"--tmpdir={self.folder}",  # Servers that share one delete each other's files.
            "--innodb-log-file-size=32M",
        ]
