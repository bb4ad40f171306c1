"""Starts the site and a worker, with their data in the working directory. Ctrl-C stops both."""

import argparse
import os
import signal
import socket
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path

import uvicorn
from agent.tasks import celery, skipper
from agent.web import app


def keep_a_worker_running(stopping):
    command = [sys.executable, "-m", "celery", "--quiet", "-A", "agent.tasks", "worker"]
    command += ["--pool=threads", "--concurrency=8"]
    path = os.pathsep.join([str(Path(__file__).resolve().parent), *sys.path])
    while not stopping.is_set():
        with subprocess.Popen(command, env=os.environ | {"PYTHONPATH": path}) as worker:
            print(f"The worker is process {worker.pid}.", flush=True)
            while not stopping.wait(0.5) and worker.poll() is None:
                pass
            worker.kill()  # safe at any moment: the next one goes on from there


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--port", type=int, default=8000)
    listener = socket.create_server(("127.0.0.1", parser.parse_args().port))
    # Celery would prefer these to the example's own broker.
    for name in [name for name in os.environ if name.startswith("CELERY_")]:
        del os.environ[name]
    for stop in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(stop, signal.default_int_handler)
    skipper.migrate()
    # The embedded broker makes its tables and queues without a lock, so make them first.
    with celery.connection_for_write() as connection:
        connection.default_channel.queue_declare("celery")

    stopping = threading.Event()
    threading.Thread(target=keep_a_worker_running, args=[stopping]).start()
    # Open streams would hold up a shutdown for as long as their runs last.
    config = uvicorn.Config(app, log_level="warning", timeout_graceful_shutdown=1)
    try:
        print(f"Open http://127.0.0.1:{listener.getsockname()[1]}/", flush=True)
        with suppress(KeyboardInterrupt):
            uvicorn.Server(config).run([listener])
    finally:
        stopping.set()


if __name__ == "__main__":
    main()
