"""Runs that execute in the caller's process, one after another."""

from functools import partial

from benchmarks.cases.measures import inline_ms
from benchmarks.report.results import Result, Target
from benchmarks.rig.contenders import Dbos, Encrypted, Floor, Skipper
from benchmarks.rig.rounds import alike, compare


def immediate(lab):
    """Inline, 5 actions, IMMEDIATE"""
    yield _inline(lab, lab.size(300, 30), actions=5, mode="IMMEDIATE", times_dbos=3.5)


def eventual(lab):
    """Inline, 5 actions, EVENTUAL"""
    yield _inline(lab, lab.size(300, 30), actions=5, mode="EVENTUAL", times_dbos=8)


def long(lab):
    """Inline, 50 actions, EVENTUAL"""
    yield _inline(lab, lab.size(40, 5), actions=50, mode="EVENTUAL", times_dbos=25)


def encrypted(lab):
    """Inline, 5 actions, with and without encryption"""
    contenders = [lab.enter(kind) for kind in (Encrypted, Skipper)]
    for mode in ("IMMEDIATE", "EVENTUAL"):
        trials = alike(contenders, partial(inline_ms, mode=mode))
        with_key, plain = series = compare(lab, trials, lab.size(1000, 10), lab.size(20, 1))
        target = Target("The time with a key", with_key.median / plain.median, at_most=1.1)
        yield Result(f"Encryption, inline, {mode}", "ms a run", series, [target])


def _inline(lab, runs, actions, mode, times_dbos):
    contenders = [lab.enter(kind) for kind in (Skipper, Dbos, Floor)]
    measure = partial(inline_ms, actions=actions, mode=mode)
    skipper, dbos, _ = series = compare(lab, alike(contenders, measure), runs)
    target = Target("Skipper's rate to DBOS's", dbos.median / skipper.median, at_least=times_dbos)
    return Result(f"Inline, {actions} actions, {mode}", "ms a run", series, [target])
