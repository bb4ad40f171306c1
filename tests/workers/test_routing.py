"""The app's routes and annotations, and Skipper's own messages."""

import pytest

import skipper_celery as sk
from skipper_celery.worker.messages import PROBE_TASK, WAKE_TASK
from tests.support import eventually, journal
from tests.workers import shop
from tests.workers.runs import reaches, wake_ups

CATCH_ALL = {"*": {"exchange": "elsewhere", "routing_key": "elsewhere", "priority": 1}}
ROUTES = {"skipper.workers.Saga": {"queue": "orders", "priority": 6}, **CATCH_ALL}


@pytest.mark.cluster(
    settings={"task_annotations": {"*": {"rate_limit": "1/h"}}, "task_default_rate_limit": "1/h"}
)
def test_a_rate_limit_for_every_task_is_not_one_for_every_run(celery_setup):
    for run in [shop.sleeper.handle().start(0.1) for _ in range(3)]:
        run.result(30)


def test_an_annotation_that_names_one_of_skippers_tasks_applies(cluster):
    cluster.configure(task_annotations={"*": {"acks_late": True}, WAKE_TASK: {"time_limit": 90}})
    wake, probe = cluster.app.tasks[WAKE_TASK], cluster.app.tasks[PROBE_TASK]

    assert (wake.time_limit, probe.time_limit, wake.acks_late) == (90, None, False)


@pytest.mark.parametrize(
    ("pattern", "queue"),
    [("skipper.workers.steps", "main"), ("skipper.*", "main"), ("other", "celery")],
)
def test_a_route_counts_even_if_it_equals_the_catch_all(cluster, pattern, queue):
    cluster.configure(task_routes={pattern: {"queue": "main"}, "*": {"queue": "main"}})

    assert shop.steps.handle().start("a").describe().queue == queue


@pytest.mark.cluster(settings={"task_routes": ROUTES}, queues=["celery", "orders"])
@pytest.mark.parametrize("broker", ["redis", "rabbitmq"])
def test_a_workflows_route_applies_to_every_wake_up_and_a_catch_all_to_none(cluster, skipper):
    lost = shop.Saga.handle("run")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(skipper.engine.waker, "wake", lambda runs: None)
        lost.start(0.2)
    cluster.start_worker()

    eventually(lambda: "reserve" in journal.effects("run"))
    reaches(lost, sk.Status.WAITING)
    lost.signal(shop.Saga.review, True)
    assert lost.result(30) == "shipped"
    shop.sleeper.handle("other").start(0.1).result(30)

    # The sweeper's, a retry's, a timer's and a signal's.
    assert len(wake_ups("run")) >= 4
    assert {(one.queue, one.priority) for one in wake_ups("run")} == {("orders", 6)}
    assert {(one.queue, one.priority or 0) for one in wake_ups("other")} == {("celery", 0)}
