"""State machines on real workers."""

import subprocess
import sys
import time

import pytest

import skipper_celery as sk
from tests.support import eventually, journal
from tests.support.databases import DATABASES
from tests.workers.payments import Capture, Payment, Stage
from tests.workers.runs import NO_SWEEPS, SHORT_LEASE, reaches, row, wake_ups

RUNS = 20


@pytest.mark.cluster(settings=NO_SWEEPS)
def test_eta_tasks_fire_after_hooks_and_timeouts(celery_setup):
    run = Payment.handle("run").start(3)
    assert run.result(60) == Stage.EXPIRED

    entered, left = (visit.entered_at.timestamp() for visit in run.snapshot().state_history)
    _start, *timers = wake_ups("run", "began")
    assert len(timers) == 2
    assert [left - timer.eta for timer in wake_ups("run")[1:]] == pytest.approx([3, 0], abs=0.01)
    assert left - entered >= 6
    assert journal.effects("run") == ["remind", "release", "expired"]


@pytest.mark.cluster(settings=SHORT_LEASE)
def test_timers_fire_once_across_kills(cluster):
    worker = cluster.start_worker()
    journal.hold("run", "expired")
    run = Payment.handle("run").start(3)
    eventually(lambda: run.snapshot().hook_history)
    reaches(run, sk.Status.WAITING)
    worker.kill()  # with the timeout's ETA task in its memory

    worker = cluster.start_worker()
    journal.wait_until_held("run", "expired")
    worker.kill()  # in the middle of the timeout's transition

    cluster.start_worker()
    assert run.result(60) == Stage.EXPIRED
    assert journal.effects("run") == ["remind", "release", "expired", "expired"]
    snapshot = run.snapshot()
    assert [move.trigger for move in snapshot.transition_history] == ["INITIAL", "TIMEOUT"]
    assert len(snapshot.hook_history) == 1


def test_an_event_sent_while_workers_were_down_keeps_its_place_among_the_timers(cluster):
    too_late = Payment.handle("too late").start_inline(4)
    in_time = Payment.handle("in time").start_inline(4)
    time.sleep(4.1)
    in_time.send(Capture())
    time.sleep(4)
    unused = too_late.send(Capture())

    cluster.start_worker()

    assert (too_late.result(60), unused.status) == (Stage.EXPIRED, "unused")
    eventually(lambda: len(journal.effects("in time")) > 1)
    assert journal.effects("in time") == ["remind", "captured"]


@pytest.mark.parametrize("database", DATABASES)
def test_a_deploy_that_shortens_timers_wakes_parked_runs(cluster, skipper):
    old = cluster.start_worker()
    runs = [Payment.handle(f"run {number}").start(3600) for number in range(3)]
    for run in runs:
        reaches(run, sk.Status.WAITING)
    old.terminate()
    old.wait()
    assert row(skipper, "run 0").due_at > time.time_ns() + 3000 * 10**9

    deadlines = [run.snapshot().pending_timers[-1].due_at for run in runs]

    cluster.start_worker(env={"PAYMENTS_HASTE": 1200})

    for run, deadline in zip(runs, deadlines, strict=True):
        assert run.result(60) == Stage.EXPIRED
        assert journal.effects(run.id) == ["remind", "release", "expired"]
        ended = run.snapshot().state_history[-1].entered_at
        assert (deadline - ended).total_seconds() == 7200 - 6


RACER = """
import sys
import skipper_celery as sk
from tests.support import journal
from tests.workers import payments, shop_app

name = sys.argv[1]
for number in range({runs}):
    id = f"run {{number}}"
    journal.note("ready", run=id)
    while len(journal.read("ready", run=id)) < 2:
        pass
    try:
        result = payments.Payment.handle(id).send(getattr(payments, name)()).result(60)
        journal.note("told", run=id, event=name, what=f"{{result.outcome}} {{result.state.name}}")
    except sk.RunFinished:
        journal.note("told", run=id, event=name, what="RunFinished")
"""


@pytest.mark.parametrize("database", DATABASES)
def test_of_a_capture_and_a_void_one_wins_and_the_other_is_told(cluster):
    cluster.start_worker()
    for number in range(RUNS):
        Payment.handle(f"run {number}").start(3600)

    command = [sys.executable, "-c", RACER.format(runs=RUNS)]
    racers = [
        subprocess.Popen([*command, name], env=cluster.environment(), cwd=cluster.folder)
        for name in ("Capture", "Void")
    ]
    try:
        assert [racer.wait(120) for racer in racers] == [0, 0]
    finally:
        for racer in racers:
            racer.kill()

    for number in range(RUNS):
        told = {note.event: note.what for note in journal.read("told", run=f"run {number}")}
        assert (journal.effects(f"run {number}"), told) in [
            (["captured"], {"Capture": "TRANSITION CAPTURED", "Void": "NO_HANDLER CAPTURED"}),
            (["voided"], {"Capture": "RunFinished", "Void": "TRANSITION VOIDED"}),
        ]
