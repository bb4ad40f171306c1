"""Runs of five actions that one client starts and workers execute."""

from functools import partial

from benchmarks.cases.measures import runs_a_second
from benchmarks.report.results import Result, Target
from benchmarks.rig.contenders import Chain, Dbos, Floor, Green, Skipper
from benchmarks.rig.rounds import alike, compare

UNIT = "runs a second"
_in_bulk = partial(runs_a_second, start="start_in_bulk", mode="EVENTUAL")


def one_by_one(lab):
    """1,000 runs started one by one, 2 worker processes, IMMEDIATE"""
    runs = lab.size(1000, 30)
    contenders = [lab.enter(kind, workers=2) for kind in (Skipper, Chain, Dbos, Green, Floor)]
    series = compare(lab, alike(contenders, runs_a_second), runs)
    title = f"{runs:,} runs started one by one, IMMEDIATE"
    yield Result(title, UNIT, series, [_beats_peers(*series[:3], times=3)])


def bulk(lab):
    """The same with start_many and EVENTUAL"""
    runs = lab.size(1000, 30)
    contenders = [lab.enter(kind, workers=2) for kind in (Skipper, Chain, Dbos, Green)]
    series = compare(lab, alike(contenders, _in_bulk), runs)
    title = f"{runs:,} runs started in bulk, EVENTUAL"
    yield Result(title, UNIT, series, [_beats_peers(*series[:3], times=8)])


def scaling(lab):
    """Skipper's throughput with 1, 2 and 4 worker processes"""
    runs = lab.size(300, 20)
    contenders = [lab.enter(Skipper, f"Skipper on {n}", workers=n) for n in (1, 2, 4)]
    for how, measure in (("one by one, IMMEDIATE", runs_a_second), ("in bulk, EVENTUAL", _in_bulk)):
        series = compare(lab, alike(contenders, measure), runs)
        yield Result(f"Worker processes: {runs:,} runs {how}", UNIT, series)


def _beats_peers(skipper, *peers, times):
    best = max(peers, key=lambda peer: peer.median)
    subject = f"Skipper's rate to the better peer's ({best.name})"
    return Target(subject, skipper.median / best.median, at_least=times)
