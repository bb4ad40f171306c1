import subprocess
import sys
import textwrap

import pytest

from tests.canvas.conftest import calling  # noqa: F401


@pytest.fixture
def script(tmp_path):
    """Runs `app.py` in a new process, for what can't be undone in this one. Gives its output."""

    def run(source, *options, typed=""):
        (tmp_path / "app.py").write_text(textwrap.dedent(source).lstrip())
        command = [sys.executable, *options, "app.py"]
        done = subprocess.run(
            command, cwd=tmp_path, input=typed, capture_output=True, text=True, timeout=120
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout + done.stderr

    return run
