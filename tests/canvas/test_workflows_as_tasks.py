"""A workflow's task, and Celery's calling interface on a workflow, with no workers."""

from datetime import UTC, datetime, timedelta

import pytest
from celery import Celery, chain, chord, exceptions
from celery.app.trace import build_tracer
from kombu import Queue
from kombu.exceptions import EncodeError, OperationalError

import skipper_celery as sk
from skipper_engine.execution.draining import run_due
from tests.machines.parts import Ev, S, Stop, stoppable
from tests.support.asserting import DAY, raising
from tests.support.faults import take_the_database_down


@pytest.fixture
def double(app):
    @sk.workflow
    def double(n: int) -> int:
        if n < 0:
            raise ValueError("negative")
        return 2 * n

    return double


@pytest.fixture
def noted(app):
    @app.task(name="note", bind=True)
    def note(self, value):
        noted.append(value)
        return value

    noted = type("Noted", (list,), {"s": note.s})()
    return noted


def deliver(app, name, id, *args, **request):
    """As a worker would. Gives the state in which the task ended."""
    request = {"id": id, "delivery_info": {"routing_key": "celery"}} | request
    info = build_tracer(name, app.tasks[name], app=app)(id, args, {}, request).info
    return info and info.state


@pytest.mark.parametrize("finalized", [False, True])
def test_every_kind_is_a_task_whenever_it_was_defined(app, sqlite_url, finalized):
    @sk.workflow(name="early")
    def function(): ...

    sk.Skipper(app, database_url=sqlite_url)
    assert not app.finalized
    if finalized:
        app.finalize()

    class Late(sk.Workflow):
        def run(self): ...

    class Gate(sk.StateMachine[S, Ev, None]):
        initial = S.A

        def define(self, m): ...

    names = {"skipper.early", "skipper.Late", "skipper.Gate"}
    assert {flow.s().task for flow in (function, Late, Gate)} == names <= app.tasks.keys()
    assert not names & Celery(set_as_current=False).tasks.keys()


def test_delay_on_commit_is_delay(h, double):
    class Triple(sk.Workflow):
        def run(self, n: int) -> int:
            return 3 * n

    assert (double.delay_on_commit(2).get(), Triple.delay_on_commit(n=2).get()) == (4, 6)


def test_delay_stores_the_run_and_its_result_follows_the_run(h, double):
    result, failing = double.delay(2), double.apply_async(kwargs={"n": -1}, task_id="mine")
    assert (result.state, result.ready()) == ("PENDING", False)

    assert (result.get(), result.state, result.result) == (4, "SUCCESS", 4)
    assert double.handle(result.id).result() == 4
    with pytest.raises(ValueError, match="negative"):
        failing.get()
    assert (failing.id, failing.state) == ("mine", "FAILURE")
    assert type(failing.get(propagate=False)) is ValueError
    assert "in double" in failing.traceback


def test_a_machine_starts_too(h, app):
    class Gate(sk.StateMachine[S, Ev, str]):
        initial = S.A

        def define(self, m):
            stoppable(m, S.A)

    result = Gate.delay("north")
    Gate.handle(result.id).send(Stop())

    assert result.get() is S.DONE


def test_countdown_and_eta_are_durable_timers(h, double):
    results = [double.apply_async([1], countdown=86400), double.apply_async([1], eta=h.now + DAY)]
    h.advance(DAY - timedelta(seconds=1))
    for result in results:
        with pytest.raises(exceptions.TimeoutError):
            result.get(1)
    h.advance(1)

    assert [result.state for result in results] == ["SUCCESS"] * 2


def test_a_task_id_starts_one_run(h, double):
    assert [double.apply_async([1], {}, "id").get() for _ in range(2)] == [2, 2]
    with pytest.raises(sk.RunConflict):
        double.apply_async([2], task_id="id")


@pytest.mark.parametrize(
    ("options", "routes", "queue"),
    [
        ({"retry": False, "serializer": "json", "priority": None}, None, "celery"),
        ({"queue": "a"}, {"skipper.*": "b"}, "a"),
        ({"queue": Queue("a")}, None, "a"),
        ({"routing_key": "to.b"}, None, "b"),
        ({}, {"skipper.double": {"queue": "b"}}, "b"),
        ({}, [lambda name, args, *_, **__: args == (1,) and "b"], "b"),
    ],
)
def test_the_queue(app, skipper, double, options, routes, queue):
    app.conf.update(task_routes=routes, task_queues=[Queue("a"), Queue("b", routing_key="to.b")])

    id = double.apply_async((1,), **options).id

    assert skipper.engine.store.runs.get(id).queue == queue


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"expires": 5}, r"expires=.*handle\(timeout"),
        ({"priority": 5}, r"priority=.*handle\(priority"),
        ({"coutdown": 5}, "coutdown=.*countdown"),
        ({"routing_key": "nowhere"}, "No queue"),
        ({"eta": datetime(2030, 1, 1)}, "naive"),
        ({"eta": datetime(2030, 1, 1, tzinfo=UTC), "countdown": 1}, "not both"),
        ({"args": "1"}, "list or a tuple"),
        ({"args": ["1"]}, "Wrong arguments for double"),
    ],
)
def test_what_cannot_be_honoured_is_refused(h, double, options, words):
    with pytest.raises((TypeError, ValueError), match=words):
        double.apply_async(**{"args": [1], "task_id": "id"} | options)
    with pytest.raises(sk.RunNotFound):
        double.handle("id").describe()


