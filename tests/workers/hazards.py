"""Workflows that are hard on their workers."""

import ctypes
import os
import time

import sqlalchemy as sa

import skipper_celery as sk
from tests.support import journal
from tests.workers.shop import effect, step

MIB = 2**20


@sk.action(name="workers.exit_later")
def exit_later() -> None:
    effect("exit")
    time.sleep(0.3)  # so that the others are under way
    os._exit(1)


@sk.workflow(name="workers.killer")
def killer() -> None:
    exit_later()


@sk.action(name="workers.hog")
def hog(seconds: int) -> None:
    effect("hog")
    ctypes.PyDLL(None).sleep(seconds)  # unlike CDLL, it keeps the GIL


@sk.workflow(name="workers.hogger")
def hogger(seconds: int) -> None:
    hog(seconds)


@sk.action(name="workers.occupy", transactional=True)
def occupy() -> None:
    sk.connection().execute(sa.text("SELECT 1"))
    journal.note("occupying")
    while not journal.read("let go"):
        time.sleep(0.2)


@sk.workflow(name="workers.occupier")
def occupier() -> None:
    step("charge")
    occupy()


@sk.action(name="workers.bulky")
def bulky() -> bytes:
    return os.urandom(MIB)


@sk.workflow(name="workers.hoarder")
def hoarder(count: int) -> None:
    step("charge")
    for _ in range(count):
        bulky()
    sk.sleep(3600)


class Noisy(sk.Workflow, name="workers.Noisy"):
    """It takes signals, and never waits for one."""

    def run(self, generations: int) -> None:
        step(f"generation {generations}")
        if generations > 1:
            sk.continue_as_new(generations - 1)

    @sk.signal
    def poke(self) -> None: ...


class Parent(Noisy, name="workers.Parent"):
    def run(self, children: int) -> None:
        sk.gather(step.delay(str(number)) for number in range(children))
