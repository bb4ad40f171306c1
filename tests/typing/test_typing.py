from pathlib import Path

import pytest
from mypy import api

HERE = Path(__file__).parent


@pytest.mark.slow
def test_mypy_accepts_right_usage_and_reports_each_mistake(tmp_path, monkeypatch):
    # Strict mode fails on an ignore that isn't needed, and so on a mistake that goes unreported.
    monkeypatch.setenv("MYPYPATH", f"{HERE.parents[1]}:{HERE.parents[1] / 'engine'}")
    monkeypatch.chdir(tmp_path)
    files = [str(path) for path in HERE.glob("usage*.py")]
    output, errors, code = api.run(["--strict", "--follow-imports=silent", *files])
    assert code == 0, output + errors
