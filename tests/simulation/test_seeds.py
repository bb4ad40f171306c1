import os
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest
from click.testing import CliRunner

from skipper_celery.worker.sweeper import Sweeper
from tests.simulation.__main__ import main
from tests.simulation.faults import RATES
from tests.simulation.world import simulate

_PRINT_TRACES = """
from tests.simulation.world import simulate
for seed in range(12):
    print(*simulate(seed).trace, sep="\\n")
"""


def test_the_guarantees_hold_under_every_kind_of_fault():
    totals = Counter()
    for seed in range(250):
        report = simulate(seed)
        assert not report.failures, f"python -m tests.simulation --trace {seed}"
        totals.update(report.counts)
    reached = [
        *("runs COMPLETED", "runs FAILED", "runs CANCELLED", "runs TIMED_OUT", "undos"),
        *("machines", "child workflows", "delayed actions", "new generations"),
        *("sends aimed at a deadline", "sends in the middle of a turn"),
        *("crashes inside a transaction", "freezes inside a transaction", "machine timers"),
        *("reads during another's transaction", "waits for the write lock"),
        "transactions that the store rolled back",
        *("repeats of an unrecorded action", "retries by a person", "resolves by a person"),
        *("bugs in workflow code", "blocks", "cancels in the backoff of a call in doubt"),
        *("cancels that were too late", "undos of a completed child's charges"),
        *("signals applied between actions", "warm turns", "warm turns after another worker's"),
    ]
    assert [what for what in (*RATES, *reached) if not totals[what]] == []


def test_they_hold_for_branches_streams_and_withdrawals():
    totals = Counter()
    for seed in range(120):
        report = simulate(seed, "branches")
        assert not report.failures, f"python -m tests.simulation --trace {seed} --work branches"
        totals.update(report.counts)
    reached = [
        *("runs COMPLETED", "runs FAILED", "runs CANCELLED", "runs TIMED_OUT", "undos"),
        *("branches", "stream items", "signals withdrawn", "actions that were told to stop"),
        *("retries by a person", "resolves by a person", "warm turns after another worker's"),
    ]
    assert [what for what in reached if not totals[what]] == []


def test_they_hold_for_limits_schedules_and_other_starts():
    totals = Counter()
    for seed in range(40):
        report = simulate(seed, "flow")
        assert not report.failures, f"python -m tests.simulation --trace {seed} --work flow"
        totals.update(report.counts)
    reached = ("limited calls", "ticks", "debounced starts", "early signals", "runs CANCELLED")
    assert [what for what in reached if not totals[what]] == []


@pytest.mark.parametrize(("work", "seeds"), [("sagas", 40), ("branches", 10), ("flow", 4)])
def test_they_hold_where_runs_share_commits(work, seeds):
    totals = Counter()
    for seed in range(seeds):
        report = simulate(seed, work, "threads")
        how = f"--trace {seed} --work {work} --pool threads"
        assert not report.failures, f"python -m tests.simulation {how}"
        totals.update(report.counts)
    reached = ("shared claims", "shared commits", "requests that a lane did not answer in time")
    assert [what for what in reached if not totals[what]] == []


def test_a_seed_gives_the_same_trace_whatever_ran_before_it():
    traces = [simulate(seed).trace for seed in range(12)]
    assert [simulate(seed).trace for seed in reversed(range(12))] == traces[::-1]
    assert len(set(map(tuple, traces))) == 12


def test_a_seed_gives_the_same_trace_whatever_the_hash_seed():
    def printed(hash_seed):
        return subprocess.check_output(
            [sys.executable, "-c", _PRINT_TRACES],
            cwd=Path(__file__).parents[2],
            env=os.environ | {"PYTHONHASHSEED": hash_seed},
            text=True,
        )

    first = printed("1")
    assert "is COMPLETED" in first
    assert printed("2") == first


def test_the_command_prints_totals():
    result = CliRunner().invoke(main, ["--seeds", "3"])
    assert result.exit_code == 0
    assert "0  lost\n" in result.output
    assert "  crashes\n" in result.output


def test_the_command_says_how_to_replay_a_failing_seed(monkeypatch):
    monkeypatch.setattr(Sweeper, "sweep", lambda *args, **kwargs: None)
    result = CliRunner().invoke(main, ["--seeds", "5"])
    seed = result.output.split("python -m tests.simulation --trace ")[1].split()[0]
    replayed = CliRunner().invoke(main, ["--trace", seed])
    assert (result.exit_code, replayed.exit_code) == (1, 1)
    assert "FAILED (lost): These never ended" in replayed.output
