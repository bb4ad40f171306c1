"""The publisher's thread ends a burst by itself, and a process that exits sends what is left."""

import queue
import subprocess
import sys

import pytest
from celery import Celery

import skipper_celery as sk
from skipper_celery import hosts
from skipper_celery.worker import publisher
from skipper_celery.worker.publisher import Publisher

EXITING = """
import celery, skipper_celery as sk
from skipper_celery.worker import publisher

publisher.BURST_GAP_SECONDS = publisher._BURST_SECONDS = publisher._CALLER_SECONDS = 3600
publisher.Publisher._publish = lambda _, message: print(message.args[0], *message.args[2:3])
sk.Skipper(celery.Celery(broker="memory://"), database_url="sqlite://")

@sk.workflow
def idle() -> None: ...

for id in "abc":
    idle.handle(id).start()
"""


@sk.workflow
def part_of_a_burst() -> None: ...


def test_one_burst_after_another_is_sent_with_no_flush(monkeypatch):
    sent = queue.Queue()

    def publish(_, message):
        first, _due_at, *more = message.args
        for id in (first, *(more[0] if more else ())):
            sent.put(id)

    monkeypatch.setattr(hosts, "newest", None)
    monkeypatch.setattr(publisher, "BURST_GAP_SECONDS", 3600)
    monkeypatch.setattr(Publisher, "_publish", publish)
    sk.Skipper(Celery(broker="memory://", set_as_current=False), database_url="sqlite://")
    for _ in range(3):
        ids = [part_of_a_burst.handle().start().id for _ in range(20)]
        assert [sent.get(timeout=30) for _ in ids] == ids


@pytest.mark.slow
def test_an_open_burst_is_sent_at_exit():
    printed = subprocess.check_output([sys.executable, "-c", EXITING], text=True)
    assert printed.splitlines() == ["a", "b ['c']"]
