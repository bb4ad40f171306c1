"""The command. It exits with 1 on a verdict against, and with 77 if a server isn't installed."""

import argparse
import os
import random
import shutil
import sys
import tempfile
from pathlib import Path

import pytest

from tests.chaos import figures, judge, trial
from tests.chaos.faults import EXITED
from tests.chaos.setups import SETUPS

NOT_INSTALLED = 77
_MOST_RUNS = 100_000
_BREACHES_SHOWN = 20


def main(arguments=None):
    options = _parse(arguments)
    # These would point the trial at the developer's own servers.
    for name in [name for name in os.environ if name.startswith(("CELERY_", "SKIPPER_", "PG"))]:
        del os.environ[name]
    setups = [options.setup] if options.setup else SETUPS
    try:
        passed = [_passes(setup, options.pool, options.runs, options.seed) for setup in setups]
    except pytest.skip.Exception as missing:
        print(missing.msg)
        return NOT_INSTALLED
    return 0 if all(passed) else 1


def _parse(arguments):
    parser = argparse.ArgumentParser(prog="python -m tests.chaos", description=__doc__)
    parser.add_argument("--setup", choices=SETUPS, help="default: each in turn")
    parser.add_argument("--pool", choices=trial.POOLS, default="prefork", help="default: prefork")
    parser.add_argument("--runs", type=int, default=10_000, help="default: %(default)s")
    parser.add_argument("--seed", type=int, default=random.randrange(10**6), help="default: random")
    options = parser.parse_args(arguments)
    if not 10 <= options.runs <= _MOST_RUNS:
        parser.error(f"--runs must be from 10 to {_MOST_RUNS}")
    return options


def _passes(setup, pool, runs, seed):
    arguments = f"--setup {setup} --pool {pool} --runs {runs} --seed {seed}"
    print(f"{SETUPS[setup]}: {arguments}", flush=True)
    folder = Path(tempfile.mkdtemp(prefix="skipper-chaos-"))
    print(f"The ledger and the workers' logs are in {folder}, and stay if it fails.", flush=True)
    outcome = trial.run(setup, pool, runs, seed, folder)
    breaches = judge.breaches(outcome.evidence)
    print(*figures.report(outcome, breaches), sep="\n")
    for breach in breaches[:_BREACHES_SHOWN]:
        print(f"{breach.order}: {breach.detail}")
    # A slow shutdown breaks no promise. It is shown, and its logs are kept.
    passed = not breaches and not outcome.retried and EXITED not in outcome.mishaps
    print("PASSED\n" if passed else "FAILED\n", flush=True)
    if passed and not outcome.mishaps:
        shutil.rmtree(folder)
    return passed


if __name__ == "__main__":
    sys.exit(main())
