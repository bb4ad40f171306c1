"""`@sk.action` over a Celery task: the task outside workflows, and an action inside."""

import pickle

import pydantic
import pytest
from celery import Task, current_task, shared_task
from celery.exceptions import Ignore, Reject
from kombu import Queue

import skipper_celery as sk
from tests.support.asserting import DAY, assert_blocked, raising


@pytest.fixture(params=["app.task", "shared_task", "finalized"])
def task(request, app):
    if request.param == "finalized":
        app.finalize()
    return shared_task if request.param == "shared_task" else app.task


@pytest.mark.parametrize("shared", [False, True])
def test_decorating_leaves_the_app_unfinalized_and_unconfigured(app, shared):
    task = shared_task if shared else app.task

    @sk.action(retry=sk.Retry())
    @task(bind=True)
    def pay(self, amount): ...

    @pay.compensate(retry=sk.Retry())
    @task
    def refund(result, amount): ...

    @sk.action
    @task
    def release(result): ...

    @sk.action
    def hold(): ...

    hold.compensate(release)

    assert (app.finalized, app.configured) == (False, False)


def test_outside_workflows_it_is_the_task(app, task, published):
    @sk.action
    @task(name="sums.add", bind=True, max_retries=7)
    def add(self, a, b):
        """Adds."""
        return a + b, self.request.called_directly

    assert add(1, b=2) == (3, True)
    assert isinstance(add, Task)
    assert add == app.tasks["sums.add"] == pickle.loads(pickle.dumps(add))
    assert (add.name, add.max_retries, add.__name__) == ("sums.add", 7, "add")
    assert (add.__doc__, add.__module__) == ("Adds.", __name__)
    assert add.s(1).apply((2,)).get() == (3, False)
    assert add.apply_async((1, 2), task_id="mine").id == "mine"
    add.delay(1, 2)
    assert published == ["sums.add"] * 2
    with pytest.raises(TypeError):
        add.delay(1)


def test_inside_it_is_checkpointed_and_checked(h, calling, task, published):
    seen = []

    @sk.action
    @task(bind=True, autoretry_for=(OSError,))
    def double(self, n: int) -> int:
        seen.append(n)
        assert self.request.id == current_task.request.id == sk.idempotency_key()
        return 2 * n

    run = calling(
        lambda: [double(1), double.named("n")(n=2), double.delay(3).result(), sk.sleep(9)]
    )
    h.advance(9)

    assert run.result() == [2, 4, 6, None]
    assert (seen, published) == ([1, 2, 3], [])
    assert_blocked(calling(lambda: double("one")), "Wrong arguments for double")
    assert_blocked(calling(lambda: double.apply_async((1,))), "double.delay(...)")


@pytest.mark.parametrize("declared", [sk.action, lambda task: task], ids=["action", "bare"])
def test_a_task_as_an_undo_retries_by_its_own_rules(h, calling, task, declared):
    undone = []

    @sk.action
    @task
    def pay(amount: int) -> str:
        return "payment"

    @pay.compensate
    @declared
    @task(bind=True, name="undo")
    def refund(self, payment: str, amount: int) -> None:
        if not self.request.retries:
            raise self.retry(countdown=60)
        undone.append((payment, amount))

    run = calling(lambda: [pay(5), raising(ValueError())()])
    assert (run.describe().status, undone) == (sk.Status.COMPENSATING, [])
    h.advance(60)

    assert (run.describe().status, undone) == (sk.Status.FAILED, [("payment", 5)])
    assert refund.name == "undo"


def test_an_undo_that_does_not_fit_blocks_before_the_effect(calling, app):
    @sk.action
    @app.task
    def pay(amount):
        pytest.fail("paid")

    @pay.compensate
    def refund(result): ...

    assert_blocked(calling(lambda: pay(5)), "refund(result, amount)")


def test_a_mock_stands_in_for_the_task_and_its_undo(h, calling, task):
    real = []

    @sk.action
    @task(bind=True)
    def pay(self, amount):
        real.append("pay")

    @pay.compensate
    @task
    def refund(result, amount):
        real.append("refund")

    h.mock(pay, lambda amount: amount + 1)

    assert calling(lambda: pay(1)).result() == 2
    assert calling(lambda: [pay(1), raising(ValueError())()]).describe().status == "FAILED"
    assert real == []


