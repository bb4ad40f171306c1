"""Code that may run again can't send or call a plain task."""

import inspect
from contextlib import suppress
from unittest import mock

import pytest
from celery import Task, chain, group, shared_task

import skipper_celery as sk
from tests.machines.parts import Ev, S, stoppable
from tests.support.asserting import assert_blocked

SENDS = {
    "delay": lambda task: task.delay(),
    "apply_async": lambda task: task.apply_async(countdown=1),
    "send_task": lambda task: task.app.send_task(task.name),
    "chain": lambda task: chain(task.si(), task.si()).delay(),
    "group": lambda task: group(task.si(), task.si()).delay(),
}
pytestmark = pytest.mark.filterwarnings(
    "ignore::celery.exceptions.AlwaysEagerIgnored",
    "error::skipper_celery.testing.NondeterminismWarning",
)


@pytest.fixture(params=["published", "eager"])
def mail(request, h, app, published):
    """A plain task. Running it counts as publishing it."""
    app.conf.task_always_eager = request.param == "eager"

    @app.task(name="mail")
    def mail():
        published.append("mail")

    return mail


@pytest.fixture(params=SENDS)
def send(request, mail):
    def carelessly():
        with suppress(BaseException):
            SENDS[request.param](mail)
        return True

    return carelessly


def test_workflow_code_blocks_until_it_is_fixed(h, calling, send, published, code):
    run = calling(lambda: code.new or send())

    assert_blocked(run, f"task mail at {__file__}:", "@sk.action")
    assert published == []
    code.new = True
    h.advance(60)
    assert run.result() is True


def test_a_signal_handler_blocks(h, send, published):
    class Listener(sk.Workflow):
        def run(self):
            sk.sleep(60)

        @sk.signal
        def poke(self):
            send()

    run = Listener.handle().start()
    run.signal(Listener.poke)
    h.drain()

    assert_blocked(run, "task mail", "may only use state fields")
    assert published == []


def test_a_condition_blocks(calling, send, published):
    def waiting():
        with suppress(Exception):
            sk.wait_until(send)

    assert_blocked(calling(waiting), "task mail", "may only use state fields")
    assert published == []


def test_a_machines_define_is_refused_or_blocks(h, send, published, code):
    class Sender(sk.StateMachine[S, Ev, None]):
        initial = S.A

        def define(self, m):
            stoppable(m, S.A)
            if code.new:
                send()

    run = Sender.handle().start()
    code.new = True
    h.drain()

    assert_blocked(run, "task mail", "only describes")
    with pytest.raises(sk.DefinitionError, match="task mail"):
        Sender.handle().start()
    assert published == []


def test_an_action_sends_it(calling, send, published):
    @sk.action
    def sending():
        return send()

    assert calling(sending).result() is True
    assert set(published) == {"mail"}


@pytest.mark.parametrize("how", [lambda flow: flow.delay(), lambda flow: flow.s().delay()])
def test_a_workflow_is_to_be_started_as_a_child(app, calling, published, how):
    @sk.workflow
    def other(): ...

    assert_blocked(calling(lambda: how(other)), "workflow other", "handle().start")
    assert published == []


def test_an_actions_run_is_only_for_code_outside_workflows(app, calling):
    ran = []

    @sk.action
    @app.task
    def charge():
        ran.append(1)

    assert_blocked(calling(lambda: charge.run()), "charge.run", "every replay")
    charge.run()
    assert ran == [1]


def test_unchecked_code_sends_it(calling, send, published):
    assert calling(sk.unchecked()(send)).result() is True
    assert set(published) == {"mail"}


KINDS = ["function", "bound", "shared", "autoretry", "class", "mixin", "own call", "mixin's call"]
CALLS = {
    "call": lambda task: task(),
    "run": lambda task: task.run(),
    "signature": lambda task: task.s()(),
    "apply": lambda task: task.apply().get(),
}


@pytest.fixture(params=KINDS)
def plain(request, app):
    """A plain task of each kind, and a list of what it and its base have done."""
    done = []

    def work():
        done.append("work")
        return 1

    class Runs:
        def run(self):
            return work()

    class Calls:
        def __call__(self):  # as in Flask's documentation, it passes Celery's by
            done.append("lock")
            return self.run()

    def register(*bases, **members):
        return app.register_task(type("Mail", bases, {"name": "mail", **members})())

    own_call = type("Base", (Task,), {"__call__": Calls.__call__})
    task = {
        "function": lambda: app.task(work, name="mail"),
        "bound": lambda: app.task(Runs.run, name="mail", bind=True),
        "shared": lambda: shared_task(name="mail")(work),
        "autoretry": lambda: app.task(work, name="mail", autoretry_for=(Exception,)),
        "class": lambda: register(Task, run=Runs.run),
        "mixin": lambda: register(Runs, Task),
        "own call": lambda: app.task(work, name="mail", base=own_call),
        "mixin's call": lambda: app.task(work, name="mail", base=type("Base", (Calls, Task), {})),
    }[request.param]()
    return task, done


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_a_direct_call_blocks_before_its_effect(plain, calling, call):
    task, done = plain

    def careless():
        with suppress(BaseException):
            call(task)

    assert_blocked(calling(careless), f"task mail at {__file__}:{call.__code__.co_firstlineno},")
    assert done == []
    assert calling(lambda: sk.checkpoint("once", lambda: call(task))).result() == 1
    assert calling(sk.unchecked()(lambda: call(task))).result() == 1
    assert call(task) == 1
    assert done.count("work") == 3


def test_a_task_that_is_a_machines_hook_blocks(plain, h):
    task, done = plain

    class Mailer(sk.StateMachine[S, Ev, None]):
        initial = S.A

        def define(self, m):
            m.state(S.A).on_entry(task)
            stoppable(m)

    assert_blocked(Mailer.handle().start_inline(), "called the Celery task mail,")
    assert done == []


def test_a_task_can_still_be_mocked_and_inspected(plain):
    task, _ = plain
    with mock.patch.object(task, "run", return_value=2):
        assert task() == 2
    assert task() == 1
    assert not inspect.signature(task.run).parameters


def test_a_task_that_retries_can_call_its_bases_run(app):
    class Base(Task):
        def run(self):
            return 1

    class Derived(Base):
        name, autoretry_for = "derived", (OSError,)

        def run(self):
            return super().run() + 1

    assert app.register_task(Derived())() == 2
