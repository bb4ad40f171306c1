"""Creating the tables."""

import subprocess
import sys
from pathlib import Path

import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory

from skipper_engine.store import migrate, schema
from tests.store.helpers import add, sql

STARTER = """
import sys
import alembic.command
from skipper_engine.store.database import Database
from skipper_engine.store.store import Store
from tests.store.helpers import add

store = Store(Database.at(sys.argv[1]), "default")
print(flush=True)
sys.stdin.read()
add(store, sys.argv[2])
"""


def differences(store):
    def compare(connection):
        options = {"version_table": migrate.VERSION_TABLE, "compare_server_default": True}
        context = MigrationContext.configure(connection, opts=options)
        return compare_metadata(context, schema.metadata)

    return store.database.statement(compare)


def test_the_migrations_give_todays_schema(store):
    assert differences(store) == []
    inspector = sa.inspect(store.database.engine)
    for name, table in schema.metadata.tables.items():
        key = inspector.get_pk_constraint(name)["constrained_columns"]
        assert key == table.primary_key.columns.keys()


def test_head_is_the_newest_migration():
    scripts = ScriptDirectory(str(Path(migrate.__file__).with_name("migrations")))
    assert scripts.get_heads() == [migrate.HEAD]


def test_the_version_table_of_the_app_is_left_alone(database_url, store, app_engine):
    with app_engine(database_url).begin() as connection:
        connection.exec_driver_sql("CREATE TABLE alembic_version (version_num VARCHAR(32))")
        connection.exec_driver_sql("INSERT INTO alembic_version VALUES ('abc')")
    add(store)
    assert sql(store, "SELECT * FROM alembic_version") == [("abc",)]
    names = sa.inspect(store.database.engine).get_table_names()
    assert [name for name in names if not name.startswith("skipper_")] == ["alembic_version"]


@pytest.mark.slow
def test_ten_processes_create_the_tables_at_once(database_url, store):
    options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    root = Path(__file__).parents[2]
    processes = [
        subprocess.Popen([sys.executable, "-c", STARTER, database_url, str(n)], cwd=root, **options)
        for n in range(10)
    ]
    for process in processes:
        process.stdout.readline()
    for process in processes:
        process.stdin.close()
        process.stdout.close()
    assert [process.wait() for process in processes] == [0] * 10
    assert len(store.schedule.earliest(99)) == 10
    assert sql(store, "SELECT * FROM skipper_version") == [(migrate.HEAD,)]


@pytest.mark.parametrize("at", ["CREATE UNIQUE INDEX", "INSERT INTO skipper_version"])
def test_a_creation_that_died_halfway_is_completed(database_url, open_store, at):
    first = open_store(database_url)

    @sa.event.listens_for(first.database.engine, "before_cursor_execute")
    def die(connection, cursor, statement, *_):
        if statement.startswith(at):
            raise InterruptedError

    with pytest.raises(InterruptedError):
        first.database.ensure_tables()
    assert differences(open_store(database_url)) == []


@pytest.mark.slow
def test_a_database_from_a_newer_release_opens(database_url, store, open_store):
    sql(store, "ALTER TABLE skipper_runs ADD COLUMN novelty INT")
    sql(store, "UPDATE skipper_version SET version_num = '0999'")
    older = open_store(database_url)
    assert add(older) == older.runs.get("r")
    assert sql(older, "SELECT * FROM skipper_version") == [("0999",)]
