"""This script plays the demo with real processes, and checks it as it goes."""

import os
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import chdir, contextmanager
from decimal import Decimal
from pathlib import Path
from typing import Any

import click

import skipper_celery as sk

_PATIENCE_SECONDS = 25
_EXPECTED = {
    ("order-1", "charge"): 1,
    ("order-1", "reserve"): 2,
    ("order-1", "ship"): 1,
    ("order-2", "charge"): 1,
    ("order-2", "reserve"): 1,
    ("order-2", "refund"): 1,
}


def run_demo() -> None:
    # The demo must never reach a real broker, which Celery would take from the environment.
    for name in [name for name in os.environ if name.startswith("CELERY_")]:
        del os.environ[name]
    for stop in (signal.SIGTERM, getattr(signal, "SIGHUP", signal.SIGTERM)):  # Windows has none
        signal.signal(stop, lambda number, _: sys.exit(128 + number))  # so that workers are stopped
    with tempfile.TemporaryDirectory(prefix="skipper-demo-") as folder, chdir(folder):
        _tell(time.monotonic())


def _tell(began: float) -> None:
    from skipper_celery.demo import shop

    def say(text: str) -> None:
        click.echo(f"{time.monotonic() - began:5.1f}s  {text}")

    def effects() -> list[list[str]]:
        text = shop.EFFECTS.read_text() if shop.EFFECTS.exists() else ""
        return [line.split() for line in text.splitlines()]

    shop.WAREHOUSE_HANGS.touch()
    first = shop.Checkout.handle("order-1").start(shop.Order("order-1", Decimal("49.90"), 86400))
    with _worker() as worker:
        say(f"Started order-1, and a Celery worker (pid {worker.pid}).")
        _until("order-1 to reach the warehouse", lambda: len(effects()) >= 2)
        say("The card is charged, and the worker is in the middle of reserving stock.")
    say("Killed the worker with SIGKILL." if os.name == "posix" else "Killed the worker.")
    shop.WAREHOUSE_HANGS.unlink()

    with _worker() as worker:
        say(f"Started another worker (pid {worker.pid}).")
        second = shop.Checkout.handle("order-2").start(shop.Order("order-2", Decimal("15.00"), 2))
        say("Started order-2, which waits 2 seconds for an approval that never comes.")
        _until("order-1 to recover", lambda: first.describe().status == sk.Status.WAITING)
        say("The new worker took order-1 over. It waits for an approval.")
        first.signal(shop.Checkout.review, True)
        say("Sent the approval.")
        for run in (first, second):
            _until(f"{run.id} to end", lambda run=run: run.describe().status.is_final)  # type: ignore[misc]
        say("Both orders have ended.")

    for run in (first, second):
        _print_history(run)
    _print_and_check(effects())
    endings = (first.describe().status, second.describe().status)
    if endings != (sk.Status.COMPLETED, sk.Status.FAILED):
        raise click.ClickException(f"The orders ended as {endings[0]} and {endings[1]}.")
    click.echo(
        "\nThe recorded charge was not repeated. The one action in flight at the kill ran again,"
        "\nwith the same idempotency key. The order that nobody approved was refunded."
    )


@contextmanager
def _worker() -> Iterator[subprocess.Popen[bytes]]:
    # The threads pool is one process, so one SIGKILL leaves nothing behind.
    command = [sys.executable, "-m", "celery", "-A", "skipper_celery.demo.shop", "worker"]
    options = ["--pool=threads", "--concurrency=2", "--loglevel=INFO"]
    with open("worker.log", "ab") as log:
        worker = subprocess.Popen([*command, *options], stdout=log, stderr=log)
    try:
        yield worker
    finally:
        worker.kill()
        worker.wait()


def _until(what: str, done: Callable[[], bool]) -> None:
    give_up = time.monotonic() + _PATIENCE_SECONDS
    while not done():
        if time.monotonic() > give_up:
            log = Path("worker.log").read_text()
            raise click.ClickException(f"Gave up waiting for {what}. The workers said:\n{log}")
        time.sleep(0.05)


def _print_history(run: sk.Handle[Any]) -> None:
    info = run.describe()
    click.secho(f"\n{info.id}: {info.status} ({info.result or info.reason})", bold=True)
    for entry in run.history():
        seconds = ((entry.at or info.created_at) - info.created_at).total_seconds()
        line = f"  {seconds:4.1f}s  {entry.kind:7}{entry.name or '':9}{entry.outcome:9}"
        click.echo(f"{line}{entry.result or ''}".rstrip())


def _print_and_check(effects: list[list[str]]) -> None:
    runs = Counter((order, action) for order, action, _ in effects)
    keys = Counter((order, action) for order, action, _ in set(map(tuple, effects)))
    click.secho("\nHow often each action really ran", bold=True)
    for (order, action), count in sorted(runs.items(), key=lambda item: item[0][0]):
        click.echo(f"  {order}  {action:8} {count}x, with {keys[order, action]} key")
    if runs != _EXPECTED or set(keys.values()) != {1}:
        raise click.ClickException(f"Expected {_EXPECTED}, each with one key.")
