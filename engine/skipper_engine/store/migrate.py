"""Creates the tables, and brings them up to date."""

import re
import threading
from io import StringIO
from pathlib import Path
from typing import Any

import sqlalchemy as sa

VERSION_TABLE = "skipper_version"
HEAD = "0005"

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
    """Whether the tables will do. A newer release's count, because migrations only add."""
    return (version(connection) or "") >= HEAD


def upgrade(connection: sa.Connection) -> None:
    """Applies the missing migrations. The caller holds the migration lock, and commits."""
    if not is_current(connection):
        _alembic(HEAD, connection=connection)
        _tidy(connection)


def _tidy(connection: sa.Connection) -> None:
    """Turns the app's error listeners back on, which looking for a table turns off on MySQL."""
    connection.execution_options(skip_user_error_events=False)


def script(url: sa.URL, since: str | None) -> str:
    """Gives the SQL that `upgrade` would send to tables of that version, or to none."""
    if since is not None and not (re.fullmatch(r"\d{4}", since) and "0001" <= since <= HEAD):
        raise ValueError(f"The schema's versions are 0001 to {HEAD}, and not {since!r}.")
    written = StringIO()
    target = f"{since or 'base'}:{HEAD}"
    _alembic(target, dialect_name=url.get_backend_name(), output_buffer=written, as_sql=True)
    return written.getvalue()


def load() -> tuple[Any, Any]:
    """Imports Alembic, which takes a fifth of a second and which few processes ever need."""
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
