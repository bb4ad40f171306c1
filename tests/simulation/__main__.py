"""python -m tests.simulation: run many seeds, or replay one."""

import sys
import time
from collections import Counter
from contextlib import ExitStack
from functools import partial
from multiprocessing import get_context

import click

from tests.simulation.faults import RATES
from tests.simulation.world import WORK, simulate

_MOST_SHOWN = 10
# These kinds of failure are shown even if there are none.
_GRAVEST = ("lost", "repeated", "shipped", "kept")


@click.command()
@click.option("--seeds", type=click.IntRange(1), default=10_000, help="How many seeds to run.")
@click.option("--first", type=click.IntRange(0), default=0, help="The seed to begin with.")
@click.option("--jobs", type=click.IntRange(1), default=1, help="How many processes to use.")
@click.option("--trace", type=click.IntRange(0), metavar="SEED", help="Print one seed's steps.")
@click.option("--work", type=click.Choice([*WORK]), default="sagas", help="What the runs do.")
@click.option(
    "--pool",
    type=click.Choice(["prefork", "threads"]),
    default="prefork",
    help="In a pool of threads, runs share commits.",
)
def main(seeds, first, jobs, trace, work, pool):
    """Run the engine under seeded faults, and check its guarantees after every commit."""
    if trace is not None:
        report = simulate(trace, work, pool)
        click.echo("\n".join(report.trace))
        sys.exit(bool(report.failures))
    began, totals, failed = time.monotonic(), Counter(), []
    with ExitStack() as stack:
        numbers = range(first, first + seeds)
        reports = map(run := partial(_untraced, work, pool), numbers)
        if jobs > 1:
            processes = stack.enter_context(get_context("fork").Pool(jobs))
            reports = processes.imap(run, numbers, chunksize=20)
        bar = click.progressbar(reports, seeds, "Seeds", show_pos=True, file=sys.stderr)
        for report in stack.enter_context(bar):
            totals.update(report.counts)
            failed += [report] * bool(report.failures)
    click.echo(f"Seeds {first:,} to {numbers[-1]:,}, in {time.monotonic() - began:.0f} s")
    _show("Work", {what: totals[what] for what in sorted(totals) if what not in RATES})
    _show("Faults", {kind: totals[kind] for kind in RATES})
    kinds = Counter(report.failures[0][0] for report in failed)
    _show("Failures", {**dict.fromkeys(_GRAVEST, 0), **kinds, "failing seeds": len(failed)})
    for report in failed[:_MOST_SHOWN]:
        click.echo(f"\nSeed {report.seed}: {report.failures[0][1]}")
        click.echo(
            f"  python -m tests.simulation --trace {report.seed} --work {work} --pool {pool}"
        )
    if more := [str(report.seed) for report in failed[_MOST_SHOWN:]]:
        click.echo(f"\nThese failed too: {' '.join(more)}")
    sys.exit(bool(failed))


def _untraced(work, pool, seed):
    return simulate(seed, work, pool)._replace(trace=[])


def _show(title, counts):
    click.echo(f"\n{title}")
    for what, number in counts.items():
        click.echo(f"{number:>10,}  {what}")


if __name__ == "__main__":
    main()
