"""Timers on two worker processes: many runs' at once, and one run's one after another."""

import time
from datetime import UTC, datetime, timedelta

from benchmarks.cases.measures import require_done, runs_a_second, wait_until_parked
from benchmarks.report.results import Result, Series, Target
from benchmarks.rig.checks import require
from benchmarks.rig.cloning import clone_runs, count_runs
from benchmarks.rig.contenders import Green, Skipper
from benchmarks.rig.meters import cpu_seconds, resident_mib
from tests.support import eventually

TASK_INTERVAL = 0.25
PATIENCE = 600
# A sleep that is over before its run can park needs no wake-up, so these are not shorter.
NAP = 0.005


def burst(lab):
    """20,000 timers due in the same second"""
    for kind in (Skipper, Green):
        yield _burst(lab, kind)


def _burst(lab, kind):
    timers, notice = lab.size((20_000, 5), (300, 1.5))
    skipper = lab.enter(kind, workers=2)
    runs_a_second(lab, skipper, 20)
    calm = resident_mib(skipper.workers)
    slots = lab.ledger.reserve(timers)
    due = _set_timers(skipper, slots, notice)
    with lab.metered(skipper) as usage:
        waits, peak = _watch(lab, skipper, slots, due)
        eventually(skipper.client.is_idle, message="the runs to end")
    lab.ledger.require_once(slots)
    require(count_runs(skipper, ["sleeper"]) == {"COMPLETED": timers}, "Not every run completed.")
    delays = [lab.ledger.time_of(slot) - due for slot in slots]
    require(min(delays) > -0.01, "A timer fired early.")

    costs = {what: total / timers for what, total in usage.items()}
    series = [Series("A timer", delays, costs), Series("An ordinary task", waits)]
    targets = [
        Target("Peak memory to that before", peak / calm, at_most=1.25),
        Target(
            "A task's longest wait to the burst's length", max(waits) / max(delays), at_most=0.1
        ),
    ]
    note = (
        f"Each timer fired once, at {timers / max(delays):,.0f} a second. The worker had "
        f"{calm:.0f} MiB before, and {peak:.0f} at its peak. The range is over all timers or tasks."
    )
    skipper.stop_workers()
    title = f"{timers:,} timers due at once: {kind.label}"
    return Result(title, "seconds late", series, targets, note)


def loop(lab):
    """Worker CPU for a loop of 2,000 short sleeps, and of 200"""
    naps = lab.size(200, 20)
    skipper = lab.enter(Skipper, workers=2)
    loop_cpu_ms(lab, skipper, naps, idle=0)  # It warms both processes up.
    idle = _idle_cpu(skipper, lab.size(4, 0.5))
    # The long loop is slow, and an average in itself. So it runs once, amid the short one's rounds.
    sizes = [naps] * lab.rounds
    sizes.insert(lab.rounds // 2, 10 * naps)
    short, long = series = [Series(f"{size:,} sleeps", []) for size in (naps, 10 * naps)]
    for size in sizes:
        (short if size == naps else long).values.append(loop_cpu_ms(lab, skipper, size, idle))
    target = Target("The CPU of 10 times the sleeps", long.median / short.median, at_most=12)
    note = (
        f"Each sleep of {1000 * NAP:g} ms parked its run. What the worker uses when it is idle, "
        f"{1000 * idle:.1f} ms a second, is taken off."
    )
    yield Result("A loop of sleeps", "ms of worker CPU", series, [target], note)


def loop_cpu_ms(lab, contender, naps, idle):
    """The workers' CPU, less `idle` seconds a second, which would pull any ratio towards 10."""
    slots, before = lab.ledger.reserve(1), cpu_seconds(contender.workers)
    call = contender.client.timed("start_napper", slots[0], naps, NAP)
    lab.ledger.wait_for(slots, patience=PATIENCE)
    used, seconds = cpu_seconds(contender.workers) - before, time.monotonic() - call.began
    require_done(lab, contender, [call.value], slots)
    require(seconds > naps * NAP, "A sleep ended early.")
    parks = contender.client.turns(call.value) - 1
    require(parks >= naps, f"Only {parks:,} of {naps:,} sleeps parked the run.")
    return 1000 * (used - idle * seconds)


def _idle_cpu(contender, seconds):
    before = cpu_seconds(contender.workers)
    time.sleep(seconds)
    return (cpu_seconds(contender.workers) - before) / seconds


def _set_timers(contender, slots, notice):
    """Gives the moment at which they are due, on the ledger's clock."""
    due, moment = time.monotonic() + notice, datetime.now(UTC) + timedelta(seconds=notice)
    wait_until_parked(contender, [contender.client.start_sleeper(slots[0], moment)])
    clone_runs(contender, ["sleeper"], len(slots) - 1, spread=0)
    require(time.monotonic() < due, "The timers were due before they were all set.")
    return due


def _watch(lab, contender, slots, due):
    """Send tasks until the last timer has fired. Gives their waits, and the peak of memory."""
    time.sleep(max(due - time.monotonic(), 0))
    sent, memory = {}, []
    while not sent or not lab.ledger.has_all(slots):
        require(time.monotonic() < due + PATIENCE, f"Timers had not fired after {PATIENCE} s.")
        [slot] = lab.ledger.reserve(1)
        sent[slot] = contender.client.timed("send_ordinary_task", slot).began
        time.sleep(TASK_INTERVAL)
        memory.append(resident_mib(contender.workers))
    tasks = range(min(sent), max(sent) + 1)
    lab.ledger.wait_for(tasks)
    lab.ledger.require_once(tasks)
    return [lab.ledger.time_of(slot) - at for slot, at in sent.items()], max(memory)
