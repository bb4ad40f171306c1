"""Each of these tests fails if Celery, kombu or billiard changes a private name that we use."""

import inspect
import re
import signal
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import Mock

import billiard.pool
import celery
import celery.apps.worker
import celery.concurrency.prefork
import celery.concurrency.solo
import pytest
from celery import Celery, Task
from celery.app.task import Context
from celery.app.trace import build_tracer
from celery.exceptions import SoftTimeLimitExceeded
from celery.local import Proxy
from celery.worker import WorkController, state
from celery.worker.consumer import Consumer
from kombu import Queue

from skipper_celery import celery_internals as internals


@pytest.fixture
def app():
    with Celery(broker="memory://", set_as_current=False) as app:
        yield app


def plain():
    pass


def test_a_result_reads_its_state_through_one_method(app):
    class Done(internals.ComputedResult):
        def task_meta(self):
            return {"status": "SUCCESS", "result": 7, "traceback": "none"}

    done = Done("id", app=app)
    assert (done.ready(), done.state, done.result, done.traceback) == (True, "SUCCESS", 7, "none")


def test_lazy_tasks_give_their_function_and_their_task(app, monkeypatch):
    monkeypatch.setattr("celery._state._on_app_finalizers", set())
    monkeypatch.setattr("celery._state._apps", set())
    lazy = app.task(plain, shared=False)
    assert internals.function_of_lazy_task(lazy) is plain
    assert internals.function_of_lazy_task(celery.shared_task(plain)) is plain
    assert not app.finalized
    assert issubclass(type(internals.proxied(lazy)), Task)
    assert internals.function_of_lazy_task(lazy) is None


def test_a_task_class_is_bound_by_its_app(app):
    class Unbound(Task):
        name = "unbound"

    assert not internals.is_bound(Unbound)
    app.register_task(Unbound)
    assert internals.is_bound(Unbound)


def test_a_task_can_be_forgotten(app):
    app.task(plain, name="plain", shared=False, lazy=False)
    internals.forget_task(app, "plain")
    assert "plain" not in app.tasks


def test_a_task_can_be_made_current(app):
    task = app.task(plain, shared=False, lazy=False)
    with internals.as_current_task(task, Context(id="ours")):
        assert celery.current_task.request.id == "ours"
    assert not celery.current_task and task.request.id is None


def test_retry_leaves_its_limit_on_the_task(app):
    task = app.task(plain, shared=False, lazy=False)
    with internals.as_current_task(task, Context(called_directly=False, is_eager=True)):
        task.retry(max_retries=9, throw=False)
    assert getattr(task, internals.RETRY_LIMIT_OVERRIDE) == 9


def test_annotations_and_routes_are_found_by_name(app):
    app.conf.task_annotations = {"*": {"rate_limit": 1}, "plain": {"time_limit": 2}}
    app.conf.task_routes = {"plain": {"queue": "a", "routing_key": "b"}, "shop.*": "c"}
    task = app.task(plain, name="plain", shared=False, lazy=False)
    assert internals.annotations_by_name(task) == [{"time_limit": 2}]
    names, [pattern] = internals.routes_by_name(app)
    assert names == {"plain"} and pattern.match("shop.pay")
    route = internals.router_without_routes(app).route({"queue": "new"}, "plain")
    assert route["queue"].name == "new" and "routing_key" not in route


@pytest.mark.parametrize("kind", ["classic", "quorum"])
def test_quorum_queues_are_detected(app, kind):
    app.conf.task_queues = [Queue("celery", queue_arguments={"x-queue-type": kind})]
    assert internals.uses_quorum_queues(app) == (kind == "quorum")


def test_a_connection_forgets_its_channel(app):
    with app.connection_for_write() as connection:
        first = connection.default_channel
        internals.forget_channel(connection)
        assert connection.default_channel is not first


def test_a_spawned_child_hears_of_finalized_apps(app, monkeypatch):
    monkeypatch.setattr("celery._state._on_app_finalizers", set())
    monkeypatch.setenv("FORKED_BY_MULTIPROCESSING", "1")
    internals.on_finalize_in_a_spawned_child(heard := Mock())
    app.finalize()
    heard.assert_called_once_with(app)
    assert "FORKED_BY_MULTIPROCESSING" in inspect.getsource(celery.concurrency.prefork)


