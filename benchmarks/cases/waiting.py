"""Runs whose actions wait, as real ones do, in a large pool and with a database at a distance."""

from functools import partial

import sqlalchemy as sa

from benchmarks.cases.measures import runs_a_second
from benchmarks.report.results import Result, Target
from benchmarks.rig import restate
from benchmarks.rig.contenders import Chain, Dbos, Skipper
from benchmarks.rig.distance import delayed
from benchmarks.rig.rounds import alike, compare

SETTINGS = {"BENCHMARK_WAIT": "0.01", "BENCHMARK_SLOTS": "64"}


def under_load(lab):
    """2,000 runs of 5 actions that each wait 10 ms, in 64 slots, with PostgreSQL 1 ms away"""
    port, runs = lab.enter_context(delayed(lab.postgresql.port, 0.001)), lab.size(2000, 40)

    def enter(kind, pool="gevent", name=None):
        near = lab.database()
        far = near._replace(url=str(sa.make_url(near.url).set(port=port)))
        settings = SETTINGS | {"BENCHMARK_POOL": pool}
        return lab.enter(kind, name, workers=1, database=far, settings=settings)

    contenders = [enter(Skipper), enter(Skipper, "threads", "Skipper, threads")]
    contenders += map(enter, (Chain, Dbos, *restate.if_installed()))
    measure = partial(runs_a_second, start="start_from_many")
    skipper, _, *peers = series = compare(lab, alike(contenders, measure), runs)
    best = max(peers, key=lambda peer: peer.median)
    subject = f"Skipper's rate to the best peer's ({best.name})"
    targets = [
        Target(subject, skipper.median / best.median, at_least=3),
        Target("Skipper's commits a run", skipper.costs["commits"], at_most=2),
    ]
    yield Result(f"{runs:,} runs whose actions wait, 64 slots", "runs a second", series, targets)
