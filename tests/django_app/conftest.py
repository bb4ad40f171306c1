import json
import os
import sys
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest
import sqlalchemy as sa

from tests.support import journal
from tests.support.processes import Process

ROOT = Path(__file__).parents[2]
INNER = Path(__file__).with_name("inner")


def database_settings(url):
    url = sa.make_url(url)
    engine = f"django.db.backends.{url.get_backend_name()}"
    if url.get_backend_name() == "sqlite":
        return {"ENGINE": f"{engine}3", "NAME": url.database, "OPTIONS": {"timeout": 30}}
    address = {"HOST": url.host, "PORT": url.port, "USER": url.username}
    return {"ENGINE": engine, "NAME": url.database, **address}


class Project:
    """Runs commands in the Django project. A command that fails shows its output."""

    def __init__(self, folder, database_url):
        self.folder = folder
        self.driver = sa.make_url(database_url).get_driver_name()
        self.database = database_settings(database_url)
        self.settings = {"DATABASES": {"default": self.database}}

    def python(self, *arguments):
        environment = os.environ | {
            "PYTHONPATH": os.pathsep.join(filter(None, [str(ROOT), os.getenv("PYTHONPATH")])),
            "DJANGO_SETTINGS_MODULE": "tests.django_app.project.settings",
            "SKIPPER_TESTS_DJANGO": json.dumps(self.settings),
            "SKIPPER_TESTS_DRIVER": self.driver,
            "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
            journal.FOLDER: str(self.folder),
        }
        log = self.folder / "output"
        log.write_text("")
        process = Process([sys.executable, *arguments], log, cwd=self.folder, env=environment)
        code = None
        with ExitStack() as stack, suppress(AssertionError):  # at the timeout too
            stack.callback(process.kill)
            code = process.wait(170)
        if code != 0:
            pytest.fail(log.read_text(), pytrace=False)
        return log.read_text()

    def manage(self, *arguments):
        return self.python("-m", "django", *arguments)

    def pytest(self, suite, *options):
        alone = ("-c", os.devnull, f"--confcutdir={INNER}", "-p", "no:cacheprovider")
        temp = f"--basetemp={self.folder / 'inner'}"
        return self.python("-m", "pytest", INNER / suite, "--tb=short", temp, *alone, *options)


@pytest.fixture
def project(tmp_path, database_url):
    return Project(tmp_path, database_url)


@pytest.fixture
def sqlite_project(tmp_path, sqlite_url):
    return Project(tmp_path, sqlite_url)
