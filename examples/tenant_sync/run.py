"""Runs the example with a real worker, in a temporary folder."""

import os
import subprocess
import sys
import tempfile
from contextlib import chdir
from pathlib import Path

import provider
from syncing import app, changed, skipper, subscribe, sync


def show() -> None:
    for tenant, zone in (("large", "Europe/Berlin"), ("small", "Asia/Tokyo")):
        subscribe(tenant, zone)
    large = sync.handle(skipper.trigger("nightly-large"))  # as if it were night already
    webhooks = [changed("small") for _ in range(20)]
    print(f"20 webhooks have made {sum(run.created for run in webhooks)} run.")

    contacts = {"small": webhooks[-1].result(120), "large": large.result(120)}
    runs = {"small": webhooks[-1].describe(), "large": large.describe()}
    for tenant, run in sorted(runs.items(), key=lambda item: item[1].finished_at):
        took = (run.finished_at - run.created_at).total_seconds()
        print(f"{tenant}: {contacts[tenant]} contacts in {took:.1f} s")
    print("The provider answered {} requests, and refused {}.".format(*provider.totals()))
    for schedule in skipper.schedules():
        print(f"{schedule.id} runs next at {schedule.next_at:%H:%M} UTC.")


if __name__ == "__main__":
    command = [sys.executable, "-m", "celery", "--quiet", "-A", "syncing", "worker", "-c", "4"]
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).resolve().parent)}
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        # The embedded broker makes its tables and its queue without a lock, so make them first.
        with app.connection_for_write() as connection:
            connection.default_channel.queue_declare("celery")
        worker = subprocess.Popen(command, env=environment, stderr=subprocess.DEVNULL)
        try:
            show()
        finally:
            worker.terminate()
            worker.wait()