def test_a_base_class_keeps_its_call_and_its_hooks(h, calling, app):
    log = []

    class Base(Task):
        def __call__(self, *args, **kwargs):
            log.append("call")
            return super().__call__(*args, **kwargs)

        def before_start(self, id, args, kwargs):
            log.append(("before", args))

        def on_retry(self, error, id, args, kwargs, info):
            log.append(("retry", str(error)))

        def on_success(self, value, id, args, kwargs):
            log.append(("success", value))
            raise RuntimeError("This must not turn a payment into a failure.")

        def on_failure(self, error, id, args, kwargs, info):
            log.append(("failure", str(error), "in flaky" in info.traceback))

        def after_return(self, status, *_):
            log.append(status)

    @sk.action
    @app.task(base=Base, bind=True, autoretry_for=(OSError,), max_retries=1)
    def flaky(self, failures):
        if self.request.retries < failures:
            raise OSError("busy")
        return "done"

    for failures, end in [
        (1, [("success", "done"), "SUCCESS"]),
        (2, [("failure", "busy", True), "FAILURE"]),
    ]:
        log.clear()
        calling(lambda n=failures: flaky(n))
        h.advance(DAY)
        attempt = [("before", (failures,)), "call"]
        assert log == [*attempt, ("retry", "busy"), *attempt, *end]


def test_a_class_based_task_is_named_for_its_class(calling, app):
    class Greet(Task):
        name = "greet"

        def run(self, who: str) -> str:
            return f"hello {who}"

    greet = sk.action(app.register_task(Greet()))
    run = calling(lambda: greet("you"))

    assert run.result() == "hello you"
    assert "Greet" in [entry.name for entry in run.history()]


class Price(pydantic.BaseModel):
    cents: int


def test_a_pydantic_task_gives_its_model(calling, app):
    @sk.action
    @app.task(pydantic=True)
    def doubled(price: Price) -> Price:
        return Price(cents=2 * price.cents)

    assert calling(lambda: doubled(Price(cents=2)).cents).result() == 4


def test_ignore_gives_none_and_reject_fails_or_retries(h, calling, app):
    tries = []

    @sk.action(retry=sk.Retry(attempts=5))
    @app.task
    def picky(how):
        tries.append(how)
        raise Ignore if how == "ignore" else Reject("no", requeue=how == "requeue")

    ignored, *rejected = [calling(lambda w=w: picky(w)) for w in ("ignore", "drop", "requeue")]
    h.advance(DAY)

    assert ignored.result() is None
    assert [run.describe().status for run in rejected] == [sk.Status.FAILED] * 2
    assert tries == ["ignore", "drop", *["requeue"] * 5]


@pytest.mark.filterwarnings("ignore::celery.exceptions.CDeprecationWarning")  # a task's `queue`
@pytest.mark.parametrize(
    ("own", "options", "routes", "queue"),
    [
        (None, {}, None, "flows"),
        (None, {"queue": "mail"}, {"job": "other"}, "mail"),
        (None, {}, {"jo*": {"queue": "mail"}}, "mail"),
        (None, {}, {"job": "celery"}, "celery"),
        (None, {}, {"job": {"routing_key": "mail.out"}}, "mail"),
        (None, {}, [lambda name, args, kwargs, options, task: task.name + args[0]], "job7"),
        ("own", {"queue": "mail"}, None, "own"),
    ],
)
def test_delay_goes_by_the_route_of_the_task(h, app, own, options, routes, queue):
    app.conf.task_routes = routes
    app.conf.task_queues = [Queue("celery"), Queue("mail", routing_key="mail.out")]

    @sk.action(queue=own)
    @app.task(name="job", **options)
    def job(shard): ...

    @sk.workflow(queue="flows")
    def sender():
        job.delay("7").result()

    queues, claim = set(), h.engine.store.runs.claim

    def noting(id, *args):
        if id != "parent":
            queues.add(h.engine.store.runs.get(id).queue)
        return claim(id, *args)

    h.engine.store.runs.claim = noting
    sender.handle("parent").start().result()

    assert queues == {queue}
