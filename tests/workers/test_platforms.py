"""What macOS and Windows lack, as far as Linux can show it."""

import os
import subprocess
import sys

import celery
import pytest

from tests.support import journal
from tests.workers import hazards, shop
from tests.workers.runs import LEASE, SHORT_LEASE

# Python runs this first in every process, the demo's workers included.
AS_ON_WINDOWS = """
import os, signal
import random, threading, logging, concurrent.futures.thread, asyncio
del os.fork, os.register_at_fork, signal.SIGHUP
"""
IN_THE_HARNESS = """
import skipper_celery as sk
from skipper_celery.testing import Harness

@sk.workflow
def nap() -> int:
    sk.sleep(60)
    return 7

with Harness() as h:
    run = nap.handle().start()
    h.advance(60)
    print(run.result())
"""


@pytest.mark.skipif(celery.version_info < (5, 7), reason="Celery can't be told to spawn")
@pytest.mark.cluster(settings=SHORT_LEASE | {"worker_pool_start_method": "spawn"}, results=True)
def test_spawned_children(celery_setup):
    result = celery_setup.app.signature("skipper.workers.steps", ["a", "b"]).delay()
    assert len(result.get(60, interval=0.05)) == 2
    assert shop.Order.handle().start(0.2).result(60) == "shipped"

    hazards.hogger.handle("hog").start(2 * LEASE).result(60)
    assert journal.effects("hog") == ["hog"]


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["-c", IN_THE_HARNESS], "7"),
        pytest.param(
            ["-c", "from skipper_celery.cli import main; main()", "demo"],
            "was refunded",
            marks=pytest.mark.server,
        ),
    ],
    ids=["harness", "demo"],
)
@pytest.mark.slow
def test_with_no_fork_and_no_sighup(tmp_path, arguments, said):
    (tmp_path / "sitecustomize.py").write_text(AS_ON_WINDOWS)
    done = subprocess.run(
        [sys.executable, *arguments],
        env=os.environ
        | {"PYTHONPATH": os.pathsep.join(filter(None, [str(tmp_path), os.getenv("PYTHONPATH")]))},
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert done.returncode == 0 and said in done.stdout, done.stderr
