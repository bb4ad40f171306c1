"""Migrate, then run a worker and the web server until Ctrl-C. Usage: python run.py [port]"""

import os
import secrets
import signal
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import django
from django.contrib.auth import get_user_model
from django.core.management import call_command
from insurer import app


def prepare() -> None:
    # The example must never reach a real project's settings or broker.
    for name in [name for name in os.environ if name.startswith("CELERY_")]:
        del os.environ[name]
    os.environ["DJANGO_SETTINGS_MODULE"] = "insurer.settings"
    django.setup()
    call_command("migrate", verbosity=0)
    password = secrets.token_urlsafe(9)
    operator, _ = get_user_model().objects.get_or_create(
        username="operator", is_staff=True, is_superuser=True
    )
    operator.set_password(password)
    operator.save()
    print(f"To log in to the admin site: operator, {password}", flush=True)
    # The SQLite broker makes its tables without a lock, so have it done before there is a race.
    with app.connection_for_write() as broker:
        broker.default_channel.queue_declare(app.conf.task_default_queue)


def serve(port: str = "8000") -> None:
    secret = os.environ.setdefault("CLAIMS_BANK_SECRET", secrets.token_urlsafe())
    print(f"To play the bank: export CLAIMS_BANK_SECRET={secret}", flush=True)
    for stop in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(stop, lambda *_: sys.exit())
    with ExitStack() as stack:
        for command in (
            "-m celery --quiet -A insurer worker --pool=threads --concurrency=4",
            f"manage.py runserver --noreload --insecure 127.0.0.1:{int(port)}",
        ):
            process = subprocess.Popen(
                [sys.executable, *command.split()], cwd=Path(__file__).parent
            )
            stack.enter_context(process)
            stack.callback(process.kill)  # a claim in mid-action carries on at the next start
        os.wait()
        sys.exit("The worker or the web server has stopped.")


if __name__ == "__main__":
    prepare()
    serve(*sys.argv[1:])
