"""A crowd of runs floods no broker, and hides no other run from the sweeper."""

from dataclasses import replace

import skipper_celery as sk
from skipper_celery.worker.sweeper import WINDOW, Sweeper
from skipper_engine.client import starting
from skipper_engine.clock import SECOND
from skipper_engine.host import Waker


class Recorder(Waker):
    def __init__(self):
        self.woken = []

    def takes(self, due_at):
        return True

    def wake(self, runs):
        self.woken += [run.id for run in runs]


def test_the_rest_of_a_crowd_is_fed_by_windows_and_a_later_timer_goes_past_it(h, monkeypatch):
    @sk.workflow
    def job() -> None:
        pass

    monkeypatch.setattr(starting, "_WOKEN_AT_ONCE", 10)
    job.handle("timer", countdown=60).start()
    h.engine.waker = waker = Recorder()
    job.start_many([()] * 3 * WINDOW)
    assert len(waker.woken) == 10

    h.engine.clock.move_to(h.engine.clock.now() + 60 * SECOND)
    sweeper = Sweeper(replace(h.engine), 30 * SECOND, 2 * SECOND, lambda *_: None, lambda _: None)
    for _ in range(3):
        sweeper.sweep(["celery"], idle=False)
    assert "timer" in waker.woken
    assert len(waker.woken) == len(set(waker.woken)) < 1.25 * WINDOW
