import threading
from datetime import timedelta
from itertools import pairwise

import pytest
from celery.exceptions import SoftTimeLimitExceeded

import skipper_celery as sk
from skipper_engine.clock import Clock, Overdue
from tests.support.asserting import A_WHILE, DAY, assert_blocked, outline, raising, status


@pytest.fixture
def flaky(h, shop):
    """Starts a run that charges, then calls an action that raises each of `errors` in turn."""

    def start(*errors, **options):
        left = list(errors)

        @sk.action(**options)
        def call() -> str:
            attempts.append((sk.attempt(), sk.idempotency_key(), h.now))
            if left:
                error = left.pop(0)
                if not isinstance(error, BaseException):
                    return error()
                raise error
            return "done"

        @sk.workflow
        def paying() -> str:
            shop.charge("x")
            return call()

        return paying.handle().start_inline()

    attempts = start.attempts = []
    return start


@pytest.mark.parametrize("error", [sk.RetryableError(), TimeoutError(), ConnectionResetError()])
def test_default_retries_back_off_durably_with_one_key(h, shop, flaky, error):
    run = flaky(*[error] * 4)
    info = run.describe()
    assert (info.status, info.action, info.waiting_for) == (
        sk.Status.RETRYING,
        "call",
        "attempt 2 of call #1",
    )
    h.advance(15)
    numbers, keys, times = zip(*flaky.attempts, strict=True)
    assert (run.result(), numbers, len(set(keys))) == ("done", (1, 2, 3, 4, 5), 1)
    for (earlier, later), pause in zip(pairwise(times), (1, 2, 4, 8), strict=True):
        assert 0.74 * pause <= (later - earlier).total_seconds() <= pause
    assert shop.done == ["charge x"]
    assert [entry.attempt for entry in run.history()] == [1, 1, 2, 3, 4, 5]


def test_the_last_error_fails_the_run(h, shop, flaky):
    run = flaky(*[ConnectionError(n) for n in range(9)], retry=sk.Retry(attempts=5))
    h.advance(DAY)
    with pytest.raises(sk.RunFailed) as failed:
        run.result()
    assert repr(failed.value.__cause__) == "ConnectionError(4)"
    assert "raise error" in run.describe().error.traceback + run.history()[-2].error.traceback
    assert shop.done == ["charge x", "refund pay-x"]


@pytest.mark.parametrize(
    ("on", "error", "attempts"),
    [
        ((), ValueError(), 1),
        ((), KeyError(), 1),
        ((ValueError,), ValueError(), 2),
        (ValueError, TimeoutError(), 2),
        ((Exception,), sk.NonRetryableError(), 1),
        (lambda error: "again" in str(error), ValueError("again"), 2),
        (lambda error: False, TimeoutError(), 1),
    ],
)
def test_what_is_retried(h, flaky, on, error, attempts):
    run = flaky(error, retry=sk.Retry(on=on))
    h.advance(DAY)
    assert len(flaky.attempts) == attempts
    assert status(run) == (sk.Status.COMPLETED if attempts == 2 else sk.Status.FAILED)


def test_backoff_is_capped(h, flaky):
    flaky(*[TimeoutError()] * 30, retry=sk.Retry(attempts=None, backoff=10, max_delay=60))
    h.advance(timedelta(minutes=30))
    assert len(flaky.attempts) == 31


def test_attempt_counts_survive_a_crash(h, flaky, process):
    run = flaky(TimeoutError(), process.die, TimeoutError(), retry=sk.Retry(attempts=2))
    with process.dies():
        h.advance(1)
    process.recover()
    assert ([n for n, _, _ in flaky.attempts], status(run)) == ([1, 2, 2], sk.Status.FAILED)


def test_then_block_waits_for_a_person_who_gets_fresh_attempts(h, shop, flaky):
    run = flaky(*[TimeoutError("slow")] * 3, retry=sk.Retry(attempts=2, then_block=True))
    h.advance(DAY)
    with pytest.raises(sk.RunBlocked, match="call #1 raised TimeoutError: slow"):
        run.result()
    run.retry()
    h.advance(1)
    numbers, keys, _ = zip(*flaky.attempts, strict=True)
    assert (run.result(), numbers, len(set(keys))) == ("done", (1, 2, 1, 2), 1)
    assert shop.done == ["charge x"]


def test_a_person_can_cut_a_backoff_short_or_supply_the_result(h, flaky):
    run = flaky(TimeoutError(), TimeoutError(), retry=sk.Retry(delay=DAY))
    run.retry()
    h.drain()
    assert len(flaky.attempts) == 2
    with pytest.raises(sk.CodecError, match="should be str"):
        run.resolve(5)
    run.resolve("by hand")
    assert (run.result(), len(flaky.attempts)) == ("by hand", 2)
    with pytest.raises(sk.RunFinished):
        run.retry()


