"""A case is a function that takes a lab and yields results. Its docstring is its line of help."""

from benchmarks.cases import (
    cache,
    databases,
    footprint,
    inline,
    latency,
    million,
    replay,
    throughput,
    timers,
)

CASES = {
    "inline": inline.immediate,
    "inline-eventual": inline.eventual,
    "inline-50": inline.long,
    "throughput": throughput.one_by_one,
    "bulk": throughput.bulk,
    "signal": latency.signal,
    "machine": latency.machine,
    "warm-signal": latency.workflow,
    "sleeps": timers.loop,
    "replay": replay.cold,
    "disk": footprint.disk,
    "parked": footprint.parked,
    "full-cache": cache.overflowing,
    "million": million.crowded,
    "timers": timers.burst,
    "sqlite": databases.sqlite,
    "mariadb": databases.mariadb,
    "distant": databases.distant,
    "scaling": throughput.scaling,
}
