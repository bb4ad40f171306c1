"""Saved runs go on under today's code as they did under the release that saved them."""

import json

import pytest

from skipper_celery import hosts
from tests.formats import saving
from tests.formats.format1_decisions import runs as format1
from tests.formats.format2 import runs as format2
from tests.formats.format2_branches import runs as branches
from tests.formats.format2_flow import runs as flow
from tests.formats.format2_recovery import runs as recovery


@pytest.mark.parametrize(
    "runs", [format1, format2, branches, flow], ids=["format 1", "format 2", "branches", "flow"]
)
def test_saved_runs_keep_their_keys_and_decisions(database_url, tmp_path, monkeypatch, runs):
    monkeypatch.setattr(hosts, "newest", None)
    with saving.opened(runs.FOLDER, database_url, tmp_path) as h:
        assert runs.finish(h) == json.loads((runs.FOLDER / "expected.json").read_text())


def test_encrypted_runs_and_reruns_go_on(database_url, tmp_path, monkeypatch):
    monkeypatch.setattr(hosts, "newest", None)
    recovery.skipper()
    with saving.opened(recovery.FOLDER, database_url, tmp_path) as h:
        assert recovery.finish(h) == json.loads((recovery.FOLDER / "expected.json").read_text())