def test_a_repair_whose_reply_is_lost_still_succeeds(h, flaky, monkeypatch):
    run, write = flaky(TypeError()), h.engine.store.runs.write
    with monkeypatch.context() as patch:
        patch.setattr(h.engine.store.runs, "write", lambda *a, **k: not write(*a, **k))
        run.resolve("by hand")
    assert run.result() == "by hand"


def test_a_healthy_run_has_nothing_to_repair(h):
    @sk.workflow
    def healthy() -> None:
        sk.sleep(DAY)

    run = healthy.handle().start_inline()
    for repair in (run.retry, run.resolve):
        with pytest.raises(sk.RunConflict, match="WAITING"):
            repair()


@pytest.mark.parametrize("bug", [NameError, AttributeError, TypeError, ImportError, SyntaxError])
def test_a_bug_in_an_action_waits_for_retry(h, shop, flaky, bug):
    run = flaky(bug("oops"), retry=sk.Retry(on=Exception))
    h.advance(DAY)
    assert_blocked(run, bug.__name__, "retry()")
    assert (len(flaky.attempts), shop.done) == (1, ["charge x"])
    run.retry()
    assert run.result() == "done"


@pytest.mark.parametrize("bug", [NameError, AttributeError, TypeError, ImportError, KeyError])
def test_a_bug_in_workflow_code_heals_with_a_fix(h, shop, code, bug):
    @sk.workflow
    def buggy() -> None:
        shop.charge("x")
        if not code.new:
            raise bug("oops")
        shop.step("ship")

    run = buggy.handle().start()
    h.advance(3 * A_WHILE)
    assert_blocked(run, bug.__name__)
    assert "raise bug" in run.describe().error.traceback
    code.new = True
    h.advance(A_WHILE)
    assert (status(run), shop.done) == (sk.Status.COMPLETED, ["charge x", "ship"])


def test_a_result_that_cannot_be_stored_is_neither_repeated_nor_a_failure(h, shop, flaky):
    run = flaky(lambda: {"card": [object()]})
    h.advance(DAY)
    assert_blocked(run, "call #1 ran", "result['card'][0]")
    assert (len(flaky.attempts), shop.done) == (1, ["charge x"])
    run.resolve("pay-2")
    assert run.result() == "pay-2"


def test_state_that_cannot_be_stored_keeps_the_actions_result(h, shop, code):
    class Holder(sk.Workflow):
        thing: object = sk.state_field(None)

        def run(self) -> None:
            self.thing = 1 if code.new else threading.Lock()
            shop.step("a")

    run = Holder.handle().start_inline()
    assert_blocked(run, "self.thing")
    code.new = True
    h.advance(A_WHILE)
    assert (status(run), shop.done) == (sk.Status.COMPLETED, ["a"])


def test_an_attempt_past_its_timeout_is_a_timeout_error(h, flaky):
    run = flaky(lambda: h.advance(6) or "late", timeout=5)
    assert run.describe().error.type == "TimeoutError"
    h.advance(1)
    assert run.result() == "done"


def test_the_real_clock_leaves_an_overdue_call_behind():
    release = threading.Event()
    with pytest.raises(Overdue):
        Clock().call_within(10**6, release.wait)
    release.set()
    with pytest.raises(TimeoutError, match="its own"):
        Clock().call_within(60 * 10**9, raising(TimeoutError("its own")))


def wrapped():
    try:
        raise SoftTimeLimitExceeded
    except Exception:
        raise ValueError("gateway error") from None


@pytest.mark.parametrize("error", [SoftTimeLimitExceeded(), wrapped, sk.StoreError("gone")])
def test_an_interruption_is_not_a_failure(h, shop, flaky, error):
    run = flaky(error)
    assert (run.result(), shop.done) == ("done", ["charge x"])
    assert [outcome for _, _, outcome in outline(run)] == ["ok", "lost", "ok"]


def test_an_action_that_always_hits_the_time_limit_blocks(h, shop, flaky):
    run = flaky(*[SoftTimeLimitExceeded()] * 9)
    h.advance(60)
    assert_blocked(run, "5 times", "call #1", "SoftTimeLimitExceeded")
    assert (len(flaky.attempts), shop.done) == (5, ["charge x"])


@pytest.mark.parametrize(
    "options", [{"attempts": 0}, {"delay": -1}, {"backoff": 0.5}, {"on": int}, {"on": "x"}]
)
def test_a_bad_policy_is_refused(options):
    with pytest.raises((TypeError, ValueError), match=next(iter(options))):
        sk.Retry(**options)
