"""Timers on brokers where a message that a worker holds would hold up the app's own tasks."""

import pytest
from kombu import Exchange, Queue
from pytest_celery import CeleryTestBroker

import skipper_celery as sk
from tests.support import eventually, journal
from tests.support.brokers import MotoServer, SentinelServer
from tests.support.nodes import ServerContainer
from tests.workers import shop
from tests.workers.runs import NO_SWEEPS, reaches, wake_ups

QUORUM = {"task_default_queue_type": "quorum"}
_TOPIC = Exchange("tasks", type="topic")
NATIVE_DELAYS = {
    "task_queues": [Queue("celery", _TOPIC, "celery", queue_arguments={"x-queue-type": "quorum"})]
}
SQS = {"region": "us-east-1", "is_secure": False, "wait_time_seconds": 1, "polling_interval": 0.05}


def on(broker, settings=None, **options):
    return pytest.mark.cluster(broker=broker, settings=settings or {}, **options)


def on_sqs(queue):
    return on("redis", {"broker_transport_options": SQS, "task_default_queue": queue})


@pytest.fixture
def celery_broker(request, kind, monkeypatch):
    """Each has a URL of its own: kombu keeps a pool for each, which a test's end empties."""
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    if kind.startswith("sqs") or kind == "sentinel":
        is_sqs = kind != "sentinel"
        made = MotoServer() if is_sqs else SentinelServer(request.getfixturevalue("redis_server"))
        with made as server:
            yield CeleryTestBroker(ServerContainer(server, server.url))
    else:
        url = request.getfixturevalue("rabbitmq_url")
        yield CeleryTestBroker(ServerContainer(request.getfixturevalue("rabbitmq_server"), url))


SENTINEL = {"broker_transport_options": {"master_name": "main"}}


@pytest.mark.cluster(settings=NO_SWEEPS | {"skipper_horizon": 600})
@pytest.mark.parametrize(
    ("kind", "is_an_eta_task"),
    [
        pytest.param("rabbitmq 4", False, marks=on("rabbitmq", env={"AS_ON_RABBITMQ_4": 1})),
        pytest.param("quorum", False, marks=on("rabbitmq", QUORUM)),
        pytest.param("native delays", True, marks=on("rabbitmq", NATIVE_DELAYS)),
        pytest.param("classic", True, marks=on("rabbitmq")),
        pytest.param("sqs fifo", False, marks=on_sqs("tasks.fifo")),
        pytest.param("sqs", True, marks=on_sqs("tasks")),
        pytest.param("sentinel", True, marks=on("redis", SENTINEL)),
    ],
)
def test_timers_fire_and_hold_up_no_task(celery_setup, kind, is_an_eta_task):
    # More of them than the worker's prefetch.
    for run in [shop.sleeper.handle(f"sleeper{n}").start(300) for n in range(10)]:
        reaches(run, sk.Status.WAITING)

    celery_setup.app.send_task("plain", ["meanwhile"])
    eventually(lambda: journal.read("plain"))
    shop.sleeper.handle("brief").start(0.5).result(30)
    shop.sleeper.handle("run").start(3).result(30)

    timer, (before, after) = wake_ups("run")[-1], journal.read("effect", run="run")
    assert (timer.eta is not None) == is_an_eta_task
    assert after.at - before.at >= 3
