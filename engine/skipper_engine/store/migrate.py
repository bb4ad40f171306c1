"""Creating the tables, and bringing them up to date."""

import re
import threading
from io import StringIO
from pathlib import Path
from typing import Any

import sqlalchemy as sa

VERSION_TABLE = "skipper_version"
HEAD = "0001"

# Alembic keeps the migration at work in a module global.
_alembic_lock = threading.Lock()


def version(connection: sa.Connection) -> str | None:
    has_table = sa.inspect(connection).has_table(VERSION_TABLE)
    _tidy(connection)
    if not has_table:
        return None
    found: str | None = connection.scalar(sa.text(f"SELECT version_num FROM {VERSION_TABLE}"))
    return found


def is_current(connection: sa.Connection) -> bool:
    """Tables from a newer release count: migrations only add, so both can run side by side."""
    return (version(connection) or "") >= HEAD


def upgrade(connection: sa.Connection) -> None:
    """The caller holds the database's migration lock, and commits."""
    if not is_current(connection):
        _alembic(HEAD, connection=connection)
        _tidy(connection)


def _tidy(connection: sa.Connection) -> None:
    """On MySQL, looking for a table leaves the app's listeners for errors turned off."""
    connection.execution_options(skip_user_error_events=False)


def script(url: sa.URL, since: str | None) -> str:
    """The SQL that `upgrade` would send to tables of that version, or to none."""
    if since is not None and not (re.fullmatch(r"\d{4}", since) and "0001" <= since <= HEAD):
        raise ValueError(f"The schema's versions are 0001 to {HEAD}, and not {since!r}.")
    written = StringIO()
    target = f"{since or 'base'}:{HEAD}"
    _alembic(target, dialect_name=url.get_backend_name(), output_buffer=written, as_sql=True)
    return written.getvalue()


def load() -> tuple[Any, Any]:
    """Alembic takes a fifth of a second to import, and few processes ever need it."""
    from alembic import command
    from alembic.config import Config

    return command, Config


def _alembic(target: str, **options: Any) -> None:
    command, make_config = load()
    config = make_config(attributes=options)
    scripts = str(Path(__file__).with_name("migrations"))
    config.set_main_option("script_location", scripts.replace("%", "%%"))
    with _alembic_lock:
        command.upgrade(config, target, sql=options.get("as_sql", False))
