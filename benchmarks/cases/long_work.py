"""Streams, progress, growing arguments and branches."""

import statistics

from benchmarks.report.results import Result, Series, Target
from benchmarks.rig.checks import require
from benchmarks.rig.contenders import LongWork

TOKENS_A_SECOND = 200
# PostgreSQL marks each row with the transaction that wrote it.
COMMITS = "SELECT count(DISTINCT xmin::text), count(*) FROM skipper_items"


def streams(lab):
    """An action that emits 200 tokens a second, alone and with a thousand other waiters"""
    skipper, tokens = lab.enter(LongWork, workers=2), lab.size(1000, 40)
    skipper.client.listen(10, 0)
    with skipper.connect() as connection:
        connection.exec_driver_sql("DELETE FROM skipper_items")
    series, notes = [], []
    for idle in (0, lab.size(1000, 10)):
        rounds = [skipper.client.listen(tokens, idle) for _ in range(lab.rounds)]
        require(all(len(delays) == tokens for delays, _ in rounds), "A reader has missed tokens.")
        delays = [delay for found, _ in rounds for delay in found]
        series += [Series(f"{idle:,} others wait", delays)]
        series += [Series("99th percentile", [statistics.quantiles(delays, n=100)[-1]])]
        notes += [f"{statistics.median(rate for _, rate in rounds):.0f} with {idle:,} others"]
    with skipper.connect() as connection:
        commits, stored = connection.exec_driver_sql(COMMITS).one()
    targets = [
        Target("Commits a second", commits / (stored / TOKENS_A_SECOND), at_most=21),
        Target("The 99th percentile, in ms", series[1].median, at_most=100),
    ]
    note = f"The reader's process made this many queries a second: {', and '.join(notes)}."
    yield Result("From a token's emit to its reader", "ms", series, targets, note)


def progress(lab):
    """The cost of reporting progress, how stale it gets, and how soon a cancel stops the action"""
    skipper = lab.enter(LongWork, workers=2)
    rounds = [skipper.client.interrupt(lab.size(2.05 + 0.3 * n, 0.1)) for n in range(lab.rounds)]
    cost, stop, age = (list(values) for values in zip(*rounds, strict=True))
    series = [Series("From a cancel to the run's end", stop), Series("The stalest report", age)]
    target = Target("The slowest stop, in seconds", max(stop), at_most=2)
    note = f"In a loop that does nothing else, a report takes {statistics.median(cost):.1f} µs."
    yield Result("An action that reports its progress", "seconds", series, [target], note)


def transcript(lab):
    """Bytes stored by a loop whose argument grows by 1 KB a step"""
    skipper, steps = lab.enter(LongWork, workers=1), lab.size(400, 20)
    half, whole = series = [
        Series(f"{count} steps", [skipper.client.converse(count) / 1e6])
        for count in (steps // 2, steps)
    ]
    targets = [
        Target("Megabytes in the end", whole.median, at_most=2),
        Target("Twice the steps to once", whole.median / half.median, at_most=2.1),
    ]
    yield Result("A transcript that grows by 1 KB a step", "MB", series, targets)


def branches(lab):
    """Branches of two actions each, 20 at a time and all at once"""
    skipper, series = lab.enter(LongWork, workers=2), []
    skipper.client.fan_out(lab.ledger.reserve(4), None)
    for limit in (20, None):
        for count in (lab.size(100, 2), lab.size(1000, 4)):
            slots = lab.ledger.reserve(2 * count)
            call = skipper.client.timed("fan_out", slots, limit)
            require(call.value == sum(slots), "The workflow stored a wrong result.")
            lab.ledger.require_once(slots)
            how = f"{limit} at a time" if limit else "all at once"
            series.append(Series(f"{count:,}, {how}", [1000 * call.seconds / count]))
    yield Result("Branches of two actions each", "ms a branch", series)
