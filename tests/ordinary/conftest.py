import json
import os
import subprocess
import sys
import textwrap
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

import skipper_celery as sk


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self):
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        body = self.server.body
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(self.server.status)
        self.send_header("Content-Length", str(len(body)))
        for name, value in ({"Content-Type": "application/json"} | self.server.headers).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    do_GET = do_POST

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch):
    """It answers every request with its `status`, `headers` and `body`."""
    monkeypatch.setenv("NO_PROXY", "*")
    monkeypatch.setenv("no_proxy", "*")
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        vars(server).update(status=200, headers={}, body={}, block_on_close=False)
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


@pytest.fixture
def seen_twice(h):
    """Runs an action and gives what workflow code got from it: live, and then on replay."""

    def run(action):
        seen = []

        @sk.workflow
        def fetch() -> None:
            seen.append(action())
            sk.sleep(1)

        handle = fetch.handle().start()
        h.advance(1)
        assert handle.result() is None and len(seen) == 2
        return seen

    return run


@pytest.fixture
def python(tmp_path):
    """Runs a script in a new process, in the test's folder, and gives what it printed."""

    def run(source, *arguments):
        (tmp_path / "script.py").write_text(textwrap.dedent(source))
        command = [sys.executable, "script.py", *arguments]
        environment = os.environ | {"PYTHONDONTWRITEBYTECODE": "1"}
        done = subprocess.run(
            command, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=90
        )
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    return run
