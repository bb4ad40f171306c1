"""Declaring a limit: a task's own `rate_limit`, changes in a deploy, and mistakes."""

import pytest
from celery import Celery

import skipper_celery as sk
from tests.flow.conftest import limited, permits_left, seconds_since, start


@pytest.mark.parametrize(
    ("written", "times"),
    [("2/m", [0, 0, 60]), ("0.5/s", [0, 2, 4]), (1, [0, 1, 2]), ("1/h", [0, 3600, 7200])],
)
def test_a_tasks_own_rate_limit_holds(h, written, times):
    seen, now = [], seconds_since(h)

    @sk.action
    @Celery(set_as_current=False).task(rate_limit=written, shared=False)
    def mail() -> None:
        seen.append(now())

    @sk.workflow
    def flow() -> None:
        mail(), mail.delay().result(), mail()

    flow.handle().start()
    h.advance(8000)
    assert seen == times


def test_a_deploy_may_change_a_limit_or_remove_it(h):
    sync, _ = limited(h, sk.Limit("provider", rate=1, per=100))
    start(h, sync, "a", 4)
    sync, calls = limited(h, sk.Limit("provider", rate=3, per=100))
    start(h, sync, "b", 1)
    assert calls == [(0, "a", 1), (0, "a", 2)]
    sync, calls = limited(h)
    h.advance(1000)
    assert (len(calls), permits_left(h)) == (2, (0, 0))


@pytest.mark.parametrize(
    ("key", "words"),
    [(lambda page: 1 / page, "raised ZeroDivisionError"), (lambda page: object(), "gave a object")],
)
def test_a_bad_key_blocks_the_run_with_the_cause(h, key, words):
    sync, calls = limited(h, sk.Limit("each", rate=1, key=key))
    (run,) = start(h, sync, "a", 1)
    assert (run.describe().status, calls) == ("BLOCKED", [])
    assert words in run.describe().reason and "'each'" in run.describe().reason


def test_one_name_for_two_rules_blocks(h):
    sync, _ = limited(h, sk.Limit("provider", rate=1))

    @sk.action(limits=sk.Limit("provider", rate=2))
    def other() -> None:
        pass

    assert "Two limits have one name" in start(h, sync, "a", 1)[0].describe().reason


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({}, "needs a concurrency"),
        ({"rate": 0.5}, "rate=1, per=2"),
        ({"concurrency": 0}, "from 1 on"),
        ({"concurrency": True}, "from 1 on"),
        ({"rate": "10/m"}, "whole number"),
        ({"concurrency": 1, "per": 1}, "goes with a rate"),
        ({"rate": 1, "per": 0}, "above zero"),
        ({"rate": 1, "key": str}, "by name"),
        ({"rate": 1, "key": lambda tennant, **_: tennant}, "Did you mean 'tenant'"),
        ({"rate": 1, "share": "customer"}, "not a parameter of"),
    ],
)
def test_a_wrong_limit_is_refused_where_it_is_declared(h, options, words):
    with pytest.raises((sk.DefinitionError, ValueError), match=words):
        limited(h, sk.Limit("x", **options))


def test_a_rate_limit_that_celery_would_not_take_blocks_with_the_cause(h):
    @sk.action
    @Celery(set_as_current=False).task(rate_limit="10/min", shared=False)
    def mail() -> None:
        pass

    @sk.workflow
    def flow() -> None:
        mail()

    assert "rate_limit '10/min'" in flow.handle().start_inline().describe().reason
    sync, calls = limited(h, sk.Limit("other", rate=1))
    assert (start(h, sync, "a", 1)[0].result(), len(calls)) == (0, 1)


def test_one_name_twice_on_an_action_is_refused_at_once(h):
    with pytest.raises(sk.DefinitionError, match="Two limits have one name"):
        limited(h, sk.Limit("b", rate=1), sk.Limit("b", rate=100, per=60))
