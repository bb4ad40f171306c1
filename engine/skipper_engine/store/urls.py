"""Reads a database URL, as hosting providers write them and as SQLAlchemy does."""

import sys
from importlib.util import find_spec

import sqlalchemy as sa

from skipper_engine.errors import ConfigurationError

_SCHEMES = {"postgres": "postgresql", "postgis": "postgresql", "mysql2": "mysql"}
# For a URL that names no driver: each driver's module, with the preferred one first.
_MYSQL_DRIVERS = ("MySQLdb", "pymysql")
_DRIVERS = {
    "postgresql": ("psycopg", "psycopg2"),
    "mysql": _MYSQL_DRIVERS,
    "mariadb": _MYSQL_DRIVERS,
}
# Hosts add these for the clients of other languages. Our drivers would refuse them.
_FOR_OTHERS = ("pgbouncer", "supa", "connection_limit", "pool_timeout", "reconnect")
# MySQL's modes of TLS, as PyMySQL spells them. Any `ssl_` option makes it insist on TLS.
_PYMYSQL_MODES = {
    "DISABLED": {"ssl_disabled": "true"},
    "PREFERRED": {},
    "REQUIRED": {"ssl_check_hostname": "false"},
    "VERIFY_CA": {"ssl_check_hostname": "false"},
    "VERIFY_IDENTITY": {"ssl_check_hostname": "true"},
}


def parsed(text: str | sa.URL) -> sa.URL:
    """Gives the URL with a driver chosen. It raises ValueError or ArgumentError if it is no URL."""
    url = sa.make_url(text.strip() if isinstance(text, str) else text)
    if "@" in (url.host or ""):
        # The end of a password. The driver would quote it as a host that it can't find.
        raise ValueError
    scheme, _, driver = url.drivername.lower().partition("+")
    scheme = _SCHEMES.get(scheme, scheme)
    if scheme not in _DRIVERS:
        return url
    driver = driver or next(filter(_is_installed, _DRIVERS[scheme]), _DRIVERS[scheme][0]).lower()
    url = url.set(drivername=f"{scheme}+{driver}").difference_update_query(_FOR_OTHERS)
    return url if scheme == "postgresql" else _with_mysqls_tls(url)


def _is_installed(module: str) -> bool:
    # `pymysql.install_as_MySQLdb()` puts one driver under the name of the other.
    if module in sys.modules:
        return getattr(sys.modules[module], "__name__", None) == module
    return find_spec(module) is not None


def _with_mysqls_tls(url: sa.URL) -> sa.URL:
    query = {name.replace("ssl-", "ssl_"): value for name, value in url.query.items()}
    if url.get_driver_name() != "pymysql" or "ssl_mode" not in query:
        return url.set(query=query)
    mode = str(query.pop("ssl_mode")).upper()
    if mode not in _PYMYSQL_MODES or (mode.startswith("VERIFY") and "ssl_ca" not in query):
        raise ConfigurationError(
            f"The database URL has ssl-mode={mode}. It must be DISABLED, PREFERRED or REQUIRED, "
            "or VERIFY_CA or VERIFY_IDENTITY together with ssl-ca=<the certificate's file>."
        )
    return url.set(query=query | _PYMYSQL_MODES[mode])
