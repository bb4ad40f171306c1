"""A small trial on each kind of database, with one fault of each kind."""

import signal
import sys

import pytest

from tests.chaos.__main__ import NOT_INSTALLED
from tests.support.cluster import ROOT
from tests.support.processes import Process


@pytest.mark.timeout(480)
@pytest.mark.parametrize("setup", ["postgresql", "mariadb"])
def test_a_small_trial_passes(setup, tmp_path):
    log = tmp_path / "output"
    command = [sys.executable, "-m", "tests.chaos", "--setup", setup, "--runs", 210, "--seed", 1]
    trial = Process(command, log, cwd=ROOT)
    try:
        code = trial.wait(450)
    finally:
        trial.stop(signal.SIGINT, timeout=20)

    output = log.read_text()
    if code == NOT_INSTALLED:
        pytest.skip(output.splitlines()[-1])
    assert code == 0, output
