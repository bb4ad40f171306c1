"""A view's `db.session` decides whether what it sent to a run has happened."""

import signal
import subprocess
import sys
from enum import Enum

import pytest
from flask import request

import skipper_celery as sk
from skipper_engine.execution.draining import run_due


class Door(Enum):
    SHUT = 1
    OPEN = 2


class DoorEvent(sk.Event): ...


class Pushed(DoorEvent): ...


@pytest.fixture
def post(site, h):
    """Runs a function in a view that then commits, or crashes. Gives the runs that were woken."""
    todo, woken = [], []
    h.engine.waker.takes = lambda due_at: True
    h.engine.waker.wake = lambda runs: woken.extend(run.id for run in runs)

    @site.app.post("/")
    def view():
        site.db.session.add(site.Note(text=str(len(todo))))
        todo[-1](site.db.session)
        assert not woken
        if "crash" in request.args:
            return "", 500
        site.db.session.commit()
        return ""

    def post(work, crash):
        todo.append(work)
        woken.clear()
        site.app.test_client().post("/?crash" if crash else "/")
        wakes = list(woken)
        h.drain()
        return wakes

    return post


def test_start_signal_and_cancel(site, post):
    class Counter(sk.Workflow):
        count: int = sk.state_field(0)

        def run(self) -> None:
            sk.wait_until(lambda: False)

        @sk.signal
        def add(self) -> None:
            self.count += 1

        @sk.query
        def counted(self) -> int:
            return self.count

    run = Counter.handle("run")

    def state():
        try:
            return run.describe().status, run.query(Counter.counted)
        except sk.RunNotFound:
            return None

    for work, after in (
        (lambda session: run.using(session).start(), ("WAITING", 0)),
        (lambda session: run.using(session).signal(Counter.add), ("WAITING", 1)),
        (lambda session: run.using(session).cancel(), ("CANCELLED", 1)),
    ):
        before = state()
        assert (post(work, crash=True), state()) == ([], before)
        assert (post(work, crash=False), state()) == (["run"], after)
    assert site.notes() == ["2", "4", "6"]


def test_send(post):
    class Gate(sk.StateMachine[Door, DoorEvent, str]):
        initial = Door.SHUT

        def define(self, m: sk.Builder[Door]) -> None:
            m.state(Door.SHUT).on(Pushed, lambda event: sk.transition_to(Door.OPEN))
            m.state(Door.OPEN).terminal()

    gate = Gate.handle("gate")
    post(lambda session: gate.using(session).start("front"), crash=False)

    def push(session):
        gate.using(session).send(Pushed())

    assert (post(push, crash=True), gate.state()) == ([], Door.SHUT)
    assert (post(push, crash=False), gate.state()) == (["gate"], Door.OPEN)


KILLED_CALLER = """
import os, signal, sys
import celery, sqlalchemy.orm
import skipper_celery as sk

engine = sqlalchemy.create_engine(sys.argv[1])
skipper = sk.Skipper(celery.Celery(broker="memory://"), engine=engine)
skipper.migrate()
skipper.engine.waker.wake = lambda runs: os.kill(os.getpid(), signal.SIGKILL)

@sk.workflow
def bonus(cents: int) -> int: ...

with sqlalchemy.orm.Session(engine) as session:
    bonus.handle("run").using(session).start(500)
    session.commit()
"""


@pytest.mark.slow
def test_a_caller_that_is_killed_between_its_commit_and_the_wake_up(site, sqlite_url):
    site.create_app(sqlite_url)

    @sk.workflow
    def bonus(cents: int) -> int:
        return cents

    caller = subprocess.run([sys.executable, "-c", KILLED_CALLER, sqlite_url], check=False)
    run_due(site.skipper.engine)

    assert caller.returncode == -signal.SIGKILL
    assert bonus.handle("run").result(0) == 500
