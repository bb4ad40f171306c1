"""The admin site's page for a run with a long history."""

from functools import partial

from benchmarks.report.results import Result
from benchmarks.rig.checks import require
from benchmarks.rig.contenders import Skipper
from benchmarks.rig.rounds import Sample, Trial, compare


def page(lab):
    """A run's page in the admin site, at 1,000 records and at 100,000"""
    skipper, trials = lab.enter(Skipper), []
    for size in (1000, lab.size(100_000, 2000)):
        [id] = skipper.client.run_inline([lab.ledger.reserve(size).start], size, "EVENTUAL")
        trials.append(Trial(f"{size:,} records", skipper, partial(_page_ms, id=id, size=size)))
    yield Result("A run's page in the admin site", "ms", compare(lab, trials, 5))


def _page_ms(lab, contender, times, *, id, size):
    calls = [contender.client.timed("run_page", id) for _ in range(times)]
    require(all(f"of {size:,}" in call.value for call in calls), "The page has no timeline.")
    return Sample(1000 * sum(call.seconds for call in calls) / times)
