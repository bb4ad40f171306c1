"""Writing a fixture once, and opening it on any database."""

import json
import shutil
import sqlite3
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path

import sqlalchemy as sa
from alembic import command
from alembic.config import Config

from skipper_celery.testing import Harness
from skipper_engine.store import migrate
from skipper_engine.store.types import Exact

SAVED_AT = datetime(2027, 1, 1, tzinfo=UTC)


def save(folder, leave_open, finish):
    """Writes the runs as `leave_open` leaves them, and what `finish` then made of them."""
    database = folder / "runs.sqlite3"
    assert not database.exists(), "A saved format is never written again."
    with Harness(f"sqlite:///{database}", now=SAVED_AT) as h:
        leave_open(h)
        with closing(sqlite3.connect(database)) as live, closing(sqlite3.connect("")) as copy:
            live.backup(copy)
            (folder / "expected.json").write_text(json.dumps(finish(h), indent=1) + "\n")
            copy.backup(live)
            live.execute("VACUUM")


def opened(folder, database_url, tmp_path):
    """A harness on the saved file, or on its rows in another database under their schema."""
    file = f"sqlite:///{shutil.copy(folder / 'runs.sqlite3', tmp_path)}"
    if not database_url.startswith("sqlite"):
        copy_rows(file, database_url)
    return Harness(file if database_url.startswith("sqlite") else database_url, now=SAVED_AT)


def copy_rows(source_url, target_url):
    source, target = sa.create_engine(source_url), sa.create_engine(target_url)
    tables = sa.MetaData()
    tables.reflect(source, only=lambda name, _: name != migrate.VERSION_TABLE)
    with source.connect() as reading, target.begin() as writing:
        config = Config(attributes={"connection": writing})
        config.set_main_option("script_location", str(Path(migrate.__file__).parent / "migrations"))
        command.upgrade(config, migrate.version(reading))
        for table in tables.sorted_tables:
            columns = [
                sa.column(c.name, Exact() if isinstance(c.type, sa.Text) else c.type.as_generic())
                for c in table.columns
            ]
            if rows := [dict(row) for row in reading.execute(table.select()).mappings()]:
                writing.execute(sa.table(table.name, *columns).insert(), rows)
    source.dispose()
    target.dispose()