def test_reserved_tasks_are_counted():
    before, request = internals.reserved_task_count(), Mock()
    state.task_reserved(request)
    assert internals.reserved_task_count() == before + 1
    state.task_ready(request)


def test_a_child_handles_its_soft_limit_with_this_signal():
    assert internals.SOFT_LIMIT_SIGNAL in signal.valid_signals()
    installed = inspect.getsource(billiard.pool.Worker.after_fork)
    assert "signal(SIG_SOFT_TIMEOUT, soft_timeout_sighandler)" in installed
    with pytest.raises(SoftTimeLimitExceeded):
        internals.SOFT_LIMIT_HANDLER(internals.SOFT_LIMIT_SIGNAL, None)


def test_a_child_remembers_that_it_was_told_to_exit():
    child = """
import billiard.common, signal
from skipper_celery.celery_internals import child_was_told_to_exit
billiard.common.reset_signals()
print(child_was_told_to_exit())
try:
    signal.raise_signal(signal.SIGTERM)
except SystemExit:
    print(child_was_told_to_exit())
"""
    printed = subprocess.check_output([sys.executable, "-c", child], text=True)
    assert printed.split() == ["False", "True"]


@pytest.mark.parametrize(
    "flag, is_set",
    [
        ("should_stop", internals.is_in_warm_shutdown),
        ("should_terminate", internals.is_in_cold_shutdown),
    ],
)
def test_the_shutdown_flags_are_those_that_stop_a_worker(monkeypatch, flag, is_set):
    assert not is_set()
    monkeypatch.setattr(state, flag, 0)
    assert is_set()
    with pytest.raises(SystemExit):
        state.maybe_shutdown()


def test_a_cold_shutdown_is_announced_before_tasks_are_cancelled(monkeypatch):
    monkeypatch.setattr(state, "should_terminate", None)
    assert callable(WorkController.wait_for_soft_shutdown)
    assert "wait_for_soft_shutdown()" in inspect.getsource(celery.apps.worker.on_cold_shutdown)
    worker = SimpleNamespace(wait_for_soft_shutdown=Mock())
    internals.announce_cold_shutdowns_early(worker)
    worker.wait_for_soft_shutdown()
    assert internals.is_in_cold_shutdown() == (celery.version_info < (5, 7))


def test_no_other_module_imports_private_names():
    private = re.compile(
        r"^\s*(from|import) (celery|kombu|billiard)\b(.*[. ]_\w|\.worker\b|.*\b(common|pool)\b)",
        re.MULTILINE,
    )
    modules = Path(internals.__file__).parent.rglob("*.py")
    assert [m.name for m in modules if private.search(m.read_text())] == ["celery_internals.py"]


def test_a_task_is_started_in_the_pool_as_one_that_the_worker_knows(app, monkeypatch):
    monkeypatch.setattr("celery.app.trace.current_app", Proxy(lambda: app))
    seen, pool = [], celery.concurrency.solo.TaskPool(app=app)

    @app.task(bind=True, ignore_result=True, shared=False)
    def helper(self, number):
        is_active = self.request.id in (request.id for request in state.active_requests)
        priority = self.request.delivery_info["priority"]
        seen.append((number, self.request.headers, priority, self.request.is_eager, is_active))

    helper.__trace__ = build_tracer(helper.name, helper, app=app)
    helper.push_request(headers={"tenant": 3}, delivery_info={"priority": 6})
    internals.start_in_the_pool(helper, "its id", [7], pool)
    assert seen == [(7, {"tenant": 3}, 6, False, True)] and internals.reserved_task_count() == 0


def test_the_prefetch_is_restored_by_the_consumers_own_loop():
    name = "_restore_prefetch_count_after_connection_restart"
    assert f"self.{name}" in inspect.getsource(Consumer.create_task_handler)
    assert "self.qos.set(" in inspect.getsource(getattr(Consumer, name))
    consumer = SimpleNamespace(call_soon=Mock(), **{name: plain})
    internals.restore_prefetch_in_the_main_thread(consumer)
    getattr(consumer, name)("promise")
    consumer.call_soon.assert_called_once_with(plain, "promise")
