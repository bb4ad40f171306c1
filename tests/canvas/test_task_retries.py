"""A task's own retry rules are its one durable policy."""

import sqlite3
import threading
from dataclasses import replace
from datetime import timedelta

import celery
import pytest
from celery import Task
from celery.exceptions import MaxRetriesExceededError, Retry, SoftTimeLimitExceeded

import skipper_celery as sk
from tests.support.asserting import DAY, assert_blocked, raising

LEFT_OVER = "override_max_retries"


@pytest.fixture
def attempts(h, app, calling, published):
    """Runs a task of `body(self)` for a day. Gives the run, and the second of each attempt."""

    def run(body, action=sk.action, **options):
        began, times = h.now, []

        @action
        @app.task(bind=True, **options)
        def job(self, n=0):
            times.append((h.now - began).total_seconds())
            return body(self)

        handle = calling(job)
        h.advance(DAY)
        assert published == []
        return handle, times

    return run


def cause(run):
    with pytest.raises(sk.RunFailed) as failed:
        run.result()
    return failed.value.__cause__


def swallowing(self):
    try:
        self.retry(countdown=7)
    except Retry:
        return "not the result"


@pytest.mark.parametrize(
    ("ask", "pause"),
    [
        (lambda self, now: self.retry(), 180),
        (lambda self, now: self.retry(countdown=0), 0),
        (lambda self, now: self.retry(countdown=7, exc=ValueError()), 7),
        (lambda self, now: self.retry(eta=now + timedelta(hours=2)), 7200),
        (lambda self, now: self.retry(eta=now.replace(tzinfo=None) + timedelta(hours=2)), 7200),
        (lambda self, now: self.retry(eta=now - DAY), 0),
        (lambda self, now: self.retry(countdown=7, throw=False), 7),
        (lambda self, now: self.retry(countdown=7, throw=False) and None, 7),
        (lambda self, now: swallowing(self), 7),
    ],
)
def test_retry_is_a_durable_timer(h, attempts, ask, pause):
    run, times = attempts(lambda self: "done" if self.request.retries == 2 else ask(self, h.now))

    assert (run.result(), times) == ("done", [0, pause, 2 * pause])


@pytest.mark.parametrize("limit", [0, 1, 8])
@pytest.mark.parametrize("how", ["max_retries", "retry_kwargs", "base", "per call"])
def test_the_limit_is_the_tasks_even_for_errors_that_are_retried_by_default(attempts, how, limit):
    body, automatic = raising(ConnectionError("down")), {"autoretry_for": (ConnectionError,)}
    if how == "per call":
        run, times = attempts(lambda self: self.retry(exc=ConnectionError(), max_retries=limit))
    elif how == "base":
        run, times = attempts(body, base=type("Base", (Task,), automatic | {"max_retries": limit}))
    else:
        value = limit if how == "max_retries" else {"max_retries": limit}
        run, times = attempts(body, **automatic, **{how: value})

    assert type(cause(run)) is ConnectionError
    assert len(times) == limit + 1


def test_running_out_with_no_error_fails_with_celerys(attempts):
    run, times = attempts(lambda self: self.retry())

    assert (type(cause(run)), len(times)) == (MaxRetriesExceededError, 4)


def test_backoff(attempts):
    backoff = {"retry_backoff": 2, "retry_backoff_max": 10, "retry_jitter": False}
    _, times = attempts(raising(OSError()), autoretry_for=(OSError,), max_retries=4, **backoff)

    assert times == [0, 2, 6, 14, 24]


@pytest.mark.parametrize(
    ("error", "options", "count"),
    [
        (ConnectionError(), {}, 5),
        (ValueError(), {}, 1),
        (Retry(), {}, 5),
        (ConnectionError(), {"max_retries": 2}, 1),
        (ConnectionError(), {"autoretry_for": (KeyError,)}, 1),
        (TimeoutError(), {"autoretry_for": (OSError,), "dont_autoretry_for": (TimeoutError,)}, 1),
        (sk.RetryableError(), {"max_retries": 2}, 3),
        (sk.NonRetryableError(), {"autoretry_for": (Exception,)}, 1),
        (ValueError(), {"action": sk.action(retry=sk.Retry(attempts=2, on=ValueError))}, 2),
        (ValueError(), {"action": sk.action(retry=sk.Retry(then_block=True))}, 1),
    ],
)
def test_the_default_policy_is_only_for_a_task_with_no_rules(h, attempts, error, options, count):
    h.engine.policy = replace(h.engine.policy, retry=sk.Retry(attempts=5))
    run, times = attempts(raising(error), **options)

    assert (run.describe().status, len(times)) == (sk.Status.FAILED, count)


