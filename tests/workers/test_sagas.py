"""A whole saga, on each pool, broker and database."""

import pytest
from kombu import Exchange, Queue

import skipper_celery as sk
from tests.support import eventually, journal
from tests.workers import shop
from tests.workers.runs import NO_SWEEPS, outcomes, reaches


@pytest.mark.cluster(settings=NO_SWEEPS)
@pytest.mark.parametrize(
    ("pool", "broker", "database"),
    [
        ("prefork", "redis", "postgresql"),
        ("prefork", "embedded", "sqlite"),
        ("threads", "rabbitmq", "mariadb"),
        ("solo", "redis", "sqlite"),
        ("gevent", "redis", "postgresql"),
    ],
)
def test_a_saga_retries_sleeps_and_takes_a_signal(celery_setup):
    approved = shop.Saga.handle("approved").start(0.5)
    refused = shop.Saga.handle("refused").start(0.5)
    eventually(lambda: "reserve" in journal.effects("approved"))
    reaches(approved, sk.Status.WAITING)

    approved.signal(shop.Saga.review, True)
    refused.signal(shop.Saga.review, False)

    assert approved.result(60) == "shipped"
    with pytest.raises(sk.RunFailed) as failure:
        refused.result(60)
    assert isinstance(failure.value.__cause__, shop.Declined)
    common = ["charge", "flaky", "flaky", "reserve"]
    assert journal.effects("approved") == [*common, "ship"]
    assert journal.effects("refused") == [*common, "undo reserve", "undo charge"]
    *_, last_try, reserve, _ship = journal.read("effect", run="approved")
    assert reserve.at - last_try.at >= 0.5
    eventually(lambda: "shop.Declined: not approved" in celery_setup.worker.logs())
    assert celery_setup.worker.logs().count("Traceback") == 1


QUORUM = {
    "task_queues": [
        Queue(
            "celery",
            Exchange("shop", type="topic"),
            routing_key="celery",
            queue_arguments={"x-queue-type": "quorum"},
        )
    ],
    "broker_transport_options": {"confirm_publish": True},
}


@pytest.mark.cluster(broker="rabbitmq", settings=QUORUM | NO_SWEEPS)
def test_quorum_queues_carry_a_timer_below_their_shortest_delay(celery_setup):
    runs = {seconds: shop.sleeper.handle().start(seconds) for seconds in (0.4, 1.9)}

    for seconds, run in runs.items():
        run.result(60)
        before, after = journal.read("effect", run=run.id)
        assert after.at - before.at >= seconds


def test_an_action_past_its_timeout_is_retried_once_it_has_ended(celery_setup):
    journal.hold("run", "quote")
    run = shop.Quoted.handle("run").start()
    eventually(lambda: "is still running" in (run.describe().reason or ""))
    assert journal.effects("run") == ["quote"]

    journal.release("run", "quote")
    reaches(run, sk.Status.WAITING)
    run.signal(shop.Quoted.review, True)

    assert run.result(60) == 2
    assert [entry.attempt for entry in journal.read("quoted")] == [1, 2]
    assert outcomes(run) == ["retry", "ok"]
    assert len({effect.key for effect in journal.read("effect")}) == 1


@pytest.mark.cluster(concurrency=1)
def test_a_long_run_gives_its_slot_to_a_plain_task(celery_setup):
    run = shop.napper.handle("run").start(0.5, 24)
    eventually(lambda: journal.effects("run"))

    celery_setup.app.send_task("plain", ["waiting"])
    run.result(90)

    (plain,) = journal.read("plain")
    naps = journal.read("effect")
    assert len(naps) == 24
    assert plain.at < naps[-1].at