def test_a_redelivery_starts_nothing_and_repeats_no_link(app, skipper, double, noted, published):
    for _ in range(3):
        assert deliver(app, "skipper.double", "id", 1, callbacks=[noted.s()]) == "IGNORED"
        run_due(skipper.engine)

    assert double.handle("id").result(0) == 2
    assert published.count("note") == 1


@pytest.mark.filterwarnings("error")
def test_a_message_and_its_run_go_to_the_workflows_queue(app, skipper):
    @sk.workflow(queue="sales")
    def sale(): ...

    id = sale.s().delay().id
    with app.connection() as connection, connection.SimpleQueue("sales") as queue:
        assert queue.get(timeout=30).headers["id"] == id
    deliver(app, "skipper.sale", id)

    assert skipper.engine.store.runs.get(id).queue == "sales"


def test_an_errback_gets_the_request_and_the_error(app, skipper, double):
    seen = []

    @app.task
    def alarm(request, error, traceback):
        seen.append((request.id, request.args, repr(error), "in double" in traceback))

    double.apply_async([-1], task_id="id", link_error=alarm.s())
    run_due(skipper.engine)

    assert seen == [("id", [-1], "ValueError('negative')", True)]


def test_a_message_that_does_not_fit_fails_its_task(app, skipper, double, noted, published):
    assert deliver(app, "skipper.double", "id", "1", errbacks=[noted.s()]) == "FAILURE"
    assert published == ["note"]


def test_a_message_outlasts_the_database_and_then_the_broker(
    app, skipper, double, published, monkeypatch
):
    take_the_database_down(skipper.engine)
    assert deliver(app, "skipper.double", "id", 1, retries=5000) == "RETRY"
    assert published == ["skipper.double"]

    monkeypatch.setattr(app, "send_task", raising(OperationalError("down")))
    task = app.tasks["skipper.double"]
    task.push_request(id="id", called_directly=False, args=[1], kwargs={})
    with pytest.raises(exceptions.Reject) as rejected:
        task.run(1)
    assert rejected.value.requeue


@pytest.fixture
def links(app, monkeypatch):
    """The ids under which links are sent. Each error in `links.faults` fails one sending."""
    links, send = type("Links", (list,), {"faults": []})(), app.send_task

    def sending(name, *args, task_id=None, **options):
        if name == "note":
            links.append(task_id)
            if links.faults:
                raise links.faults.pop()
        return send(name, *args, task_id=task_id, **options)

    monkeypatch.setattr(app, "send_task", sending)
    return links


@pytest.mark.parametrize(
    ("n", "option", "link"),
    [
        (1, "link", lambda s: s()),
        (1, "link", lambda s: s() | s()),
        (-1, "link_error", lambda s: s()),
    ],
)
def test_a_link_is_sent_again_under_the_same_id(skipper, double, noted, links, link, n, option):
    links.faults.append(OperationalError("sent, but not confirmed"))
    shared = link(noted.s)
    double.apply_async([n], **{option: shared})

    assert skipper.wait_for(lambda: run_due(skipper.engine) is None, 60 * 10**9)
    double.apply_async([n], **{option: shared})
    run_due(skipper.engine)

    first, again, of_another_run = links
    assert first
    assert first == again != of_another_run


def test_a_link_that_can_never_be_sent_blocks(skipper, double, noted, links, caplog):
    links.faults.append(EncodeError("unsendable"))
    run = double.apply_async([1], link=noted.s())

    assert run_due(skipper.engine) is None
    assert run.get(0) == 2
    assert "BLOCKED" in caplog.text
    assert "unsendable" in caplog.text


def test_eager_delay_runs_here_and_so_do_its_links(app, eager, noted):
    class Slow(sk.Workflow):
        done: bool = sk.state_field(False)

        def run(self) -> str:
            sk.wait_until(lambda: self.done)
            return "done"

        @sk.signal
        def finish(self):
            self.done = True

    result = Slow.apply_async(link=noted.s())
    assert (result.state, noted) == ("PENDING", [])
    Slow.handle(result.id).signal(Slow.finish)

    assert (result.state, result.get(), noted) == ("SUCCESS", "done", ["done"])


def test_an_eager_canvas_waits_for_the_run(eager, double, noted):
    @sk.workflow
    def total(numbers: list[int]) -> int:
        sk.sleep(0.05)
        return sum(numbers)

    assert chain(double.s(1), noted.s(), double.s()).delay().get() == 4
    assert chord([double.s(1), double.s(2)], total.s()).delay().get() == 6
    with pytest.raises(ValueError, match="negative"):
        chain(double.s(-1), noted.s()).delay()
    assert noted == [2]


@pytest.mark.parametrize("wait", [lambda: sk.sleep(DAY), lambda: sk.wait_until(lambda: False)])
def test_an_eager_canvas_does_not_hang_on_a_parked_run(eager, noted, wait):
    @sk.workflow
    def parked():
        wait()

    with pytest.raises(TimeoutError, match=r"still WAITING.*eager mode"):
        chain(parked.s(), noted.s()).delay()
    assert noted == []


@pytest.mark.parametrize("order", [exceptions.Ignore, exceptions.Reject, exceptions.Retry])
def test_a_run_that_fails_with_one_of_celerys_orders_only_fails(eager, order):
    @sk.workflow
    def bossy():
        raise order

    result = bossy.s().delay()

    assert (result.state, type(result.result)) == ("FAILURE", sk.RunFailed)