def test_a_task_that_calls_retry_has_rules(h, app, calling):
    @sk.action
    @app.task(bind=True)
    def job(self):
        if not self.request.retries:
            self.retry(countdown=0)
        raise ConnectionError(self.request.retries)

    run = calling(job)
    h.advance(DAY)

    assert cause(run).args == (1,)


def test_a_time_limit_of_its_own_is_a_timeout_within_its_own_limit(h, attempts):
    run, times = attempts(lambda self: h.advance(11), soft_time_limit=10, max_retries=1)

    assert (type(cause(run)), len(times)) == (TimeoutError, 2)


@pytest.mark.parametrize("limit", ["time_limit", "soft_time_limit"])
def test_a_time_limit_with_no_retry_rules_blocks_at_once(h, attempts, limit):
    run, times = attempts(lambda self: h.advance(11), **{limit: 10})

    assert_blocked(run, "time limit", "may yet take effect")
    assert len(times) == 1


def test_a_time_limit_leaves_the_tasks_own_errors_to_the_default_policy(h, attempts):
    h.engine.policy = replace(h.engine.policy, retry=sk.Retry(attempts=5))
    run, times = attempts(raising(TimeoutError("the bank's")), time_limit=10)

    assert (cause(run).args, len(times)) == (("the bank's",), 5)


def test_a_missing_table_blocks_whatever_the_task_retries(attempts):
    missing = raising(sqlite3.OperationalError("no such table: fees"))
    run, times = attempts(missing, autoretry_for=(Exception,))

    assert_blocked(run, "no such table: fees")
    assert len(times) == 1


def test_then_block_holds_a_task_that_ran_out(attempts):
    action = sk.action(retry=sk.Retry(then_block=True))
    run, times = attempts(raising(OSError("down")), action, autoretry_for=(OSError,))

    assert_blocked(run, "down")
    assert len(times) == 4


def catching_all(self):
    try:
        return self.misspelt
    except Exception:
        raise self.retry() from None


@pytest.mark.parametrize(
    ("body", "options", "count"),
    [
        (lambda self: self.misspelt, {}, 1),
        (lambda self: self.misspelt, {"autoretry_for": (Exception,), "max_retries": None}, 1),
        (lambda self: self.misspelt, {"autoretry_for": (AttributeError,)}, 4),
        (catching_all, {}, 4),
    ],
)
def test_a_bug_blocks(attempts, body, options, count):
    run, times = attempts(body, **options)

    assert_blocked(run, "AttributeError")
    assert len(times) == count


def test_a_retry_with_other_arguments_blocks(attempts):
    run, _ = attempts(lambda self: self.retry(args=(1,)))

    assert_blocked(run, "other arguments")


@pytest.mark.parametrize("error", [SoftTimeLimitExceeded(), sk.StoreError("gone")])
@pytest.mark.parametrize("limit", [0, 3])
def test_an_interruption_is_no_retry_and_no_failure(attempts, error, limit):
    errors, hooks = [error], []

    def body(self):
        return raising(errors.pop())() if errors else self.request.retries

    note = staticmethod(lambda *args: hooks.append(args))
    options = {"on_retry": note, "on_failure": note, "max_retries": limit}
    run, _ = attempts(body, autoretry_for=(Exception,), **options)

    assert (run.result(), hooks) == (0, [])


def test_the_id_and_the_count_survive_a_crash(h, app, calling, process):
    seen = []

    @sk.action
    @app.task(bind=True)
    def job(self):
        seen.append((self.request.id, self.request.retries))
        if len(seen) == 2:
            process.die()
        if self.request.retries < 2:
            self.retry(countdown=5)

    run = calling(job)
    with process.dies():
        h.advance(5)
    h.advance(DAY)

    assert run.result() is None
    assert seen == [(seen[0][0], retries) for retries in (0, 1, 1, 2)]


@pytest.mark.xfail(celery.version_info < (5, 6), reason="Celery keeps one call's limit for good")
def test_a_limit_of_one_call_reaches_autoretry_and_no_other_call(h, app, calling):
    tries, elsewhere = [], []

    @sk.action
    @app.task(bind=True, autoretry_for=(OSError,), max_retries=2)
    def job(self, limit):
        tries.append(limit)
        if limit is None:
            raise OSError
        try:
            self.retry(exc=OSError(), max_retries=limit)
        finally:
            other = threading.Thread(target=lambda: elsewhere.append(hasattr(self, LEFT_OVER)))
            other.start()
            other.join()

    job.override_max_retries = 9  # as a plain call would leave it
    calling(lambda: job(None))
    h.advance(DAY)
    assert (tries, job.override_max_retries) == ([None] * 3, 9)
    del job.override_max_retries

    for limit, count in [(0, 1), (4, 5), (None, 3)]:
        tries.clear()
        calling(lambda limit=limit: job(limit))
        h.advance(DAY)
        assert len(tries) == count
    assert elsewhere == [False] * 6
