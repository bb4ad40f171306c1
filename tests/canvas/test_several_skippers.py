"""Which of a process's Skippers a handle talks to."""

import asyncio
import gc
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context

import pytest
from celery import Celery
from flask import Flask
from flask_sqlalchemy import SQLAlchemy

import skipper_celery as sk
from skipper_celery.testing import Harness
from skipper_engine.errors import ConfigurationError
from skipper_engine.execution.draining import run_due
from tests.support.asserting import assert_blocked


@pytest.fixture
def make(app, tmp_path):
    def make(name, database=None, **settings):
        celery = Celery(name, broker="memory://", set_as_current=False)
        url = f"sqlite:///{tmp_path / (database or name)}.db"
        return sk.Skipper(celery, database_url=url, **settings)

    return make


@pytest.fixture
def echo(app):
    @sk.workflow
    def echo(n: int) -> int:
        return n

    return echo


def ids(skipper):
    return sorted(run.id for run in skipper.runs(workflow="echo"))


@pytest.mark.parametrize("other", [{}, {"database": "eu", "namespace": "us"}])
def test_a_call_that_could_mean_either_is_refused(make, echo, other):
    eu, us = make("eu"), make("us", **other)

    for call in (
        lambda: echo.handle("a").start(1),
        lambda: echo.handle("a").describe(),
        lambda: echo.start_many([(1,)]),
        lambda: echo.delay(1),
        lambda: echo.s(1),
    ):
        with pytest.raises(ConfigurationError, match=r"'eu'.*'us'.*as_current.*set_default"):
            call()
    assert ids(eu) == ids(us) == []
    with Harness():
        assert echo.delay(1).get() == 1


def test_a_block_says_which_and_its_handles_remember(make, echo):
    eu, us = make("eu"), make("us")
    with eu.as_current():
        run, result = echo.handle("handle").start(1), echo.apply_async([2], task_id="task")
        (many,) = echo.start_many({"many": (3,)})
        assert echo.s(1).app is eu.app
    run_due(eu.engine)

    with us.as_current():
        assert (run.result(0), result.get(0), many.result(0)) == (1, 2, 3)
    assert asyncio.run(eu.handle("task").aio.result(0)) == 2
    assert (ids(eu), ids(us)) == (["handle", "many", "task"], [])


def test_a_default_stands_until_another_is_set(make, echo):
    eu = make("eu")
    eu.set_default()
    us = make("us")
    echo.handle("first").start(1)
    us.set_default()
    echo.handle("second").start(1)

    assert (ids(eu), ids(us)) == (["first"], ["second"])


@pytest.mark.parametrize("how", ["worker", "inline"])
@pytest.mark.parametrize("timeout", [None, 60])
def test_an_action_reaches_the_skipper_that_runs_it(make, echo, how, timeout):
    eu, us = make("eu"), make("us")
    us.set_default()

    @sk.action(timeout=timeout)
    def spread() -> None:
        echo.handle("own").start(1)
        with us.as_current():
            echo.handle("other").start(1)

    @sk.workflow
    def spreading() -> None:
        spread()

    with eu.as_current():
        run = spreading.handle()
    (run.start if how == "worker" else run.start_inline)()
    eu.app.tasks["skipper_celery.wake"](run.id, 0)

    assert (run.result(0), ids(eu), ids(us)) == (None, ["own"], ["other"])


@pytest.mark.parametrize("case", ["bare", "with its context", "of the default"])
def test_an_actions_thread_never_falls_back_on_another_skipper(make, echo, case):
    eu, us = make("eu"), make("us")
    (eu if case == "of the default" else us).set_default()

    def start():
        echo.handle("helped").start(1)

    @sk.action
    def spread() -> None:
        work = (copy_context().run, start) if case == "with its context" else (start,)
        pool.submit(*work).result()

    @sk.workflow
    def spreading() -> None:
        spread()

    with ThreadPoolExecutor(1) as pool:
        with eu.as_current():
            run = spreading.handle().start_inline()
        assert (ids(eu), ids(us)) == ([] if case == "bare" else ["helped"], [])
        if case == "bare":
            assert_blocked(run, "default doesn't apply", "copy_context")
            pool.submit(start).result()  # no action is under way now
            assert ids(us) == ["helped"]


