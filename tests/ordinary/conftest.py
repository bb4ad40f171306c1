import json
import os
import subprocess
import sys
import textwrap

import pytest

import skipper_celery as sk
from tests.support.http import QuietHandler, serving


class Handler(QuietHandler):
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


@pytest.fixture
def server():
    """It answers every request with its `status`, `headers` and `body`."""
    with serving(Handler, status=200, headers={}, body={}, block_on_close=False) as server:
        yield server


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
