"""examples/flask_media, started with its one command and used over HTTP."""

import os
import re
import signal
import sqlite3
import sys
from contextlib import closing
from itertools import accumulate
from urllib.error import HTTPError
from urllib.parse import urlencode
from urllib.request import ProxyHandler, build_opener

import psutil
import pytest

from tests.support import eventually
from tests.support.cluster import ROOT
from tests.support.processes import Process


@pytest.fixture
def example(tmp_path):
    command = [sys.executable, ROOT / "examples" / "flask_media" / "run.py", "--port=0"]
    process = Process(command, tmp_path / "log", cwd=tmp_path)
    yield process
    process.kill()
    print((tmp_path / "log").read_text())


def fetch(url, **form):
    data = urlencode(form).encode() if form else None
    with build_opener(ProxyHandler({})).open(url, data, timeout=60) as response:
        return response.read().decode()


def most_at_once(database):
    """Each transcode counts from when it was queued until it ended."""
    with closing(sqlite3.connect(database)) as connection:
        query = "SELECT created_at, updated_at FROM skipper_runs WHERE queue = 'transcode'"
        spans = connection.execute(query).fetchall()
    changes = sorted(change for began, ended in spans for change in ((began, 1), (ended, -1)))
    return len(spans), max(accumulate(step for _, step in changes))


@pytest.mark.timeout(400)
@pytest.mark.server
def test_a_batch_of_500(example, tmp_path):
    site = eventually(lambda: re.search(r"Open (\S+)\n", (tmp_path / "log").read_text()), 60)[1]
    for bad in ({"title": " ", "size": 1}, {"title": "a", "size": 0}, {"title": "a", "size": "x"}):
        with pytest.raises(HTTPError, match="400"):
            fetch(f"{site}batches", **bad)
    with pytest.raises(HTTPError, match="404"):
        fetch(f"{site}batches/1")

    assert "of 500 done" in fetch(f"{site}batches", title="<b>Cats</b>", size=500)
    eventually(lambda: "COMPLETED" in fetch(f"{site}batches/1"), 300, interval=0.5)

    page = fetch(f"{site}batches/1")
    assert "495 of 500 done, 5 failed" in page
    assert sorted(map(int, re.findall(r"Clip (\d+) has no video", page))) == [*range(97, 500, 97)]
    for shown in (page, fetch(site)):
        assert "&lt;b&gt;Cats" in shown and "<b>" not in shown
    assert "delayed action" in fetch(f"{site}skipper/")
    assert most_at_once(tmp_path / "media.db") == (500, 20)

    workers = psutil.Process(example.pid).children(recursive=True)
    os.killpg(example.pid, signal.SIGINT)  # as Ctrl-C does
    eventually(lambda: not example.running, 60)
    assert len(workers) == 2
    assert not [worker for worker in workers if worker.is_running()]
    assert example.wait() == 0