def test_a_harness_takes_the_settings_of_the_skipper_that_is_meant(make):
    eu, us = make("eu", fail_on=KeyError), make("us")
    us.set_default()
    make("later", fail_on=KeyError)

    @sk.workflow
    def lookup() -> None:
        {}["missing"]

    with eu.as_current(), Harness():
        assert lookup.handle().start_inline().describe().status == sk.Status.FAILED
    with Harness():
        assert lookup.handle().start_inline().describe().status == sk.Status.BLOCKED


def test_links_are_sent_by_the_app_whose_run_has_ended(make, echo, monkeypatch):
    eu, us, sent = make("eu"), make("us"), []
    us.set_default()
    with eu.as_current():
        echo.apply_async([1], link=eu.app.signature("note"))
    monkeypatch.setattr(eu.app, "send_task", lambda name, *args, **_: sent.append((name, args[0])))

    run_due(eu.engine)

    assert ("note", (1,)) in sent


def test_a_plain_task_reaches_the_skipper_of_its_app(make, echo):
    eu, us = make("eu"), make("us")

    @eu.app.task(shared=False)
    def task():
        return echo.handle("a").start(1).id

    assert task.apply().get() == "a"
    assert (ids(eu), ids(us)) == (["a"], [])


def test_skippers_that_share_their_runs_or_have_none_are_no_rivals(make, echo):
    idle = sk.Skipper(Celery(set_as_current=False))
    web, worker = make("web", "shop"), make("worker", "shop")

    echo.handle("a").start(1)

    assert (ids(web), ids(worker), idle.settings.has_database) == (["a"], ["a"], False)


@pytest.mark.parametrize("kind", ["sets the default", "keeps its database"])
def test_a_factory_may_be_called_again_and_again(make, echo, kind):
    made = []
    for number in range(4):
        skipper = make("shop", str(number) if kind == "sets the default" else None)
        if kind == "sets the default":
            skipper.set_default()
        assert echo.handle(str(number)).start_inline(number).result(0) == number
        assert str(number) in ids(skipper)
        made.append(weakref.ref(skipper))

    gc.collect()
    assert [one() for one in made] == [None, None, None, skipper]


def test_a_skipper_counts_whether_or_not_the_app_still_holds_it(make, echo):
    make("shop", "first")
    gc.collect()
    make("shop", "second")

    with pytest.raises(ConfigurationError, match="set_default"):
        echo.handle("a").start(1)


@pytest.fixture
def create_flask_app(app, tmp_path):
    def create(database, **config):
        flask = Flask("site")
        flask.config.update(config, SQLALCHEMY_DATABASE_URI=f"sqlite:///{tmp_path / database}.db")
        SQLAlchemy(flask)
        sk.Skipper(Celery("site", broker="memory://", set_as_current=False)).init_app(flask)
        return flask

    return create


def test_a_flask_apps_context_says_which(create_flask_app, echo):
    eu, us = create_flask_app("eu"), create_flask_app("us")

    with eu.app_context():
        echo.handle("a").start(1)
    with pytest.raises(ConfigurationError, match="as_current"):
        echo.handle("b").start(1)

    assert [ids(flask.extensions["skipper"]) for flask in (eu, us)] == [["a"], []]


def test_a_flask_app_under_test_replaces_those_before_it(create_flask_app, echo):
    apps = [create_flask_app("real")]
    for name in ("first", "second"):
        apps.append(create_flask_app(name, TESTING=True))
        echo.handle(name).start(1)

    assert [ids(flask.extensions["skipper"]) for flask in apps] == [[], ["first"], ["second"]]
