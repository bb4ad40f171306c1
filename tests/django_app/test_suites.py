"""Each test runs a suite from `inner`, in a project of its own."""

import textwrap

import pytest
import sqlalchemy as sa

from tests.django_app.conftest import Project, database_settings
from tests.support.databases import DRIVERS, with_driver

CASES = "tests.django_app.inner.django_cases"


def tables(url):
    return sa.inspect(sa.create_engine(url, poolclass=sa.NullPool)).get_table_names()


def test_handles_join_transactions(project):
    project.database["ATOMIC_REQUESTS"] = True
    project.pytest("transactions.py")


@pytest.mark.slow
def test_transactional_actions(project):
    project.settings["DATABASES"]["other"] = project.database
    project.pytest("actions.py")


@pytest.mark.slow
def test_queries_from_workflow_code(project):
    project.settings["DATABASES"]["other"] = project.database
    project.pytest("queries.py")


@pytest.mark.parametrize("suite", ["kills.py", "troubles.py"])
def test_on_real_workers(project, redis_server, suite):
    project.settings |= {"CELERY_BROKER_URL": redis_server.url, "CELERY_SKIPPER_LEASE": 2}
    project.pytest(suite)


@pytest.mark.parametrize("options", [[], ["--parallel=2"]], ids=["serial", "parallel"])
@pytest.mark.slow
def test_djangos_test_runner(project, database_url, options):
    if database_url.startswith("sqlite") and not options:  # the others have it in memory
        project.database["TEST"] = {"NAME": str(project.folder / "test.db")}

    output = project.manage("test", CASES, "--noinput", *options)

    assert "Destroying test database" in output
    assert tables(database_url) == []


@pytest.mark.slow
def test_pytest_django(project, database_url):
    output = project.pytest(
        "pytest_cases.py", "-p", "django", "-p", "skipper_celery", "--no-migrations"
    )

    # pytest-django only warns when it can't drop the database.
    assert "teardown test databases" not in output
    assert tables(database_url) == []


@pytest.mark.slow
def test_tests_with_no_test_database_leave_the_real_one_alone(sqlite_project, sqlite_url):
    assert "Ran 2 tests" in sqlite_project.manage("test", "tests.django_app.inner.no_database")
    sqlite_project.pytest("no_database.py", "-p", "django")

    assert tables(sqlite_url) == []


@pytest.mark.slow
def test_system_checks(sqlite_project):
    sqlite_project.settings["DATABASES"]["dummy"] = {"ENGINE": "django.db.backends.dummy"}
    sqlite_project.pytest("checks.py")


def test_the_tables_go_to_the_chosen_alias(sqlite_project, sqlite_url, postgresql_url):
    project = sqlite_project
    project.settings["DATABASES"]["runs"] = database_settings(postgresql_url)
    project.settings["SKIPPER_DB_ALIAS"] = "runs"

    project.manage("migrate")
    assert "skipper_runs" not in tables(sqlite_url) + tables(postgresql_url)
    project.manage("migrate", "--database=runs")

    assert "skipper_runs" in tables(postgresql_url)
    assert "skipper_runs" not in tables(sqlite_url)


def test_the_tables_belong_to_the_role_that_django_assumes(
    tmp_path, postgresql_server, postgresql_url
):
    project = Project(tmp_path, postgresql_url)
    role = project.database["NAME"]
    postgresql_server.execute(f"CREATE ROLE {role}")
    postgresql_server.execute(f"ALTER DATABASE {role} OWNER TO {role}")
    project.database["OPTIONS"] = {"assume_role": role}

    project.manage("migrate")

    with sa.create_engine(postgresql_url, poolclass=sa.NullPool).connect() as connection:
        owner = sa.text("SELECT tableowner FROM pg_tables WHERE tablename = 'skipper_runs'")
        assert connection.scalar(owner) == role


@pytest.mark.slow
def test_the_management_command(sqlite_project):
    script = (
        "import io; from django.core.management import call_command; out = io.StringIO(); "
        "call_command('skipper', 'list', '--count', stdout=out); print('counted', out.getvalue())"
    )
    assert "up to date" in sqlite_project.manage("skipper", "migrate", "--pythonpath", ".")
    assert "--status" in sqlite_project.manage("skipper", "list", "--help")
    assert "counted 0" in sqlite_project.manage("shell", "-c", script)


@pytest.mark.parametrize(("kind", "driver"), [(k, d) for k in DRIVERS for d in DRIVERS[k]])
def test_each_driver_on_an_unreliable_line(request, tmp_path, kind, driver):
    project = Project(tmp_path, with_driver(request.getfixturevalue(f"{kind}_url"), driver))
    project.pytest("infrastructure.py")

    script = "from django.db import connection; print(connection.Database.__name__.lower())"
    assert driver in project.manage("shell", "-c", script).split()


@pytest.mark.parametrize("driver", DRIVERS["postgresql"])
def test_skippers_connections_are_set_up_as_djangos_are(tmp_path, postgresql_url, driver):
    outside = sa.create_engine(postgresql_url, poolclass=sa.NullPool)
    with outside.begin() as connection:
        connection.exec_driver_sql("CREATE SCHEMA shop")
    script = textwrap.dedent("""
        from django.db import connection
        from django.db.backends.signals import connection_created
        from tests.django_app.project.ledger.workflows import echo

        def choose_the_schema(**_):
            connection.cursor().execute("SET search_path TO %s", ["shop"])

        connection_created.connect(choose_the_schema)
        print("It gave", echo.handle().start_inline(7).result())
    """)
    (tmp_path / "script.py").write_text(f"import django; django.setup(){script}")

    assert "It gave 7" in Project(tmp_path, with_driver(postgresql_url, driver)).python("script.py")
    assert "skipper_runs" in sa.inspect(outside).get_table_names("shop")
    assert tables(postgresql_url) == []
