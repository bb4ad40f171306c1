"""Everyday calls, in a database with two million runs and in one with a few hundred."""

import statistics
from functools import partial

import sqlalchemy as sa

from benchmarks.cases.measures import inline_ms, park, require_done
from benchmarks.report.results import Result, Target
from benchmarks.rig.checks import require
from benchmarks.rig.cloning import clone_runs, count_runs
from benchmarks.rig.contenders import Skipper
from benchmarks.rig.rounds import Sample, Trial, compare, interleave

PAGE = 50


def crowded(lab):
    """A million parked and a million finished runs"""
    runs, calls, batch = lab.size((1_000_000, 40, 500), (2000, 5, 50))
    # Enough for a page, after the warm-up and the rounds have each signalled some.
    few = PAGE + calls * (lab.rounds + 1)
    small, large = lab.enter(Skipper, "Small", workers=2), lab.enter(Skipper, "Large", workers=2)
    _fill(lab, small, few)
    _fill(lab, large, 10)
    clone_runs(large, ["Listener", "immediate"], runs // 10 - 1)
    measures = {
        "Start": _start_ms,
        "Signal": partial(_signal_ms, {c: iter(_parked_ids(c, few)) for c in (small, large)}),
        "Sweep": _sweep_ms,
        "Page": partial(_page_ms, {}),
        "Page by status": partial(_page_ms, {"status": "WAITING"}),
        "Page by workflow": partial(_page_ms, {"workflow": "immediate"}),
    }
    series, targets = [], []
    for call, measure in measures.items():
        trials = [Trial(f"{call}, {c.name.lower()}", c, measure) for c in (small, large)]
        usual, laden = pair = compare(lab, trials, calls)
        series += pair
        targets.append(Target(f"{call}, large to small", laden.median / usual.median, at_most=2))
    title = f"{runs:,} parked and {runs:,} finished runs"
    note = f"The small database begins with {few} of each. Each time is of the call alone."
    yield Result(title, "ms a call", series, targets, note)
    purges = interleave(lab, [Trial("Purge", large, lambda *_: _purge_ms(large, batch))], 1)
    yield Result(f"Purging {batch} of them", "ms a batch", purges)


def _fill(lab, contender, runs):
    inline_ms(lab, contender, runs)
    park(contender, runs)


def _parked_ids(contender, count):
    query = "SELECT id FROM skipper_runs WHERE status = 'WAITING' ORDER BY random() LIMIT :count"
    with contender.connect() as connection:
        return connection.scalars(sa.text(query), {"count": count}).all()


def _start_ms(lab, contender, count):
    slots, calls = lab.ledger.reserve(count), []
    for slot in slots:
        calls.append(contender.client.timed("start_each", [slot], 1, "IMMEDIATE"))
        contender.client.results(calls[-1].value)  # So that no call competes with a worker.
    require_done(lab, contender, [call.value[0] for call in calls], slots)
    return _median_ms(calls)


def _signal_ms(parked, lab, contender, count):
    slots, ids, calls = lab.ledger.reserve(count), [], []
    for slot in slots:
        ids.append(next(parked[contender]))
        calls.append(contender.client.timed("signal", ids[-1], [slot]))
        contender.client.results(ids[-1:])
    require_done(lab, contender, ids, slots)
    return _median_ms(calls)


def _sweep_ms(lab, contender, count):
    with lab.metered(contender) as usage:
        calls = [contender.client.timed("sweep") for _ in range(count)]
    require(usage["statements"] >= count, "A sweep didn't reach the database.")
    return _median_ms(calls)


def _page_ms(filters, lab, contender, count):
    calls = [contender.client.timed("list_page", filters) for _ in range(count)]
    require(all(len(set(call.value)) == PAGE for call in calls), "A page was not full.")
    return _median_ms(calls)


def _purge_ms(contender, batch):
    before = count_runs(contender, ["immediate"])["COMPLETED"]
    call = contender.client.timed("purge", batch)
    gone = before - count_runs(contender, ["immediate"])["COMPLETED"]
    require(call.value == gone == batch, f"A purge of {batch} deleted {gone} runs.")
    return _median_ms([call])


def _median_ms(calls):
    return Sample(1000 * statistics.median(call.seconds for call in calls))
