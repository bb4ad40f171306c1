"""Database URLs as hosts hand them out, with whichever driver is installed."""

import sys

import pytest
import sqlalchemy as sa

from skipper_engine.store import urls
from tests.store.helpers import add, send, statements


@pytest.mark.parametrize(
    ("server_kind", "scheme", "query", "missing", "driver"),
    [
        ("postgresql", "postgres", "?sslmode=prefer&pgbouncer=true", "psycopg2", "psycopg"),
        ("postgresql", "postgres", "?supa=base-pooler.x", "psycopg", "psycopg2"),
        ("postgresql", "postgresql", "\n", "psycopg", "psycopg2"),
        ("postgresql", "postgres+psycopg2", "", "psycopg", "psycopg2"),
        ("mariadb", "mysql", "?reconnect=true", "MySQLdb", "pymysql"),
        ("mariadb", "mysql", "?ssl-mode=DISABLED", "MySQLdb", "pymysql"),
        ("mariadb", "mysql2", "?ssl-mode=DISABLED", "pymysql", "mysqldb"),
        ("mariadb", "mariadb", "", "MySQLdb", "pymysql"),
    ],
)
def test_a_hosts_url(server_url, open_store, monkeypatch, scheme, query, missing, driver):
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, missing, None)
        store = open_store(f"{scheme}://{server_url.partition('://')[2]}{query}")
    add(store)

    assert (store.database.engine.driver, send(store).seq) == (driver, 1)
    assert store.runs.claim("r", 20, 50).start == b"input"


@pytest.mark.parametrize(
    ("driver", "mode", "expected"),
    [
        ("pymysql", "REQUIRED", {"ssl": {"ca": "ca.pem", "check_hostname": False}}),
        ("pymysql", "VERIFY_IDENTITY", {"ssl": {"ca": "ca.pem", "check_hostname": True}}),
        ("mysqldb", "VERIFY_CA", {"ssl": {"ca": "ca.pem"}, "ssl_mode": "VERIFY_CA"}),
    ],
)
def test_the_tls_that_a_url_asks_for_reaches_the_driver(driver, mode, expected):
    url = urls.parsed(f"mysql+{driver}://db/shop?ssl-mode={mode}&ssl-ca=ca.pem")
    _, options = sa.create_engine(url).dialect.create_connect_args(url)
    assert {name: value for name, value in options.items() if "ssl" in name} == expected


def test_migrating_needs_no_md5_of_the_servers(mariadb_url, mariadb_server, open_store):
    store = open_store(mariadb_url)
    with statements(store.database.engine) as seen:
        store.database.ensure_tables()

    assert not [sql for sql, _ in seen if "md5" in sql.lower()]
    # The release before this one takes the same lock.
    name = sa.make_url(mariadb_url).database
    ((lock,),) = mariadb_server.execute("SELECT concat('skipper_', md5(:name))", name=name)
    assert any("get_lock" in sql and lock in str(values) for sql, values in seen)
