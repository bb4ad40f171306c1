"""The benchmarks still fit the library, and refuse a figure whose work was not done once."""

import pytest

from benchmarks.cases import timers
from benchmarks.cases.measures import inline_ms
from benchmarks.rig.checks import Unsound
from benchmarks.rig.contenders import Skipper
from benchmarks.rig.lab import Database, Lab
from benchmarks.rig.servers import Redis


@pytest.mark.server
def test_a_measurement_stands_only_if_each_action_ran_once():
    with Redis() as redis, Lab(None, redis, rounds=1, quick=True) as lab:
        skipper = lab.enter(Skipper, database=Database(f"sqlite:///{lab.folder}/runs.db"))
        assert inline_ms(lab, skipper, runs=2).usage["messages"] == 0

        next_slot = lab.ledger.reserve(0).start
        lab.ledger.mark(next_slot)
        with pytest.raises(Unsound, match="0 never ran and 1 ran more than once"):
            inline_ms(lab, skipper, runs=2)


def test_a_loop_of_sleeps_stands_only_if_each_parked_the_run(monkeypatch):
    monkeypatch.setattr(timers, "NAP", 0)
    with Redis() as redis, Lab(None, redis, rounds=1, quick=True) as lab:
        database = Database(f"sqlite:///{lab.folder}/runs.db")
        skipper = lab.enter(Skipper, workers=1, database=database)
        with pytest.raises(Unsound, match="Only 0 of 3 sleeps parked"):
            timers.loop_cpu_ms(lab, skipper, naps=3, idle=0)
