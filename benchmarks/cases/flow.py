"""A rate under a backlog, what waiters and schedules cost a sweep, and a crowd of runs."""

import statistics
import time

import sqlalchemy as sa

from benchmarks.report.results import Result, Series, Target
from benchmarks.rig.checks import require
from benchmarks.rig.cloning import clone_runs
from benchmarks.rig.contenders import Flow
from benchmarks.rig.rounds import Sample, Trial, compare
from tests.support import eventually

RATE = 100
MORE_SCHEDULES = """
INSERT INTO skipper_agenda
SELECT namespace, kind, id || '-' || n, workflow, queue, due_at + n, body
FROM skipper_agenda, generate_series(1, :copies) AS n
"""


def rate(lab):
    """A limit of 100 a second under a backlog of 10,000, and newcomers' first calls"""
    skipper, seconds = lab.enter(Flow, workers=4), lab.size(20, 2)
    client, backlog = skipper.client, lab.ledger.reserve(lab.size(10_000, 100) + RATE * seconds)
    client.set_rate(1, 3600)  # so that the backlog is whole when the measuring begins
    client.start_pages("large", backlog)
    eventually(lambda: client.waiting() == len(backlog) - 1, 600, interval=1)
    client.set_rate(RATE, 1)
    time.sleep(2)
    began, waits = time.monotonic(), []
    while time.monotonic() < began + seconds:
        (slot,) = lab.ledger.reserve(1)
        call = client.timed("start_pages", f"new {slot}", [slot])
        client.results(call.value)
        waits.append(_time_of(lab, slot) - call.began)
        time.sleep(0.63)
    ended = time.monotonic()
    skipper.stop_workers()
    starts = sorted(filter(None, map(lab.ledger.time_of, range(backlog.start, slot + 1))))
    measured = [at for at in starts if began <= at < ended]
    require(len(measured) > RATE, "The limit has let too few through to judge.")
    # Over whole windows, since the calls of one come in a bunch.
    windows = (len(measured) - 1) // RATE
    delivered = windows * RATE / (measured[windows * RATE] - measured[0])
    shortest = min(b - a for a, b in zip(starts, starts[RATE:], strict=False))
    targets = [
        Target("Calls a second", delivered, at_least=95),
        Target("The shortest time of 101 calls, in seconds", shortest, at_least=1),
        Target("A newcomer's longest wait, in seconds", max(waits), at_most=1),
    ]
    yield Result("A newcomer's first call", "seconds", [Series("Skipper", waits)], targets)


def sweeps(lab):
    """A sweep with 100,000 waiters, with 100,000 schedules, and with neither"""
    many = lab.size(100_000, 1000)
    empty, waiters, schedules = (lab.enter(Flow, n) for n in ("Empty", "Waiters", "Schedules"))
    empty.client.sweep()
    waiters.client.queue_up(9)
    clone_runs(waiters, ["queued"], many // 9)
    schedules.client.make_schedules(10)
    with schedules.connect() as connection:
        connection.execute(sa.text(MORE_SCHEDULES), {"copies": many // 10 - 1})
        connection.exec_driver_sql("VACUUM ANALYZE")
    trials = [Trial(one.name, one, _sweep_ms) for one in (empty, waiters, schedules)]
    usual, *laden = series = compare(lab, trials, lab.size(200, 5))
    targets = [Target(f"{s.name} to empty", s.median / usual.median, at_most=1.5) for s in laden]
    yield Result(f"A sweep beside {many:,} of each", "ms", series, targets)


def crowd(lab):
    """Other work, while the runs of a start_many of 100,000 are under way"""
    skipper, many = lab.enter(Flow, workers=2), lab.size(100_000, 3000)
    client, waits = skipper.client, {"A plain task": [], "A start": [], "A timer": []}
    client.results(client.start_each(lab.ledger.reserve(1), 1, "IMMEDIATE"))
    client.start_crowd(many)
    for _ in range(lab.size(6, 1)):
        task, start, timer = lab.ledger.reserve(3)
        due = client.start_after(timer, 1)
        began = [
            client.timed("send_ordinary_task", task).began,
            client.timed("start_each", [start], 1, "IMMEDIATE").began,
            due,
        ]
        for found, slot, since in zip(waits.values(), (task, start, timer), began, strict=True):
            found.append(_time_of(lab, slot) - since)
    require(lab.quick or client.count_pending() > many // 2, "The crowd was gone too soon.")
    series = [Series(name, found) for name, found in waits.items()]
    yield Result(f"Waits behind {many:,} runs", "seconds", series)


def _time_of(lab, slot):
    return eventually(lambda: lab.ledger.time_of(slot), 120)


def _sweep_ms(lab, contender, count):
    calls = [contender.client.timed("sweep") for _ in range(count)]
    return Sample(1000 * statistics.median(call.seconds for call in calls))
