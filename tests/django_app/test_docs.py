"""The files of the Django tutorial, put into a new project as a reader would."""

import os
import re
import subprocess
import sys
from contextlib import ExitStack

from tests.django_app.conftest import ROOT
from tests.support.processes import Process

VISIT = """
from django.contrib.auth.models import User
from django.core.management import call_command
from django.test import Client
from shop import workflows

call_command("check", fail_level="WARNING")
client = Client(headers={"host": "localhost"})
assert client.post("/checkout/", {"total": 200}).json() == {"order": 1}
assert client.post("/orders/1/return/").status_code == 200
assert workflows.Cashback.handle("cashback-1").result(90) == 0

assert client.get("/skipper/").url.startswith("/admin/login/")
client.force_login(User.objects.create_superuser("ann"))
assert b"cashback-1" in client.get("/skipper/runs").content
"""


def test_the_page_makes_a_working_project(tmp_path, redis_server):
    environment = {k: v for k, v in os.environ.items() if k != "DJANGO_SETTINGS_MODULE"}
    where = {"cwd": tmp_path, "env": environment}

    def python(*arguments):
        ran = subprocess.run([sys.executable, *arguments], capture_output=True, text=True, **where)
        assert ran.returncode == 0, ran.stderr
        return ran.stderr

    def append(name, text):
        with (tmp_path / name).open("a") as file:
            file.write(text)

    python("-m", "django", "startproject", "mysite", ".")
    (tmp_path / "shop").mkdir()
    append("shop/__init__.py", "")
    page = (ROOT / "docs/tutorials/first-django-workflow.md").read_text()
    page, brokers = re.subn(r"(?<=CELERY_BROKER_URL = )\S+", repr(redis_server.url), page)
    assert brokers == 1
    for block, name in re.findall(
        r"^```py\n(# (\S+\.py)\n.*?)^```", page, re.DOTALL | re.MULTILINE
    ):
        append(name, block)

    for command in re.findall(r"^python (manage.py (?:makemigrations \w+|migrate))", page, re.M):
        python(*command.split())
    with ExitStack() as stack:
        command = re.search(r"celery -A \w+ worker", page)[0].split()
        worker = Process([sys.executable, "-m", *command], tmp_path / "log", **where)
        stack.callback(worker.kill)
        assert "Ran 1 test" in python("manage.py", "test")
        python("manage.py", "shell", "-c", VISIT)
