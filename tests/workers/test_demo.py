"""`skipper demo`, as a user runs it."""

import os
import re
import signal
import sysconfig
from pathlib import Path

import psutil
import pytest

from tests.support import eventually
from tests.support.processes import Process

pytestmark = pytest.mark.server


class Demo:
    def __init__(self, folder):
        self.log, self.cwd, self.temp = folder / "output", folder / "cwd", folder / "temp"
        self.cwd.mkdir()
        self.temp.mkdir()
        command = [Path(sysconfig.get_path("scripts"), "skipper"), "demo"]
        environment = os.environ | {"TMPDIR": str(self.temp)}
        self.process = Process(command, self.log, cwd=self.cwd, env=environment)

    def workers(self):
        return [int(pid) for pid in re.findall(r"\(pid (\d+)\)", self.log.read_text())]

    def finish(self):
        """Returns the exit code, having checked that nothing was left behind."""
        eventually(lambda: not self.process.running, 120)
        # Before wait(), which would clear them away.
        assert not [pid for pid in self.workers() if psutil.pid_exists(pid)]
        assert not [*self.cwd.iterdir(), *self.temp.iterdir()]
        return self.process.wait()


@pytest.fixture
def demo(tmp_path):
    demo = Demo(tmp_path)
    yield demo
    demo.process.kill()


def test_the_demo_tells_its_story(demo):
    assert demo.finish() == 0, demo.log.read_text()

    output = demo.log.read_text()
    assert len(demo.workers()) == 2
    assert "Killed the worker with SIGKILL." in output
    assert "order-1: COMPLETED (parcel-for-order-1)" in output
    assert "order-2: FAILED" in output
    assert re.findall(r"(order-\d) +(\w+) +(\d)x, with 1 key", output) == [
        ("order-1", "charge", "1"),
        ("order-1", "reserve", "2"),
        ("order-1", "ship", "1"),
        ("order-2", "charge", "1"),
        ("order-2", "reserve", "1"),
        ("order-2", "refund", "1"),
    ]


def test_a_terminated_demo_stops_its_worker(demo):
    eventually(demo.workers, 60)

    demo.process.send(signal.SIGTERM)

    assert demo.finish() == 128 + signal.SIGTERM
